"""Rules for which clips come from one recording, and so must not be in different splits."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from espnet_plugins.corpora.identity import AudioIdentity, label_copies, match_audio
from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.name_matching import ParsedName
from espnet_plugins.corpora.split_assignment import assign_splits
from espnet_plugins.corpora.splits import TRAIN
from espnet_plugins.corpora.validation import MetadataBySource, get_audio_identity
from espnet_plugins.corpora.video_ids import find_video_ids, list_possible_ids


def assign_recordings(
    clips: Sequence[ListedClip],
    metadata: MetadataBySource,
    inherited_audio: Sequence[AudioIdentity] = (),
) -> list[str]:
    """Return the split of each of `clips`, keeping the clips of each recording together.

    Args:
        clips: All clips of one corpus.
        metadata: The result of `inspect_clips`. If it is empty, only names and paths are compared.
        inherited_audio: The training audio of an initial model, which is never held out.
    """
    identities = [get_audio_identity(clip, metadata) for clip in clips]
    training_audio = [
        identity for clip, identity in zip(clips, identities, strict=True) if clip.split == TRAIN
    ]
    training_indices = set(match_audio(identities, inherited_audio))
    if any(clip.split is None for clip in clips):
        training_indices.update(match_audio(identities, training_audio))
    return assign_splits(clips, _list_group_keys(clips, identities), training_indices)


def find_held_out_recordings(
    additional_clips: Sequence[ListedClip],
    held_out_clips: Sequence[ListedClip],
    metadata: MetadataBySource,
) -> set[int]:
    """Return the indices of one corpus's clips with a held-out clip's audio, file or video."""
    identities = [get_audio_identity(clip, metadata) for clip in additional_clips]
    held_out_identities = [get_audio_identity(clip, metadata) for clip in held_out_clips]
    indices = set(match_audio(identities, held_out_identities))
    held_out_files = {identity.file_hash for identity in held_out_identities} - {None}
    held_out_ids = set().union(*find_video_ids(held_out_clips))
    possible_held_out_ids = set().union(*map(list_possible_ids, held_out_clips))
    for index, video_ids in enumerate(find_video_ids(additional_clips)):
        # A possible id is confirmed if either corpus is known to use it for a video.
        shared_ids = list_possible_ids(additional_clips[index]) & possible_held_out_ids
        is_same_video = any(name in video_ids or name in held_out_ids for name in shared_ids)
        if is_same_video or identities[index].file_hash in held_out_files:
            indices.add(index)
    return indices


def _list_group_keys(
    clips: Sequence[ListedClip], identities: Sequence[AudioIdentity]
) -> list[list[Hashable]]:
    """Return the keys of each clip: its audio, its file, its video and possibly its file's stem."""
    file_names = [ParsedName.parse(clip.path.name if clip.path else "") for clip in clips]
    suffixes_by_stem = defaultdict(set)
    for file_name in file_names:
        suffixes_by_stem[file_name.key].add(file_name.suffix.lower())
    copy_labels = label_copies(identities)
    key_lists = []
    for index, video_ids in enumerate(find_video_ids(clips)):
        keys: list[Hashable] = [
            ("audio", copy_labels[index]),
            ("file", identities[index].file_hash or clips[index].path),
            *(("video", video_id) for video_id in video_ids),
        ]
        # This also links a short clip, or different segments of one recording, in two formats.
        if len(suffixes_by_stem[file_names[index].key]) > 1:
            keys.append(("stem", file_names[index].key))
        key_lists.append(keys)
    return key_lists
