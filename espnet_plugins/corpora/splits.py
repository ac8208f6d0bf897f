"""The three splits, the labels that corpora use for them, and the selection of held-out clips."""

from collections.abc import Collection, Mapping

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.columns import find_split_keyword
from espnet_plugins.utils.hashing import hash_json

TRAIN = "development"
VALID = "validation"
TEST = "evaluation"
SPLITS = (TRAIN, VALID, TEST)

MIN_CLIPS_PER_SPLIT = 2  # CIDEr-D and the proxy-space loss both compare clips with each other
_HOLDOUT_FRACTION = 0.1


def compute_holdout_size(clip_count: int) -> int:
    """Return how many of `clip_count` clips to hold out for one split: 10%, and at least 2."""
    return max(MIN_CLIPS_PER_SPLIT, round(clip_count * _HOLDOUT_FRACTION))


def get_holdout_sort_key(split: str, clip_name: str) -> str:
    """Return a pseudorandom key, independent of machine and row order. Low keys are held out."""
    return hash_json([split, clip_name])


def select_validation_names(clip_names: Collection[str]) -> set[str]:
    """Select the 10% of `clip_names` to hold out for validation."""
    sorted_names = sorted(clip_names, key=lambda name: get_holdout_sort_key(VALID, name))
    return set(sorted_names[: compute_holdout_size(len(clip_names))])


def resolve_split_labels(label_locations: Mapping[str, str]) -> dict[str, str]:
    """Map each split label of one corpus, such as `val` or `eval1`, to one of `SPLITS`.

    `dev` is the validation split if there is a `train` (as in Kaldi), and otherwise the training
    split (as in Clotho). `eval` is the validation split if there is a `test`, and otherwise the
    evaluation split.

    Args:
        label_locations: Each label, with the location where it occurs, for error messages.

    Raises:
        CfsrError: A label is unknown, or two different keywords map to the same split.
    """
    keywords = {label: find_split_keyword(label) for label in label_locations}
    splits_by_keyword = {
        "train": TRAIN,
        "dev": VALID if "train" in keywords.values() else TRAIN,
        "valid": VALID,
        "eval": VALID if "test" in keywords.values() else TEST,
        "test": TEST,
    }
    first_labels: dict[str, str] = {}
    for label, location in label_locations.items():
        if not keywords[label]:
            raise CfsrError(f"{location}: split must be train, validation or test, got {label!r}")
        split = splits_by_keyword[keywords[label]]
        first_label = first_labels.setdefault(split, label)
        if keywords[first_label] != keywords[label]:
            raise CfsrError(
                f"{location}: both {first_label!r} and {label!r} map to the {split} split; "
                "use only train, validation and test"
            )
    return {label: splits_by_keyword[keyword] for label, keyword in keywords.items()}
