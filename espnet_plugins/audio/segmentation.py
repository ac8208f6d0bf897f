"""Streaming segmentation of audio at silences, around loud events and at spectral change points.

The stream is analyzed in windows of one minute, as band energies in frames of 0.1 s. Only the
silence threshold depends on the recording's gain, and nothing depends on its DC offset.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from espnet_plugins.audio.levels import DEFAULT_SILENCE_THRESHOLD_DBFS, find_interior

# Spectral analysis. A frame lasts 0.1 s, so an FFT bin is 10 Hz wide.
_FRAMES_PER_SECOND = 10
_WINDOW_FRAMES = 600
_FFT_BATCH_FRAMES = 50  # bounds the memory of the spectra
_BAND_COUNT = 16
_MIN_FREQUENCY_HZ = 60
_MAX_FREQUENCY_HZ = 12_000
_BAND_WARP_OFFSET_HZ = 500  # Band edges are evenly spaced in log(frequency + offset), like mels.
_POWER_EPSILON = 1e-20
_DYNAMIC_RANGE_DB = 80  # below the loudest frame of the window

# Silence detection.
# A silence between these two lengths is a boundary only if the spectra on its two sides differ.
_SHORT_SILENCE_FRAMES = 8
_LONG_SILENCE_FRAMES = 16
_SPECTRUM_COMPARISON_FRAMES = 10
_SIMILAR_SPECTRA_MAX_STD_DB = 3.0

# Event detection. The background level is the median of an active range, and its spread is the
# distance from there down to a low quantile, which loud events do not affect.
_MIN_BACKGROUND_FRAMES = 70
_BACKGROUND_LOW_QUANTILE = 0.1
_EVENT_MIN_EXCESS_DB = 6
_EVENT_MIN_EXCESS_SPREADS = 1.5
_MIN_EVENT_FRAMES = 40  # a shorter event is extended, mostly at its end
_EVENT_LEAD_FRAMES = 5
_MIN_EVENT_GAP_FRAMES = 30

# Change point detection. Penalties are in the units of the cost in `_find_change_points`.
_MIN_CHUNK_FRAMES = 20
_BOUNDARY_PENALTY = 30.0
# Short chunks are penalized, because a tagger often misclassifies a fragment of an event.
_SHORT_CHUNK_FRAMES = 40
_SHORT_CHUNK_PENALTY = 18.0
_VARIANCE_FLOOR_DB2 = 4.0  # in squared dB

# The samples of a shorter chunk are extended into adjacent frames that are this much quieter.
_MIN_CONTEXT_FRAMES = 50
_CONTEXT_MAX_RELATIVE_DB = -20


class AudioChunk(NamedTuple):
    """A time range of a recording.

    Attributes:
        start: The start time in seconds.
        end: The end time in seconds.
        samples: The waveform `(samples,)`, or None for silence. It may extend beyond `start` and
            `end` into much quieter audio.
        level_dbfs: The power of the loudest frame.
        is_continuation: Whether the chunk starts only because the previous one would otherwise be
            too long, with no change in the spectrum.
        is_event: Whether the chunk rises above a continuous background.
    """

    start: float
    end: float
    samples: np.ndarray | None
    level_dbfs: float = 0.0
    is_continuation: bool = False
    is_event: bool = False


class _Region(NamedTuple):
    """A half-open range of frames in a window, which is either active or silent."""

    start: int
    end: int
    is_active: bool
    is_event: bool = False


def segment_audio(
    blocks: Iterable[np.ndarray],
    sample_rate: int,
    max_chunk_seconds: float,
    silence_threshold_dbfs: float = DEFAULT_SILENCE_THRESHOLD_DBFS,
) -> Iterator[AudioChunk]:
    """Yield consecutive chunks that cover a stream of audio.

    Args:
        blocks: Mono float32 blocks `(samples,)`. The chunks do not depend on the block sizes.
        sample_rate: The sample rate in Hz.
        max_chunk_seconds: The maximum duration of a chunk that is not silence.
        silence_threshold_dbfs: A frame whose peak is below this level is silent.
    """
    block_iterator = iter(blocks)
    hop_length = sample_rate // _FRAMES_PER_SECOND
    window_length = _WINDOW_FRAMES * hop_length
    max_chunk_frames = max(1, int(max_chunk_seconds * _FRAMES_PER_SECOND))
    buffer = np.empty(0, np.float32)
    buffer_offset = 0  # the index in the stream of the buffer's first sample
    previous_levels: np.ndarray | None = None  # those of the previous chunk, unless it is silence
    is_previous_event = False
    while True:
        # One extra sample shows whether the stream continues after this window.
        buffer = read_samples(chain([buffer], block_iterator), window_length + 1)
        if len(buffer) == 0:
            return
        window = buffer[:window_length]
        frames = _split_frames(window, sample_rate, hop_length)
        band_powers = _compute_band_powers(frames)
        frame_levels = _to_decibels(band_powers.sum(axis=1))
        band_levels = _to_decibels(band_powers).clip(frame_levels.max() - _DYNAMIC_RANGE_DB)
        is_silent = np.ptp(frames, axis=1) / 2 < 10 ** (silence_threshold_dbfs / 20)

        # Regions near the end of the window are segmented again as part of the next window.
        frame_count = len(frames)
        is_last_window = len(buffer) <= window_length
        frame_limit = frame_count if is_last_window else _WINDOW_FRAMES - 2 * _LONG_SILENCE_FRAMES
        consumed_length = 0
        for region in _find_regions(band_levels, frame_levels, is_silent, max_chunk_frames):
            if region.end > frame_limit and (region.is_active or region.start >= frame_limit):
                break
            end_frame = frame_limit if region.end == frame_count else region.end
            consumed_length = min(len(window), end_frame * hop_length)
            samples = None
            levels = None
            if region.is_active:
                context_start, context_end = _add_context(region, frame_levels, max_chunk_frames)
                samples = window[context_start * hop_length : context_end * hop_length].copy()
                levels = band_levels[region.start : region.end]
            yield AudioChunk(
                start=(buffer_offset + region.start * hop_length) / sample_rate,
                end=(buffer_offset + consumed_length) / sample_rate,
                samples=samples,
                level_dbfs=float(frame_levels[region.start : region.end].max()),
                is_continuation=not (region.is_event or is_previous_event)
                and _is_continuation(previous_levels, levels),
                is_event=region.is_event,
            )
            previous_levels = levels
            is_previous_event = region.is_event
        buffer = buffer[consumed_length:]
        buffer_offset += consumed_length


def read_samples(blocks: Iterator[np.ndarray], min_sample_count: int) -> np.ndarray:
    """Consume blocks until they total `min_sample_count` samples or end, and concatenate them.

    Blocks are not split, so the result `(samples,)` may be longer than `min_sample_count`.
    """
    consumed_blocks = [np.empty(0, np.float32)]
    sample_count = 0
    while sample_count < min_sample_count and (block := next(blocks, None)) is not None:
        consumed_blocks.append(block)
        sample_count += len(block)
    return np.concatenate(consumed_blocks)


def _split_frames(window: np.ndarray, sample_rate: int, hop_length: int) -> np.ndarray:
    """Return consecutive frames `(frames, hop_length)` that cover `window`.

    The frames at each end are shifted inwards, to avoid the clicks of a DC offset.
    """
    interior = find_interior(len(window), sample_rate)
    samples = window[interior]
    samples = np.pad(samples, (0, max(0, hop_length - len(samples))), "symmetric")
    starts = np.arange(0, len(window), hop_length) - interior.start
    all_frames = np.lib.stride_tricks.sliding_window_view(samples, hop_length)
    return all_frames[starts.clip(0, len(all_frames) - 1)]


def _compute_band_powers(frames: np.ndarray) -> np.ndarray:
    """Return the power `(frames, bands)` in mel-like bands of `frames`, `(frames, samples)`."""
    frame_count, hop_length = frames.shape
    min_bin = _MIN_FREQUENCY_HZ // _FRAMES_PER_SECOND
    max_bin = min(hop_length // 2, _MAX_FREQUENCY_HZ // _FRAMES_PER_SECOND)
    offset_bins = _BAND_WARP_OFFSET_HZ // _FRAMES_PER_SECOND
    warped_edges = np.geomspace(min_bin + offset_bins, max_bin + offset_bins, _BAND_COUNT + 1)
    band_starts = (warped_edges[:-1] - offset_bins).round().astype(int)
    band_powers = []
    for batch in np.split(frames, range(_FFT_BATCH_FRAMES, frame_count, _FFT_BATCH_FRAMES)):
        bin_powers = np.square(np.abs(np.fft.rfft(batch)[:, :max_bin])) * (2 / hop_length**2)
        band_powers.append(np.add.reduceat(bin_powers, band_starts, axis=1))
    return np.vstack(band_powers).astype(np.float64)


def _to_decibels(power: np.ndarray) -> np.ndarray:
    """Convert power to dBFS."""
    return 10 * np.log10(power + _POWER_EPSILON)


def _find_regions(
    band_levels: np.ndarray, frame_levels: np.ndarray, is_silent: np.ndarray, max_chunk_frames: int
) -> Iterator[_Region]:
    """Partition a window into silences, and active regions of at most `max_chunk_frames`."""
    frame_count = len(band_levels)
    # The empty silence at the end terminates the last active region.
    silences = [*_find_silences(band_levels, is_silent), (frame_count, frame_count)]
    position = 0
    for silence_start, silence_end in silences:
        for start, end, is_event in _split_at_events(frame_levels[position:silence_start]):
            offset = position + start
            boundaries = _find_change_points(band_levels[offset : position + end], max_chunk_frames)
            for chunk_start, chunk_end in pairwise(boundaries):
                yield _Region(offset + chunk_start, offset + chunk_end, True, is_event)
        if silence_end > silence_start:
            yield _Region(silence_start, silence_end, is_active=False)
        position = silence_end


def _split_at_events(frame_levels: np.ndarray) -> list[tuple[int, int, bool]]:
    """Partition an active range into loud events and background, as (start, end, is_event).

    Change points alone miss an event that is brief, or that occupies few bands.
    """
    frame_count = len(frame_levels)
    is_event = np.zeros(frame_count, bool)
    if frame_count >= _MIN_BACKGROUND_FRAMES:
        low_dbfs, background_dbfs = np.quantile(frame_levels, (_BACKGROUND_LOW_QUANTILE, 0.5))
        spread_db = background_dbfs - low_dbfs
        min_excess_db = max(_EVENT_MIN_EXCESS_DB, _EVENT_MIN_EXCESS_SPREADS * spread_db)
        excess_db = frame_levels - background_dbfs
        # An event must reach the minimum excess, and lasts while it has half of that.
        for start, end in _find_runs(excess_db > min_excess_db / 2):
            if excess_db[start:end].max() >= min_excess_db:
                is_event[start:end] = True
    _fill_short_gaps(is_event)
    for start, end in _find_runs(is_event):
        if end - start < _MIN_EVENT_FRAMES:
            padded_start = max(0, min(start - _EVENT_LEAD_FRAMES, frame_count - _MIN_EVENT_FRAMES))
            is_event[padded_start : padded_start + _MIN_EVENT_FRAMES] = True
    _fill_short_gaps(is_event)
    events = [(start, end, True) for start, end in _find_runs(is_event)]
    return sorted(events + [(start, end, False) for start, end in _find_runs(~is_event)])


def _fill_short_gaps(is_event: np.ndarray) -> None:
    """Mark the background next to an event as part of it, if it is only a short gap."""
    for start, end in _find_runs(~is_event):
        if end - start < min(_MIN_EVENT_GAP_FRAMES, len(is_event)):
            is_event[start:end] = True


def _find_runs(mask: np.ndarray) -> list[list[int]]:
    """Return the start and end of each run of true values in `mask`."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()


def _find_silences(band_levels: np.ndarray, is_silent: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the start and end frame of each silence that separates two chunks."""
    for start, end in _find_runs(is_silent):
        length = end - start
        levels_before = band_levels[max(0, start - _SPECTRUM_COMPARISON_FRAMES) : start]
        levels_after = band_levels[end : end + _SPECTRUM_COMPARISON_FRAMES]
        is_long = length >= min(_LONG_SILENCE_FRAMES, len(band_levels))
        if is_long or (
            length >= _SHORT_SILENCE_FRAMES
            and not _are_spectra_similar(levels_before, levels_after)
        ):
            yield start, end


def _are_spectra_similar(levels_before: np.ndarray, levels_after: np.ndarray) -> bool:
    """Return whether two ranges of frames have the same peak spectrum up to a gain."""
    if len(levels_before) == 0 or len(levels_after) == 0:
        return False
    difference_db = levels_before.max(axis=0) - levels_after.max(axis=0)
    return bool(np.std(difference_db) < _SIMILAR_SPECTRA_MAX_STD_DB)


def _is_continuation(previous_levels: np.ndarray | None, levels: np.ndarray | None) -> bool:
    """Return whether two adjacent active chunks would be one if their length were not limited."""
    if previous_levels is None or levels is None:
        return False
    joint_cost, previous_cost, cost = (
        _compute_gaussian_cost(len(chunk_levels), chunk_levels.var(axis=0))
        for chunk_levels in (np.vstack([previous_levels, levels]), previous_levels, levels)
    )
    return bool(joint_cost < previous_cost + cost + _BOUNDARY_PENALTY)


def _compute_gaussian_cost(lengths: int | np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return each chunk's length times the mean log of its `variances`, `(..., bands)`."""
    return lengths * np.log((variances + _VARIANCE_FLOOR_DB2).prod(axis=-1)) / _BAND_COUNT


def _find_change_points(levels: np.ndarray, max_chunk_frames: int) -> list[int]:
    """Find the optimal partition of band levels into Gaussian chunks, by dynamic programming.

    The cost of a chunk is its length times its mean log variance, plus penalties. Each chunk has
    its own variance, so an intermittent source, such as a barking dog, stays in one chunk.

    Args:
        levels: Band levels `(frames, bands)` in dBFS.
        max_chunk_frames: The maximum length of a chunk.

    Returns:
        The frame indices of the boundaries in ascending order, including 0 and `len(levels)`.
    """
    frame_count = len(levels)
    min_length = min(_MIN_CHUNK_FRAMES, frame_count, (max_chunk_frames + 1) // 2)
    lengths = np.arange(min_length, min(max_chunk_frames, frame_count) + 1)
    penalties = _BOUNDARY_PENALTY + _SHORT_CHUNK_PENALTY * (lengths < _SHORT_CHUNK_FRAMES)
    prefix_sums = np.vstack([np.zeros(_BAND_COUNT), levels.cumsum(axis=0)])
    prefix_square_sums = np.vstack([np.zeros(_BAND_COUNT), (levels**2).cumsum(axis=0)])

    # best_costs[end] is the minimum cost of levels[:end], whose last chunk starts at
    # best_starts[end].
    best_costs = np.full(frame_count + 1, np.inf)
    best_costs[0] = 0
    best_starts = np.zeros(frame_count + 1, int)
    # The costs of `min_length` consecutive ends do not depend on each other.
    for first_end in range(min_length, frame_count + 1, min_length):
        ends = np.arange(first_end, min(first_end + min_length, frame_count + 1))
        starts = (ends[:, None] - lengths).clip(0)  # (ends, lengths)
        means, mean_squares = (
            (sums[ends, None] - sums[starts]) / lengths[:, None]
            for sums in (prefix_sums, prefix_square_sums)
        )
        costs = best_costs[starts] + _compute_gaussian_cost(lengths, mean_squares - means**2)
        costs = np.where(lengths <= ends[:, None], costs + penalties, np.inf)
        best_costs[ends] = costs.min(axis=1)
        best_starts[ends] = ends - lengths[costs.argmin(axis=1)]

    boundaries = [frame_count]
    while boundaries[-1] > 0:
        boundaries.append(int(best_starts[boundaries[-1]]))
    return boundaries[::-1]


def _add_context(
    region: _Region, frame_levels: np.ndarray, max_chunk_frames: int
) -> tuple[int, int]:
    """Return the frame range of `region`, extended to `_MIN_CONTEXT_FRAMES` if possible.

    The following frames are used first, but one frame is reserved for the preceding ones.
    """
    target_length = min(_MIN_CONTEXT_FRAMES, max_chunk_frames)
    missing_frames = max(0, target_length - (region.end - region.start))
    max_level = frame_levels[region.start : region.end].max() + _CONTEXT_MAX_RELATIVE_DB
    is_quiet = frame_levels < max_level
    frames_after = _count_leading(is_quiet[region.end :][: max(0, missing_frames - 1)])
    frames_before = _count_leading(is_quiet[: region.start][::-1][: missing_frames - frames_after])
    return region.start - frames_before, region.end + frames_after


def _count_leading(mask: np.ndarray) -> int:
    """Return the number of true values before the first false one."""
    return int(mask.cumprod().sum())
