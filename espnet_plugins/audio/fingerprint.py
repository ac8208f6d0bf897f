"""Acoustic fingerprints, which identify a clip after lossy encoding, resampling or a gain change.

A clip is divided into time cells of equal cumulative amplitude, so that padding and encoder delay
have no effect. Each bit is the sign of a difference of log energies across both time and frequency.
"""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

FINGERPRINT_SAMPLE_RATE_HZ = 8000

_GRID_SIZE = 16  # time differences, and also frequency differences
_MAX_DIFFERING_BITS = 48  # of 256; unrelated clips differ in about 128
_FRAME_SAMPLES = 256
_HOP_SAMPLES = 64
_MIN_SAMPLES = 2000
_BAND_EDGE_BINS = np.geomspace(12, 116, _GRID_SIZE + 2).round().astype(int) - 9  # 94 to 3,344 Hz
_WINDOW = np.hanning(_FRAME_SAMPLES).astype(np.float32)


def compute_fingerprint(waveform: np.ndarray) -> str | None:
    """Return 64 hexadecimal digits, or None if the clip is silent or shorter than 0.25 s.

    Args:
        waveform: Mono samples `(samples,)` at `FINGERPRINT_SAMPLE_RATE_HZ`.
    """
    import scipy.fft  # deferred, since loading a model imports this module

    peak = np.abs(waveform).max(initial=0)
    if len(waveform) < _MIN_SAMPLES or peak == 0:
        return None
    padded_waveform = np.pad(waveform / peak, _FRAME_SAMPLES)
    frames = np.lib.stride_tricks.sliding_window_view(padded_waveform, _FRAME_SAMPLES)
    power = np.abs(scipy.fft.rfft(frames[::_HOP_SAMPLES] * _WINDOW)) ** 2
    band_energies = np.add.reduceat(power, _BAND_EDGE_BINS, axis=1)[:, :-1]
    cumulative_energies = band_energies.cumsum(axis=0, dtype=float)
    cumulative_amplitude = np.sqrt(band_energies.sum(axis=1)).cumsum(dtype=float)
    cell_edges = np.linspace(0, cumulative_amplitude[-1], _GRID_SIZE + 2)
    energies_at_edges = [
        np.interp(cell_edges, cumulative_amplitude, band) for band in cumulative_energies.T
    ]
    log_energies = np.log(np.maximum(np.diff(energies_at_edges), np.finfo(float).tiny))
    bits = np.diff(np.diff(log_energies, axis=0), axis=1) > 0
    return np.packbits(bits).tobytes().hex()


def find_similar_pairs(fingerprints: Sequence[str]) -> set[tuple[int, int]]:
    """Return the index pairs of `fingerprints` that differ in at most 48 bits.

    Only fingerprints that share a row or a column of the bit grid are compared, which avoids
    comparing all pairs. `fingerprints` should be distinct.
    """
    packed_bits = np.frombuffer(bytes.fromhex("".join(fingerprints)), np.uint8)
    grids = np.unpackbits(packed_bits).reshape(-1, _GRID_SIZE, _GRID_SIZE)
    words = packed_bits.view(np.uint64).reshape(-1, _GRID_SIZE**2 // 64)
    rows_and_columns = np.concatenate([grids, grids.transpose(0, 2, 1)], axis=1)
    bucket_keys = np.ascontiguousarray(np.packbits(rows_and_columns, axis=2)).view(np.uint16)
    pairs: set[tuple[int, int]] = set()
    for keys in bucket_keys[:, :, 0].T:
        for first, second in _generate_equal_key_pairs(keys):
            distances = np.bitwise_count(words[first] ^ words[second]).sum(axis=1)
            is_similar = distances <= _MAX_DIFFERING_BITS
            pairs.update(zip(first[is_similar].tolist(), second[is_similar].tolist(), strict=True))
    return pairs


def _generate_equal_key_pairs(keys: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of the index pairs whose `keys` are equal, with the lower index first."""
    order = np.argsort(keys, kind="stable")
    positions = np.arange(len(keys))
    for offset in count(1):
        positions = positions[positions + offset < len(keys)]
        positions = positions[keys[order[positions]] == keys[order[positions + offset]]]
        if not len(positions):
            return
        yield order[positions], order[positions + offset]
