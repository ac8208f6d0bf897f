"""Assignment of splits to unlabeled clips, and creation of the splits that a corpus is missing."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from espnet_plugins.corpora.identity import group_by_keys
from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.splits import (
    SPLITS,
    TEST,
    TRAIN,
    VALID,
    compute_holdout_size,
    get_holdout_sort_key,
)


def assign_splits(
    clips: Sequence[ListedClip],
    key_lists: Sequence[Iterable[Hashable]],
    training_indices: Collection[int] = (),
) -> list[str]:
    """Return the split of each of `clips`, holding out 10% for each split that no clip has.

    Clips that share a group key, directly or transitively, are held out together. An unlabeled
    clip that is grouped with a validation or evaluation clip joins that split. Clips labeled for
    training are held out only if every clip has a label. Clips with `path=None` get a split, but
    do not count towards the 10%.

    Args:
        clips: All clips of one corpus.
        key_lists: The group keys of each clip. Those of a missing clip are ignored.
        training_indices: The clips whose audio is trained on in any case, and is not held out.
    """
    splits = [clip.split or TRAIN for clip in clips]
    missing_splits = [split for split in (TEST, VALID) if split not in splits]
    are_all_labeled = all(clip.split is not None for clip in clips)

    groups = group_by_keys(
        [keys if clip.path else () for clip, keys in zip(clips, key_lists, strict=True)]
    )
    eligible_groups = []
    for group in groups.subsets():
        group_labels = {splits[index] for index in group if clips[index].split}
        if group_labels - {TRAIN}:
            for index in group:
                if not (TRAIN in group_labels and index in training_indices):
                    splits[index] = clips[index].split or max(group_labels, key=SPLITS.index)
        elif are_all_labeled or not group_labels:
            eligible_groups.append(group)

    def count_available_clips(group: set[int]) -> int:
        return sum(clips[index].path is not None for index in group)

    holdout_size = compute_holdout_size(sum(map(count_available_clips, eligible_groups)))
    eligible_groups = [
        group for group in eligible_groups if not any(index in training_indices for index in group)
    ]

    def get_sort_key(split: str, group: set[int]) -> tuple[int, str]:
        # Groups larger than `holdout_size` sort last, so that long recordings stay in training.
        name_key = min(get_holdout_sort_key(split, clips[index].name) for index in group)
        return max(count_available_clips(group), holdout_size), name_key

    for split in missing_splits:
        eligible_groups.sort(key=partial(get_sort_key, split), reverse=True)
        held_out_count = 0
        while eligible_groups and held_out_count < holdout_size:
            group = eligible_groups.pop()
            held_out_count += count_available_clips(group)
            for index in group:
                splits[index] = split
    return splits


def group_by_split(
    clips: Sequence[ListedClip], splits: Sequence[str]
) -> dict[str, list[ListedClip]]:
    """Return the clips of each of `SPLITS`, given the split of each clip."""
    clips_by_split: dict[str, list[ListedClip]] = {split: [] for split in SPLITS}
    for clip, split in zip(clips, splits, strict=True):
        # A labeled clip keeps its label when it is held out, because its id depends on it.
        clips_by_split[split].append(clip if clip.split else replace(clip, split=split))
    return clips_by_split
