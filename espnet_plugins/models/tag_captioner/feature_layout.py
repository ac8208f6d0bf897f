"""The columns of a row of tag features.

A row holds the probability of each AudioSet class, in the order of `class_labels_indices.csv`. In
the training corpus, a one-hot encoding of the caption style follows, in the order of `STYLES`.
"""

from typing import Literal, get_args

Style = Literal["clotho", "audiocaps"]

STYLES: tuple[Style, ...] = get_args(Style)
SPEECH_CLASS = 0
VOICE_CLASSES = slice(1, 4)  # male, female and child speech
