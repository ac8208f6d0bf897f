"""Validation, downmixing and resampling of waveforms."""

from collections.abc import Iterable, Iterator
from numbers import Integral, Real

import numpy as np
import soxr

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.limits import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE

TRUNCATED_MESSAGE = "the file is truncated"
BLOCK_SAMPLES = 2**20  # per block, summed over all channels

# 36 dB above full scale, which leaves headroom for floating-point recorders and for mixes.
_MAX_FLOAT_AMPLITUDE = 64
# Integer-valued floats above this amplitude are taken to be unscaled PCM values.
_MAX_INTEGER_VALUED_AMPLITUDE = 2
# -80 dBFS rather than 0, because dither and some codecs add noise to digital silence.
_SILENCE_MAX_AMPLITUDE = 1e-4
# Channels cancel if the power of their sum is below this fraction of the sum of their powers.
_CANCELLATION_POWER_RATIO = 0.1
_POLARITY_MIN_SAMPLES = 32  # Fewer samples can cancel by chance.
# For speed, the polarity of a long block is estimated from a subsample.
_POLARITY_SUBSAMPLING_MIN_SAMPLES = 10_000
_POLARITY_SUBSAMPLING_STRIDE = 13


def validate_sample_rate(name: object, sample_rate: float) -> int:
    """Return `sample_rate` as an int. `name` starts the error message.

    Raises:
        CfsrError: If `sample_rate` is not an integer value in the supported range.
    """
    if not isinstance(sample_rate, Real) or sample_rate % 1:
        raise CfsrError(f"{name}: the sample rate must be an integer in Hz, got {sample_rate!r}")
    if not MIN_SAMPLE_RATE <= int(sample_rate) <= MAX_SAMPLE_RATE:
        raise CfsrError(
            f"{name}: the sample rate must be between {MIN_SAMPLE_RATE} and {MAX_SAMPLE_RATE} Hz, "
            f"got {sample_rate} Hz"
        )
    return int(sample_rate)


def validate_duration(name: object, seconds: float, max_seconds: float) -> None:
    """Raise `CfsrError` if `seconds` exceeds `max_seconds`. `name` starts the error message."""
    if seconds > max_seconds:
        raise CfsrError(
            f"{name}: lasts {seconds:.0f} s, over the limit of {max_seconds} s; "
            "split it into shorter recordings"
        )


def validate_track(name: object, track: int, track_count: int) -> None:
    """Raise `CfsrError` unless `track` is from 1 to `track_count`. `name` starts the message."""
    if not isinstance(track, Integral) or not 1 <= int(track) <= track_count:
        raise CfsrError(f"{name}: track must be from 1 to {track_count}, got {track!r}")


def downmix_to_mono(name: object, samples: np.ndarray) -> np.ndarray:
    """Average the channels, inverting those of opposite polarity if they would cancel.

    Args:
        name: The path or description that starts an error message.
        samples: `(samples, channels)` of floats, signed integers or uint8.

    Returns:
        A float32 waveform `(samples,)` whose full scale is [-1, 1].

    Raises:
        CfsrError: If floating-point samples are not finite, or are on an integer scale.
    """
    if samples.dtype == np.uint8:
        samples = (samples ^ 128).view(np.int8)  # Unsigned 8-bit PCM is offset by 128.
    if samples.dtype.kind == "f":
        _validate_float_samples(name, samples)
    sample_count, channel_count = samples.shape
    # Stored content hashes depend on this exact arithmetic: a float32 sum that starts at zero and
    # adds one channel at a time.
    if channel_count == 1:
        waveform = samples[:, 0].astype(np.float32)
    else:
        waveform = np.zeros(sample_count, np.float32)
        for channel, is_inverted in zip(samples.T, _find_inverted_channels(samples), strict=True):
            accumulate = np.subtract if is_inverted else np.add
            accumulate(waveform, channel, out=waveform, dtype=np.float32)
        waveform /= channel_count
    if samples.dtype.kind == "i":
        bit_depth = 8 * samples.itemsize
        waveform *= 2.0 ** (1 - bit_depth)
    return waveform


def drop_silent_channels(samples: np.ndarray) -> np.ndarray:
    """Return `samples`, `(samples, channels)`, without channels that only dilute the others.

    Those are below -80 dBFS, apart from any DC offset, and 6 dB below the loudest channel.
    """
    if samples.shape[1] == 1 or len(samples) == 0:
        return samples
    full_scale = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.itemsize - 1)
    ranges = np.array([float(channel.max()) - float(channel.min()) for channel in samples.T])
    is_dropped = ranges < min(2 * _SILENCE_MAX_AMPLITUDE * full_scale, ranges.max() / 2)
    return samples[:, ~is_dropped] if is_dropped.any() else samples


def is_silent(samples: np.ndarray) -> bool:
    """Return whether the peak of `samples` is below -80 dBFS. An empty array is silent."""
    return bool(max(samples.max(initial=0), -samples.min(initial=0)) < _SILENCE_MAX_AMPLITUDE)


def detect_low_bit_depth(samples: np.ndarray) -> int | None:
    """Return 16 or 24 if the int32 `samples` use only that many low bits, or else None.

    Decoders store 16-bit and 24-bit PCM in the high bits, which leaves the lowest byte zero.
    """
    peak = max(int(samples.max()), ~int(samples.min()))
    if peak >= 2**23:
        return None
    uses_lowest_byte = np.bitwise_or.reduce(samples, axis=None) & 0xFF
    if not uses_lowest_byte:
        return None
    return 16 if peak < 2**15 else 24


def resample_blocks(
    blocks: Iterable[np.ndarray], source_rate: int, target_rate: int
) -> Iterator[np.ndarray]:
    """Resample a stream of float32 blocks `(samples,)`. Output blocks may be empty."""
    if source_rate == target_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(source_rate, target_rate, num_channels=1)
    try:
        for block in blocks:
            yield resampler.resample_chunk(block)
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)
    finally:
        # The traceback of a decoding error refers to this frame. If that keeps the resampler alive
        # until the interpreter exits, its bindings print a leak report.
        del resampler


def _validate_float_samples(name: object, samples: np.ndarray) -> None:
    """Raise `CfsrError` if `samples` are not finite, or are on an integer scale."""
    peak = max(samples.max(), -samples.min())
    if not np.isfinite(peak):
        raise CfsrError(f"{name}: contains NaN or infinite samples")
    is_unscaled_pcm = peak > _MAX_INTEGER_VALUED_AMPLITUDE and not (samples % 1).any()
    if peak > _MAX_FLOAT_AMPLITUDE or is_unscaled_pcm:
        raise CfsrError(
            f"{name}: contains floats up to {peak:g}, but full scale is 1; "
            "divide 16-bit values by 32768"
        )


def _find_inverted_channels(samples: np.ndarray) -> np.ndarray:
    """Return a mask `(channels,)` of the channels whose polarity is opposite to the first one's.

    The mask is all false unless the channels of `samples` would cancel when summed.
    """
    sample_count, channel_count = samples.shape
    is_long = sample_count > _POLARITY_SUBSAMPLING_MIN_SAMPLES
    stride = _POLARITY_SUBSAMPLING_STRIDE if is_long else 1
    channels = samples[::stride].T.astype(float, order="C")
    channels -= channels.mean(axis=1, keepdims=True)
    channel_powers = np.square(channels).sum(axis=1)
    mix_power = np.square(channels.sum(axis=0)).sum()
    if (
        sample_count < _POLARITY_MIN_SAMPLES
        or mix_power >= _CANCELLATION_POWER_RATIO * channel_powers.sum()
    ):
        return np.zeros(channel_count, bool)
    loudest_channel = channels[channel_powers.argmax()]
    is_anticorrelated = channels @ loudest_channel < 0
    return is_anticorrelated != is_anticorrelated[0]
