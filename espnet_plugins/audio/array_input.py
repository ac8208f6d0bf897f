"""Validation of in-memory audio arrays, whose layout and scale no header describes."""

from collections.abc import Iterator

import numpy as np

from espnet_plugins.audio.stereo_detection import looks_like_stereo
from espnet_plugins.audio.waveform import BLOCK_SAMPLES, detect_low_bit_depth, validate_duration
from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.limits import MAX_CAPTIONING_SECONDS

_MAX_COMMON_CHANNEL_COUNT = 8  # An array with more columns must pass `_looks_like_waveform`.
_MAX_CHANNEL_COUNT = 64


def split_into_blocks(name: str, samples: np.ndarray, sample_rate: int) -> Iterator[np.ndarray]:
    """Validate an audio array and return an iterator over its blocks.

    Args:
        name: The description that starts an error message.
        samples: Floats or signed integers of shape `(samples,)`, `(samples, channels)`, or
            `(channels, samples)` with at most two channels.
        sample_rate: The sample rate in Hz.

    Returns:
        Blocks `(samples, channels)` whose dtype determines their full scale.

    Raises:
        CfsrError: If the array is empty or too long, or its layout or scale is ambiguous.
    """
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fi":
        raise CfsrError(
            f"{name}: expected floats or signed integers in one or two dimensions, "
            f"got {samples.dtype} in {samples.ndim}"
        )
    if samples.size == 0:
        raise CfsrError(f"{name}: contains no samples")
    samples = _to_channels_last(name, samples, sample_rate)
    sample_count, channel_count = samples.shape
    validate_duration(name, sample_count / sample_rate, MAX_CAPTIONING_SECONDS)
    samples = _convert_to_inferred_dtype(name, samples)
    block_length = BLOCK_SAMPLES // channel_count
    return (samples[start : start + block_length] for start in range(0, sample_count, block_length))


def _to_channels_last(name: str, samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return `samples` as `(samples, channels)`, or raise if it may not be a single waveform."""
    if samples.ndim == 1:
        return samples[:, None]
    row_count, column_count = samples.shape
    if row_count < column_count:
        if row_count == 2 and not looks_like_stereo(samples):
            raise CfsrError(
                f"{name}: the rows contain different sounds, so it could be two clips or stereo; "
                "pass two clips as list(array), and stereo as array.T"
            )
        if row_count <= 2:
            return samples.T
        raise CfsrError(
            f"{name}: could be a batch, a spectrogram or multichannel audio; pass a batch as "
            "list(array), and more than two channels with the shape (samples, channels)"
        )
    if column_count > _MAX_CHANNEL_COUNT or (
        column_count > _MAX_COMMON_CHANNEL_COUNT and not _looks_like_waveform(samples, sample_rate)
    ):
        raise CfsrError(
            f"{name}: looks like a spectrogram; "
            f"if it is audio with {column_count} channels, downmix it to mono first"
        )
    return samples


def _looks_like_waveform(samples: np.ndarray, sample_rate: int) -> bool:
    """Return whether `samples` lasts at least a second and has a mean close to zero.

    A spectrogram has far fewer rows than a waveform, and is rarely zero-mean.
    """
    if len(samples) < sample_rate:
        return False
    first_second = samples[:sample_rate].astype(np.float64)
    return np.abs(first_second.mean(axis=0)).sum() <= first_second.std(axis=0).sum() / 2


def _convert_to_inferred_dtype(name: str, samples: np.ndarray) -> np.ndarray:
    """Convert 16-bit values stored as int32 to int16, and reject integers of unknown scale."""
    if samples.dtype.kind == "f" or samples.itemsize <= 2:
        return samples
    if samples.itemsize > 4:
        raise CfsrError(
            f"{name}: the full scale of 64-bit integers is unknown; pass floats in [-1, 1]"
        )
    bit_depth = detect_low_bit_depth(samples)
    if bit_depth == 24:
        raise CfsrError(
            f"{name}: could be 24-bit values or low-level 32-bit values; pass floats in [-1, 1]"
        )
    return samples.astype(np.int16) if bit_depth == 16 else samples
