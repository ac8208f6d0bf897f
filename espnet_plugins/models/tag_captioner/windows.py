"""The tags of the windows of a clip, and their combination into one row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A window's weight falls from 1 to 0 between these levels, relative to the clip's loudest window.
_FULL_WEIGHT_RELATIVE_DB = -12
_ZERO_WEIGHT_RELATIVE_DB = -36
MAX_ADJACENT_GAP_SECONDS = 0.05  # between two windows that count as adjacent


class TaggedWindow(NamedTuple):
    """The AudioSet class probabilities of the time range from `start` to `end`, in seconds.

    Attributes:
        probabilities: (527,), in the order of AudioSet's `class_labels_indices.csv`.
        peak_dbfs: The peak level of the window, without its DC offset.
    """

    start: float
    end: float
    probabilities: np.ndarray
    peak_dbfs: float


def pool_windows(windows: Sequence[TaggedWindow]) -> np.ndarray:
    """Return each class's largest probability in `windows`, (527,), discounting quiet windows.

    A mean would dilute an event in proportion to the length of its clip.
    """
    levels_dbfs = np.array([window.peak_dbfs for window in windows])
    weights = np.interp(
        levels_dbfs - levels_dbfs.max(),
        (_ZERO_WEIGHT_RELATIVE_DB, _FULL_WEIGHT_RELATIVE_DB),
        (0, 1),
    )
    probabilities = np.stack([window.probabilities for window in windows])
    return (weights[:, None] * probabilities).max(0).astype(np.float32)
