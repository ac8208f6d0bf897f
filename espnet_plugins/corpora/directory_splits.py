"""Inference of the splits of unlabeled clips from directories such as `train/` and `test/`."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePath

from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.name_matching import ParsedName
from espnet_plugins.corpora.splits import TRAIN, resolve_split_labels
from espnet_plugins.tables.columns import find_split_keyword

_GENERIC_WORDS = {"audio", "clips", "data", "dataset", "files", "set", "split", "wav", "wavs"}


def label_clips_by_directory(clips: Sequence[ListedClip]) -> list[ListedClip]:
    """Return `clips`, with each unlabeled one in the split that one of its directories names.

    Nothing is labeled unless a directory names a held-out split, since `train/` alone may contain
    recordings of trains. Directories that all clips have in common are ignored.

    Raises:
        CfsrError: Directories with different split keywords map to the same split.
    """
    parents = {clip.path.parent for clip in clips if clip.path}
    if len(parents) < 2 or all(clip.split for clip in clips):
        return list(clips)
    root_depth = len(PurePath(os.path.commonpath(parents)).parts)
    directories_by_clip = [
        clip.path.parts[root_depth:-1] if clip.path else ParsedName.parse(clip.name).directories
        for clip in clips
    ]
    split_names = _select_split_names(set().union(*directories_by_clip))
    labels = [
        next((name for name in directories if name in split_names), "")
        for directories in directories_by_clip
    ]
    splits = resolve_split_labels({label: f"directory {label}" for label in labels if label})
    if set(splits.values()) <= {TRAIN} or len(set(labels)) == 1:
        return list(clips)
    return [
        replace(clip, split=clip.split or splits.get(label))
        for clip, label in zip(clips, labels, strict=True)
    ]


def _select_split_names(directory_names: Collection[str]) -> set[str]:
    """Return the names that denote a split, such as `test`, but not `engine_test`.

    A name with other words qualifies if another name differs only in its keyword, as `esc_test`
    does from `esc_train`.
    """
    names_by_other_words = defaultdict(set)
    for name in filter(find_split_keyword, directory_names):
        words = set(re.findall("[a-z]+", name.lower())) - _GENERIC_WORDS
        other_words = frozenset(word for word in words if not find_split_keyword(word))
        names_by_other_words[other_words].add(name)
    return {
        name
        for other_words, names in names_by_other_words.items()
        if not other_words or len(set(map(find_split_keyword, names))) > 1
        for name in names
    }
