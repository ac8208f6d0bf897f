"""Tag a stream of audio in frames of one second, with overlapping windows of three.

A frame's probability is the geometric mean over the three windows that contain it. One window
without the sound lowers that sharply, so an event's boundaries are finer than a window.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
import torch

from espnet_plugins.audio.levels import measure_peak_dbfs, remove_dc_offset
from espnet_plugins.audio.segmentation import read_samples
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.tag_captioner.windows import TaggedWindow

_FRAME_SECONDS = 1
_WINDOW_FRAMES = 3
_BATCH_WINDOWS_PER_THREAD = 16


class _Frame(NamedTuple):
    """The samples from `start` to `end` in seconds, and their peak without a DC offset."""

    start: float
    end: float
    samples: np.ndarray
    peak_dbfs: float


def tag_frames(
    extractor: FeatureExtractor, blocks: Iterable[np.ndarray], silence_threshold_dbfs: float
) -> Iterator[TaggedWindow]:
    """Yield consecutive frames that cover a stream of audio, with their probabilities.

    Args:
        extractor: An extractor with `has_tags`.
        blocks: Mono float32 blocks, (samples,), at the sample rate of the extractor's frontend.
        silence_threshold_dbfs: A frame whose peak is below this level has probabilities of 0.
    """

    def is_audible(frame: _Frame) -> bool:
        return frame.peak_dbfs >= silence_threshold_dbfs

    zeros = np.zeros(NUM_AUDIOSET_CLASSES, np.float32)
    recent_rows: deque[np.ndarray] = deque(maxlen=_WINDOW_FRAMES)
    windows = _slide_window(_split_frames(blocks, extractor.frontend.fs))
    for batch in batched(windows, _BATCH_WINDOWS_PER_THREAD * torch.get_num_threads()):
        frame_lists = [list(filter(None, window)) for window in batch]
        are_audible = [any(map(is_audible, frames)) for frames in frame_lists]
        waveforms = [
            np.concatenate([frame.samples for frame in frames])
            for frames, is_window_audible in zip(frame_lists, are_audible, strict=True)
            if is_window_audible
        ]
        rows = (
            tagged_window.probabilities for (tagged_window,) in extractor.extract_tags(waveforms)
        )
        for (frame, *_), is_window_audible in zip(batch, are_audible, strict=True):
            recent_rows.append(next(rows) if is_window_audible else zeros)
            if frame:  # This window is the last that contains it.
                mean = np.prod(np.stack(recent_rows) ** (1 / _WINDOW_FRAMES), axis=0)
                probabilities = mean if is_audible(frame) else zeros
                yield TaggedWindow(frame.start, frame.end, probabilities, frame.peak_dbfs)


def _split_frames(blocks: Iterable[np.ndarray], sample_rate: int) -> Iterator[_Frame]:
    """Yield frames that cover `blocks`. The last includes a remainder of under half a frame."""
    block_iterator = iter(blocks)
    frame_length = _FRAME_SECONDS * sample_rate
    lookahead_length = frame_length + frame_length // 2
    buffer = np.empty(0, np.float32)
    start_index = 0
    while True:
        if len(buffer) < lookahead_length:
            buffer = read_samples(chain([buffer], block_iterator), lookahead_length)
        if len(buffer) == 0:
            return
        samples = buffer[:frame_length] if len(buffer) >= lookahead_length else buffer
        end_index = start_index + len(samples)
        peak_dbfs = measure_peak_dbfs(remove_dc_offset(samples, sample_rate))
        yield _Frame(start_index / sample_rate, end_index / sample_rate, samples, peak_dbfs)
        buffer = buffer[len(samples) :]
        start_index = end_index


def _slide_window(frames: Iterable[_Frame]) -> Iterator[tuple[_Frame | None, ...]]:
    """Yield each window that contains a frame, with None for positions outside the recording."""
    padding = [None] * (_WINDOW_FRAMES - 1)
    window: deque[_Frame | None] = deque(padding, maxlen=_WINDOW_FRAMES)
    for frame in chain(frames, padding):
        window.append(frame)
        yield tuple(window)
