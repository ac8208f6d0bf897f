"""The names and the hierarchy of AudioSet's 527 classes, and the strongest tags of a clip.

The names in `audioset_classes.csv` are AudioSet's labels (CC BY 4.0), and the parents are derived
from its ontology (CC BY-SA 4.0). Both are by J. Gemmeke and others at Google.
"""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

_CLASS_TABLE_PATH = Path(__file__).with_name("audioset_classes.csv")
# A descendant with at least this fraction of a class's probability makes the class redundant.
_MIN_DESCENDANT_FRACTION = 0.7


class Tag(NamedTuple):
    """The display name of an AudioSet class, and the probability that it is audible."""

    label: str
    probability: float


class AudioSetClass(NamedTuple):
    """One output of a tagger.

    Attributes:
        label: The display name.
        ancestors: The indices of the classes that this one implies, nearest first. A class with
            several parents implies none of them: "Hiss" is under "Cat" and "Steam".
        phrase: The sound in a few words, as in a subtitle. It is empty for a class that describes
            a place or a recording, such as "Reverberation".
    """

    label: str
    ancestors: tuple[int, ...]
    phrase: str


@cache
def load_audioset_classes() -> tuple[AudioSetClass, ...]:
    """Return the 527 classes, in the order of a tagger's outputs."""
    with _CLASS_TABLE_PATH.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    index_by_label = {row["label"]: index for index, row in enumerate(rows)}

    def list_ancestors(row: dict[str, str]) -> tuple[int, ...]:
        if not row["parent"]:
            return ()
        parent_index = index_by_label[row["parent"]]
        return (parent_index, *list_ancestors(rows[parent_index]))

    return tuple(AudioSetClass(row["label"], list_ancestors(row), row["phrase"]) for row in rows)


def list_strongest_tags(
    probabilities: np.ndarray,
    count: int,
    min_probability: float = 0.0,
    omit_ancestors: bool = False,
) -> list[Tag]:
    """Return the tags with the highest probabilities, strongest first.

    Args:
        probabilities: (527,), in the order of a tagger's outputs.
        count: The maximum number of tags.
        min_probability: The probability below which a tag is omitted.
        omit_ancestors: Whether to omit a class, such as "Animal", if one of its descendants, such
            as "Dog", is almost as probable.
    """
    classes = load_audioset_classes()
    indices = rank_classes(probabilities, min_probability, omit_ancestors)[:count]
    return [Tag(classes[index].label, float(probabilities[index])) for index in indices]


def rank_classes(
    probabilities: np.ndarray, min_probability: float, omit_ancestors: bool
) -> list[int]:
    """Return class indices, most probable first. The arguments are `list_strongest_tags`'s."""
    classes = load_audioset_classes()
    order = np.argsort(-probabilities, kind="stable")
    indices: list[int] = order[probabilities[order] >= min_probability].tolist()
    if omit_ancestors:
        redundant_indices = {
            ancestor
            for index in indices
            for ancestor in classes[index].ancestors
            if probabilities[index] >= _MIN_DESCENDANT_FRACTION * probabilities[ancestor]
        }
        indices = [index for index in indices if index not in redundant_indices]
    return indices
