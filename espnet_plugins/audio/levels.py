"""Measurement and normalization of a waveform's level, independently of its DC offset."""

import numpy as np

# Not lower, because dither and some codecs add noise to digital silence.
DEFAULT_SILENCE_THRESHOLD_DBFS = -80.0

_MIN_AMPLITUDE = 1e-10  # -200 dBFS, which keeps the level of digital silence finite
# A resampler rings at each end of a waveform with a DC offset, for 80 samples of the lower rate.
_EDGE_SECONDS = 0.01
_MAX_EDGE_FRACTION = 0.25


def remove_dc_offset(waveform: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return a copy of `waveform`, (samples,), with a mean of 0, and 0 outside `find_interior`."""
    centered = np.zeros_like(waveform)
    interior = find_interior(len(waveform), sample_rate)
    if len(waveform):
        centered[interior] = waveform[interior] - waveform[interior].mean(dtype=np.float64)
    return centered


def find_interior(sample_count: int, sample_rate: int) -> slice:
    """Return the range of a waveform without the 10 ms at each end.

    Resampling turns a DC offset into a click at each end, which can be far louder than the sound.
    """
    edge_length = int(min(_EDGE_SECONDS * sample_rate, _MAX_EDGE_FRACTION * sample_count))
    return slice(edge_length, sample_count - edge_length)


def measure_peak_dbfs(waveform: np.ndarray) -> float:
    """Return the peak level of `waveform`, (samples,), which is -200 dBFS for digital silence."""
    return float(20 * np.log10(np.abs(waveform).max(initial=_MIN_AMPLITUDE)))


def normalize_peak(waveform: np.ndarray, target_dbfs: float) -> np.ndarray:
    """Return `waveform`, (samples,), scaled to a peak of `target_dbfs`."""
    return waveform * 10 ** ((target_dbfs - measure_peak_dbfs(waveform)) / 20)
