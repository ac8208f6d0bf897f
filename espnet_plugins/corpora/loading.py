"""Loading of the clip list of a corpus in any layout, and of one of its splits."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from espnet_plugins.corpora.directory_splits import label_clips_by_directory
from espnet_plugins.corpora.file_lookup import is_file
from espnet_plugins.corpora.identity import AudioIdentity
from espnet_plugins.corpora.layout import Layout, ListedClip
from espnet_plugins.corpora.layouts import LAYOUTS
from espnet_plugins.corpora.recordings import assign_recordings
from espnet_plugins.corpora.split_assignment import group_by_split
from espnet_plugins.corpora.splits import SPLITS, TEST, TRAIN, VALID, resolve_split_labels
from espnet_plugins.corpora.validation import (
    MetadataBySource,
    find_caption_errors,
    get_available_clips,
    get_missing_names,
    inspect_clips,
    raise_clip_errors,
)
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.tables.columns import find_split_keyword

logger = logging.getLogger(__name__)

# The splits that a corpus without split labels can be, by the keyword in its title.
_SPLITS_BY_TITLE_KEYWORD = {
    "train": (TRAIN,),
    "dev": (TRAIN, VALID),
    "valid": (VALID,),
    "eval": (VALID, TEST),
    "test": (TEST,),
}
_ALL_CLIPS = "all"  # the name of the only split of a corpus without split labels


@dataclass(frozen=True)
class CorpusSplit:
    """The clips of one split, for evaluation.

    Attributes:
        name: One of `SPLITS`, or "all".
        clips: The clips whose audio exists.
        skipped_names: The names of the clips whose audio is missing.
    """

    name: str
    clips: list[ListedClip]
    skipped_names: list[str]


@dataclass(frozen=True)
class CorpusManifest:
    """All clips of a corpus. A clip's path is absolute, or `None` if its file is missing."""

    layout: Layout
    clips: list[ListedClip]

    def with_directory_splits(self) -> Self:
        """Return a copy in which directories such as `test/` label the unlabeled clips."""
        return replace(self, clips=label_clips_by_directory(self.clips))

    def group_by_split(
        self,
        metadata: MetadataBySource | None = None,
        inherited_audio: Sequence[AudioIdentity] = (),
    ) -> dict[str, list[ListedClip]]:
        """Return the clips of each split, including missing ones. See `assign_recordings`."""
        splits = assign_recordings(self.clips, metadata or {}, inherited_audio)
        return group_by_split(self.clips, splits)


def read_corpus(corpus: Path, layout: str | None = None) -> CorpusManifest:
    """List the clips of a corpus, without reading any audio.

    Args:
        corpus: A directory or a caption table.
        layout: A built-in layout's name or a `module.Class` path. `None` detects the layout.

    Raises:
        CfsrError: The corpus is missing, empty or malformed, or lists a clip twice.
    """
    if not corpus.exists():
        raise CfsrError(f"{corpus}: no such file or directory")
    if layout:
        corpus_layout = LAYOUTS.resolve_class(layout)(corpus.resolve())
    else:
        corpus_layout = _detect_layout(corpus.resolve())
    clips = [_resolve_clip_path(clip) for clip in corpus_layout.clips()]
    if not clips:
        raise CfsrError(f"{corpus}: the layout {type(corpus_layout).__name__} found no clips")
    _validate_names_and_splits(corpus, clips)
    return CorpusManifest(corpus_layout, clips)


def load_split(
    corpus: Path, split: str | None = None, layout: str | None = None, skip_missing: bool = False
) -> CorpusSplit:
    """Load the clips of one split, assigned as stage 1 would assign them.

    Args:
        corpus: A directory or a caption table.
        split: A split label such as `test`. `None` selects the evaluation split, or all clips if
            the corpus has one split or none.
        layout: As for `read_corpus`.
        skip_missing: Whether to exclude clips whose audio is missing, instead of raising.

    Raises:
        CfsrError: The corpus has no such split, or some of the split's clips are invalid.
    """
    manifest = read_corpus(corpus, layout)
    if split is not None:
        split = resolve_split_labels({split: "--split"})[split]
    split_name, clips = _select_split(corpus, manifest, split)
    available_clips = get_available_clips(clips)
    missing_names = get_missing_names(clips)
    can_skip_missing = skip_missing and available_clips
    raise_clip_errors(corpus, find_caption_errors(clips), [] if can_skip_missing else missing_names)
    return CorpusSplit(split_name, available_clips, missing_names)


def _select_split(
    corpus: Path, manifest: CorpusManifest, requested_split: str | None
) -> tuple[str, list[ListedClip]]:
    """Return the name and the clips, including missing ones, of the split that is requested."""
    title_keyword = find_split_keyword(manifest.layout.get_title())
    title_splits = _SPLITS_BY_TITLE_KEYWORD.get(title_keyword, ())
    # A table such as test.csv is one split, even if its files are in another corpus's splits.
    if not title_keyword or requested_split not in (None, *title_splits):
        manifest = manifest.with_directory_splits()
    labels = {clip.split for clip in manifest.clips}

    # The entire corpus is one split.
    if requested_split is None and len(labels) == 1:
        return labels.pop() or _ALL_CLIPS, manifest.clips
    if requested_split and labels == {None} and requested_split in title_splits:
        return requested_split, manifest.clips

    # The labels determine the split.
    split = requested_split or TEST
    if split != TRAIN and split in labels and None not in labels:
        return split, [clip for clip in manifest.clips if clip.split == split]
    if labels.isdisjoint({None, TRAIN}):
        label_names = ", ".join(sorted(map(str, labels)))
        raise CfsrError(f"{corpus}: has no {split} split, only {label_names}; set --split")

    # The split depends on the automatic assignment, which needs the hashes of the audio.
    logger.info("%s: using the %s split that stage 1 assigns", corpus, split)
    metadata, errors = inspect_clips(manifest.clips)
    raise_clip_errors(corpus, errors)
    return split, manifest.group_by_split(metadata)[split]


def _detect_layout(corpus: Path) -> Layout:
    """Return the first built-in layout that recognizes `corpus`, or else the most likely one."""
    for name in LAYOUTS.builtin_classes:
        layout = LAYOUTS.resolve_class(name)(corpus)
        if layout.recognises():
            return layout
    # The `clips` method of this layout raises an error that says why its tables were rejected.
    has_only_json = any(corpus.glob("*.json*")) and not any(corpus.glob("*.csv"))
    return LAYOUTS.resolve_class("wavcaps" if has_only_json else "sheet")(corpus)


def _resolve_clip_path(clip: ListedClip) -> ListedClip:
    """Make the clip's path absolute, or `None` if it is not a file."""
    path = Path(clip.path).absolute() if clip.path and is_file(clip.path) else None
    return replace(clip, path=path)


def _validate_names_and_splits(corpus: Path, clips: Sequence[ListedClip]) -> None:
    """Raise `CfsrError` for an unknown split, or for a name that could occur twice in a split."""
    if unknown_splits := {clip.split for clip in clips} - {None, *SPLITS}:
        raise CfsrError(
            f"{corpus}: split must be one of {', '.join(SPLITS)}, got {unknown_splits.pop()!r}"
        )
    counts = Counter((clip.split, clip.name) for clip in clips)
    duplicate_names = [
        repr(name)
        for (split, name), count in counts.items()
        if count > 1 or (split and (None, name) in counts)
    ]
    if duplicate_names:
        heading = (
            f"{corpus}: these clips are listed twice in one split, or both with and without a split"
        )
        raise CfsrError(format_list(heading, duplicate_names))
