"""Preparation of a run's clips: one corpus's splits, plus the training clips of any others."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from espnet_plugins.corpora.data_directory import PreparedClip
from espnet_plugins.corpora.identity import AudioIdentity
from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.layouts import LAYOUTS
from espnet_plugins.corpora.layouts.clotho import ClothoLayout
from espnet_plugins.corpora.legacy_splits import (
    find_legacy_held_out_recordings,
    group_by_legacy_split,
)
from espnet_plugins.corpora.loading import CorpusManifest, read_corpus
from espnet_plugins.corpora.recordings import find_held_out_recordings
from espnet_plugins.corpora.splits import MIN_CLIPS_PER_SPLIT, SPLITS, TEST, TRAIN, VALID
from espnet_plugins.corpora.validation import (
    MetadataBySource,
    build_prepared_clip,
    find_caption_errors,
    get_available_clips,
    get_missing_names,
    inspect_clips,
    raise_clip_errors,
)
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.utils.filesystem import get_file_state
from espnet_plugins.utils.hashing import hash_json

# The only dependency that differs between experiments with the same corpus options.
ASSIGNMENT_KEY = "split assignment"
_ASSIGNMENT_VERSION = 2

logger = logging.getLogger(__name__)


class PreparedSplit(NamedTuple):
    """A split's validated clips, and the names of those skipped because their audio is missing."""

    clips: list[PreparedClip]
    skipped_names: list[str]


class CorpusPreparer:
    """Lists the clips of a run on construction, and reads their audio in `prepare_splits`.

    Args:
        corpora: The primary corpus, followed by any that only add training clips.
        layout: The primary corpus's layout, or `None` to detect it. It also applies to each
            additional corpus that it recognizes.
        skip_missing: Whether to exclude clips whose audio is missing, instead of raising.
        inherited_audio: The training audio of an initial model, which is never held out.
        use_legacy_splits: Whether to assign splits as releases up to 0.2.0 did.

    Raises:
        CfsrError: A corpus cannot be listed, or a split has too few clips.
    """

    def __init__(
        self,
        corpora: Sequence[Path],
        layout: str | None,
        skip_missing: bool,
        *,
        inherited_audio: Sequence[AudioIdentity] = (),
        use_legacy_splits: bool = False,
    ) -> None:
        self._corpus = corpora[0]
        self._inherited_audio = inherited_audio
        self._use_legacy_splits = use_legacy_splits
        self._listed_manifest = read_corpus(self._corpus, layout)
        self._manifest = self._apply_directory_splits(self._listed_manifest)
        self._additional_corpora = []
        self._listed_additional_clips: list[ListedClip] = []
        for position, corpus in enumerate(corpora[1:], start=2):
            manifest = _read_additional_corpus(corpus, layout)
            self._listed_additional_clips += _select_training_clips(corpus, manifest, position)
            manifest = self._apply_directory_splits(manifest)
            self._additional_corpora.append(_select_training_clips(corpus, manifest, position))
        additional_clips = list(chain.from_iterable(self._additional_corpora))

        # `prepare_splits` reports these errors together with those of the audio.
        self._clips = self._manifest.clips + additional_clips
        self._caption_errors = find_caption_errors(self._clips)
        can_skip_missing = skip_missing and get_available_clips(self._clips)
        self._missing_names = [] if can_skip_missing else get_missing_names(self._clips)

        # Provisional, because clips can move once their audio is known to be identical.
        provisional_splits = self._group_by_split({})
        provisional_splits[TRAIN] += additional_clips
        if not (self._caption_errors or self._missing_names):
            self._validate_split_sizes(provisional_splits)

    def get_dependencies(self) -> dict[str, Any]:
        """Return a fingerprint of the clips for stage 1's manifest, without reading any audio.

        The keys and the hashed values are stored, so changing them makes existing data stale.
        The clips are therefore hashed in the order of the legacy splits, whichever are used.
        """
        splits = group_by_legacy_split(self._listed_manifest, {})
        splits[TRAIN] += self._listed_additional_clips
        clips = [clip for split in SPLITS for clip in get_available_clips(splits[split])]
        clip_counts = {split: len(get_available_clips(splits[split])) for split in SPLITS}
        error_count = len(self._caption_errors) + len(self._missing_names)
        file_states = [[clip.path, get_file_state(clip.path)] for clip in clips if clip.path]
        dependencies = {
            "captions": hash_json([[clip.id, clip.captions] for clip in clips]),
            "audio files": hash_json(file_states),
            "clips": clip_counts | {"bad": error_count},
        }
        # The remaining keys are omitted for a complete corpus in Clotho's layout, because the
        # stored manifests of such corpora do not have them.
        if segments := [[clip.id, clip.span] for clip in clips if clip.span]:
            dependencies["segments"] = hash_json(segments)
        if skipped_names := [name for split in SPLITS for name in get_missing_names(splits[split])]:
            dependencies["skipped clips"] = hash_json(skipped_names)
        if not isinstance(self._manifest.layout, ClothoLayout):
            dependencies["layout"] = hash_json([clip.split for clip in self._listed_manifest.clips])
        if not self._use_legacy_splits:
            labels = {clip.split for clip in self._manifest.clips}
            inherited_audio = [] if labels == set(SPLITS) else self._inherited_audio
            sources = [[clip.id, clip.source] for clip in self._clips if clip.source]
            dependencies[ASSIGNMENT_KEY] = hash_json(
                [_ASSIGNMENT_VERSION, sources, inherited_audio]
            )
        return dependencies

    def prepare_splits(self, cache_path: Path, thread_count: int) -> dict[str, PreparedSplit]:
        """Read and validate all audio with `inspect_clips`, and return the final splits.

        Raises:
            CfsrError: Some clips are invalid (all are listed), or a split has too few clips.
        """
        metadata, file_errors = inspect_clips(self._clips, cache_path, thread_count)
        raise_clip_errors(self._corpus, self._caption_errors + file_errors, self._missing_names)

        splits = self._group_by_split(metadata)
        for split in (VALID, TEST):
            if all(clip.split != split for clip in self._manifest.clips):
                logger.info("No %s split: holding out 10%% of the clips", split)
        splits[TRAIN] += self._select_additional_clips(splits[VALID] + splits[TEST], metadata)
        self._validate_split_sizes(splits)

        prepared_splits = {}
        for split, clips in splits.items():
            prepared_clips = [
                build_prepared_clip(clip, metadata[clip.audio_source])
                for clip in get_available_clips(clips)
            ]
            prepared_splits[split] = PreparedSplit(prepared_clips, get_missing_names(clips))
        return prepared_splits

    def _apply_directory_splits(self, manifest: CorpusManifest) -> CorpusManifest:
        return manifest if self._use_legacy_splits else manifest.with_directory_splits()

    def _group_by_split(self, metadata: MetadataBySource) -> dict[str, list[ListedClip]]:
        if self._use_legacy_splits:
            return group_by_legacy_split(self._manifest, metadata)
        return self._manifest.group_by_split(metadata, self._inherited_audio if metadata else ())

    def _select_additional_clips(
        self, held_out_clips: Sequence[ListedClip], metadata: MetadataBySource
    ) -> list[ListedClip]:
        """Return the additional clips that share no file, audio or video with a held-out clip."""
        find_excluded_indices = (
            find_legacy_held_out_recordings if self._use_legacy_splits else find_held_out_recordings
        )
        selected_clips = []
        excluded_count = 0
        for clips in self._additional_corpora:
            indices = find_excluded_indices(clips, held_out_clips, metadata)
            selected_clips += [clip for index, clip in enumerate(clips) if index not in indices]
            excluded_count += len(indices)
        if excluded_count:
            logger.info(
                "Excluding %d training clip(s) that are held out in %s",
                excluded_count,
                self._corpus,
            )
        return selected_clips

    def _validate_split_sizes(self, splits: Mapping[str, list[ListedClip]]) -> None:
        clip_counts = {split: len(get_available_clips(clips)) for split, clips in splits.items()}
        if min(clip_counts.values()) < MIN_CLIPS_PER_SPLIT:
            heading = (
                f"{self._corpus}: each split must have at least {MIN_CLIPS_PER_SPLIT} clips, for "
                "CIDEr-D and the proxy space. The training clips of an initial model are not held "
                "out. Copies of a recording stay in one split, as do the clips of a video and the "
                "segments of a file, unless a split column separates them. Clip counts"
            )
            lines = [f"{split}: {count}" for split, count in clip_counts.items()]
            raise CfsrError(format_list(heading, lines))


def _read_additional_corpus(corpus: Path, layout: str | None) -> CorpusManifest:
    """Read `corpus` with `layout` if that layout recognizes it, or else with a detected one."""
    if layout and not LAYOUTS.resolve_class(layout)(corpus).recognises():
        layout = None
    return read_corpus(corpus, layout)


def _select_training_clips(
    corpus: Path, manifest: CorpusManifest, position: int
) -> list[ListedClip]:
    """Return the training and unlabeled clips of an additional corpus, with prefixed names."""
    clips = [
        replace(clip, name=f"{position}:{corpus.name}/{clip.name}", split=TRAIN)
        for clip in manifest.clips
        if clip.split in (None, TRAIN)
    ]
    if not get_available_clips(clips):
        raise CfsrError(
            f"{corpus}: an additional corpus must have audio in its {TRAIN} split, but has none"
        )
    return clips
