"""Feature files: `.npy` arrays of shape `(frames, feature_size)`, from a corpus or from stage 2."""

import hashlib
from pathlib import Path

import numpy as np

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.filesystem import atomic_path
from espnet_plugins.utils.limits import MAX_FEATURE_FRAMES

ARRAY_SUFFIX = ".npy"

_CONTENT_HASH_LENGTH = 32  # hexadecimal digits


def is_array_file(path: Path) -> bool:
    """Return whether `path` has the extension `.npy`, in any case."""
    return path.suffix.lower() == ARRAY_SUFFIX


def read_features(path: Path) -> np.ndarray:
    """Read a feature file as a float32 array `(frames, feature_size)`.

    Raises:
        CfsrError: If the file cannot be read or fails `validate_features`.
    """
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError) as error:
        raise CfsrError(f"{path}: cannot be read as a NumPy array ({error})") from error
    return validate_features(path, array)


def validate_features(name: object, array: np.ndarray) -> np.ndarray:
    """Validate `array` and return a float32 copy of shape `(frames, feature_size)`.

    Args:
        name: The path or description that starts an error message.
        array: Features `(frames, feature_size)`, or a single frame `(feature_size,)`.

    Raises:
        CfsrError: If the shape or dtype is invalid, there are more than `MAX_FEATURE_FRAMES`
            frames, or a value is not finite.
    """
    if array.ndim not in (1, 2) or array.size == 0 or array.dtype.kind not in "fiu":
        raise CfsrError(
            f"{name}: expected a non-empty numeric array of shape (frames, feature_size), "
            f"got dtype {array.dtype} and shape {array.shape}"
        )
    array = np.atleast_2d(array)
    frame_count, feature_size = array.shape
    if feature_size == 1:  # Layer normalization maps every frame of size 1 to the same value.
        raise CfsrError(
            f"{name}: has frames of size 1, expected at least 2; "
            f"if the array is a single vector, give it the shape ({array.size},)"
        )
    if frame_count > MAX_FEATURE_FRAMES:
        raise CfsrError(f"{name}: has {frame_count} frames, over the limit of {MAX_FEATURE_FRAMES}")
    features = np.array(array, np.float32, order="C")
    if not np.isfinite(features).all():
        raise CfsrError(f"{name}: contains NaN or infinite values")
    return features


def inspect_features(path: Path) -> tuple[str, int]:
    """Validate a feature file, and return the hash of its shape and values, and its feature size.

    Raises:
        CfsrError: As `read_features` does.
    """
    features = read_features(path)
    hasher = hashlib.sha256(str(features.shape).encode() + features.tobytes())
    return hasher.hexdigest()[:_CONTENT_HASH_LENGTH], features.shape[1]


def write_array(path: Path, array: np.ndarray) -> None:
    """Write `array` to `path` atomically, in the `.npy` format."""
    # `np.save` writes in C, and its error on a full disk does not include the errno.
    header = np.lib.format.header_data_from_array_1_0(array)
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.write(array.tobytes(order="A"))


def is_valid_array_file(path: Path) -> bool:
    """Return whether `path` is a `.npy` file that is not truncated. Only its header is read."""
    try:
        np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError):
        return False
    return True
