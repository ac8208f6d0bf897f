"""The ESC-50 test data, and the share of captions that name each clip's class."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest, bootstrap

from espnet_plugins.tables.reader import read_table

RESAMPLE_COUNT = 2000
FOLD_BY_SPLIT = {"validation": 1, "evaluation": 2}


class Esc50Clip(NamedTuple):
    """A recording and its class."""

    path: Path
    label: str


def list_fold_clips(corpus: Path, fold: int) -> list[Esc50Clip]:
    """List the clips of `fold`, in the order of the table of labels."""
    rows = read_table(corpus / "labels.csv", [("file_name", "label", "fold")]).rows
    return [
        Esc50Clip(corpus / "audio" / row["file_name"], row["label"])
        for row in rows
        if int(row["fold"]) == fold
    ]


def count_named_classes(
    patterns: Mapping[str, str], clips: Sequence[Esc50Clip], captions: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each caption names its clip's class, and how many other classes it names."""
    is_named = []
    other_counts = []
    for clip, caption in zip(clips, captions, strict=True):
        labels = {label for label, pattern in patterns.items() if re.search(pattern, caption)}
        is_named.append(clip.label in labels)
        other_counts.append(len(labels - {clip.label}))
    return np.array(is_named), np.array(other_counts)


def format_estimate(value: float, lower: float, upper: float) -> str:
    """Format a fraction and its confidence interval as percentages."""
    return f"{100 * value:.1f} [{100 * lower:.1f}, {100 * upper:.1f}]"


def format_proportion(outcomes: np.ndarray) -> str:
    """Format the fraction of true `outcomes`, with a 95% Wilson interval."""
    interval = binomtest(int(outcomes.sum()), len(outcomes)).proportion_ci(method="wilson")
    return f"{format_estimate(outcomes.mean(), *interval)} of {len(outcomes)}"


def format_mean(values: np.ndarray) -> str:
    """Format 100 times the mean of `values`, with a 95% bootstrap interval."""
    result = bootstrap([values], np.mean, n_resamples=RESAMPLE_COUNT, method="percentile", rng=0)
    return format_estimate(values.mean(), *result.confidence_interval)
