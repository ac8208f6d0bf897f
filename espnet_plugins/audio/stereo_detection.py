"""Detection of whether the two rows of an array are channels of one recording or two clips."""

import numpy as np

from espnet_plugins.audio.waveform import is_silent

_FRAME_SAMPLES = 2048
_MIN_FRAME_COUNT = 2
_MAX_FRAME_COUNT = 512  # A longer array is sampled at regular intervals.
_BAND_EDGES = np.unique(np.geomspace(4, _FRAME_SAMPLES // 2, 17).astype(int))[:-1]  # FFT bins
_MIN_WAVEFORM_CORRELATION = 0.3
_MAX_LEVEL_DEVIATION_DB = 4.5
_DYNAMIC_RANGE_DB = 50


def looks_like_stereo(rows: np.ndarray) -> bool:
    """Return whether `rows`, of shape `(2, samples)`, contain the same sound.

    They do if their waveforms are correlated or, as with spaced microphones, their spectrograms
    differ by little more than a gain. A silent row, or a few milliseconds, also count as stereo.
    """
    frame_count = rows.shape[1] // _FRAME_SAMPLES
    if frame_count < _MIN_FRAME_COUNT:
        return True
    stride = -(-frame_count // _MAX_FRAME_COUNT)
    frames = rows[:, : frame_count * _FRAME_SAMPLES].reshape(2, frame_count, -1)[:, ::stride]
    frames = frames.astype(np.float64)
    if not np.isfinite(frames).all():
        return True  # Downmixing reports the invalid samples.
    frames -= frames.mean(axis=2, keepdims=True)
    if any(map(is_silent, frames)):
        return True
    correlation = np.corrcoef(frames.reshape(2, -1))[0, 1]
    return bool(
        abs(correlation) >= _MIN_WAVEFORM_CORRELATION
        or _measure_level_deviation_db(frames) <= _MAX_LEVEL_DEVIATION_DB
    )


def _measure_level_deviation_db(frames: np.ndarray) -> float:
    """Return the mean deviation of the rows' level difference, over audible frames and bands.

    `frames` has shape `(2, frames, _FRAME_SAMPLES)`.
    """
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME_SAMPLES))) ** 2
    band_power = np.add.reduceat(power, _BAND_EDGES, axis=2)
    floor = 10 ** (-_DYNAMIC_RANGE_DB / 10)
    relative_power = band_power / band_power.max(axis=(1, 2), keepdims=True)
    is_audible = (relative_power > floor).any(axis=0)
    left_db, right_db = 10 * np.log10(np.maximum(relative_power[:, is_audible], floor))
    difference_db = left_db - right_db
    return float(np.abs(difference_db - np.median(difference_db)).mean())
