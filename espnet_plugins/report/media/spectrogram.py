"""Render waveforms and feature matrices as JPEG images."""

import io
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

_FRAME_SAMPLES = 1024
_HOP_SAMPLES = 512
_BAND_COUNT = 80
_WINDOW = np.hanning(_FRAME_SAMPLES).astype(np.float32)
# The first FFT bin of each band. Band widths grow geometrically from one bin, similarly to mel.
_BAND_OFFSETS = np.geomspace(1, _FRAME_SAMPLES // 2 - _BAND_COUNT, _BAND_COUNT + 1)[:-1]
_BAND_START_BINS = np.arange(_BAND_COUNT) + _BAND_OFFSETS.astype(int)
_DYNAMIC_RANGE_DB = 70
_COLORMAP_RGB = np.array(
    [(8, 6, 28), (82, 22, 118), (186, 54, 104), (248, 138, 72), (252, 246, 186)]
)
_JPEG_QUALITY = 80


class StreamingSpectrogram:
    """A spectrogram that is computed block by block, in memory independent of the duration.

    Each image column is the maximum over its frames, so that a short event remains visible in a
    long recording.
    """

    def __init__(self, max_width: int) -> None:
        """Create an empty spectrogram of at most `max_width` columns, an even number."""
        self._columns = np.zeros((max_width, _BAND_COUNT), np.float32)
        self._frames_per_column = 1
        self._frame_count = 0
        # With this padding, even a single sample completes a frame.
        self._buffer = np.zeros(_FRAME_SAMPLES - 1, np.float32)

    def add_samples(self, samples: np.ndarray) -> None:
        """Append a block of mono audio, (samples,)."""
        self._buffer = np.concatenate([self._buffer, samples])
        if len(self._buffer) < _FRAME_SAMPLES:
            return
        frames = sliding_window_view(self._buffer, _FRAME_SAMPLES)[::_HOP_SAMPLES]
        self._buffer = self._buffer[len(frames) * _HOP_SAMPLES :]
        bin_power = np.abs(np.fft.rfft(frames * _WINDOW)) ** 2
        band_power = np.add.reduceat(bin_power, _BAND_START_BINS, axis=1)
        frame_indices = self._frame_count + np.arange(len(frames))
        self._frame_count += len(frames)
        while self._frame_count > self._frames_per_column * len(self._columns):
            self._halve_time_resolution()
        np.maximum.at(self._columns, frame_indices // self._frames_per_column, band_power)

    def render_jpeg(self) -> bytes:
        """Render the audio so far as a JPEG image, on a decibel scale."""
        width = max(1, math.ceil(self._frame_count / self._frames_per_column))
        decibels = 10 * np.log10(self._columns[:width] + 1e-12)
        return _encode_jpeg(np.maximum(decibels, decibels.max() - _DYNAMIC_RANGE_DB))

    def _halve_time_resolution(self) -> None:
        """Max-pool pairs of columns, which frees the second half of the image."""
        pooled_columns = np.maximum(self._columns[0::2], self._columns[1::2])
        self._columns = np.concatenate([pooled_columns, np.zeros_like(pooled_columns)])
        self._frames_per_column *= 2


def render_features_jpeg(features: np.ndarray, width: int) -> bytes:
    """Render `features`, (frames, bins), as a JPEG image that is `width` pixels wide."""
    image = Image.fromarray(features.astype(np.float32))
    return _encode_jpeg(np.asarray(image.resize((_BAND_COUNT, width), Image.Resampling.BOX)))


def _encode_jpeg(columns: np.ndarray) -> bytes:
    """Apply the colormap to `columns`, (width, bands), with the lowest band at the bottom."""
    # With the minimum as the floor, a moment of digital silence would reduce the contrast.
    floor, ceiling = np.percentile(columns, [5, 100])
    levels = np.clip((columns.T[::-1] - floor) / (ceiling - floor or 1), 0, 1)
    image = Image.fromarray((255 * levels).astype(np.uint8))
    color_stops = np.linspace(0, 255, len(_COLORMAP_RGB))
    channels = [np.interp(range(256), color_stops, channel) for channel in _COLORMAP_RGB.T]
    image.putpalette(np.stack(channels, axis=1).astype(np.uint8).tobytes())
    output = io.BytesIO()
    image.convert("RGB").save(output, "JPEG", quality=_JPEG_QUALITY)
    return output.getvalue()
