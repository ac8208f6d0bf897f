"""The split assignment of releases up to 0.2.0, which their stored experiments keep.

It can put one recording in two splits, so no new experiment uses it. Its results must not change.
"""

from collections.abc import Hashable, Sequence

from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.layouts.clotho import ClothoLayout
from espnet_plugins.corpora.loading import CorpusManifest
from espnet_plugins.corpora.name_matching import parse_youtube_id
from espnet_plugins.corpora.split_assignment import assign_splits, group_by_split
from espnet_plugins.corpora.validation import MetadataBySource, get_audio_identity


def group_by_legacy_split(
    manifest: CorpusManifest, metadata: MetadataBySource
) -> dict[str, list[ListedClip]]:
    """Return the clips of each split. If `metadata` is empty, only paths are compared."""

    def list_group_keys(clip: ListedClip) -> list[Hashable]:
        if isinstance(manifest.layout, ClothoLayout):
            return [clip.path] if clip.span else []
        return [clip.path, get_audio_identity(clip, metadata).content or clip.path]

    splits = assign_splits(manifest.clips, list(map(list_group_keys, manifest.clips)))
    return group_by_split(manifest.clips, splits)


def find_legacy_held_out_recordings(
    additional_clips: Sequence[ListedClip],
    held_out_clips: Sequence[ListedClip],
    metadata: MetadataBySource,
) -> set[int]:
    """Return the indices of `additional_clips` with a held-out clip's path, samples or video id."""

    def list_keys(clip: ListedClip) -> set[Hashable]:
        if not clip.path:
            return set()
        content_hash = get_audio_identity(clip, metadata).content
        keys = (clip.path, content_hash, parse_youtube_id(clip.name))
        return {key for key in keys if key is not None}

    held_out_keys = set().union(*map(list_keys, held_out_clips))
    return {index for index, clip in enumerate(additional_clips) if held_out_keys & list_keys(clip)}
