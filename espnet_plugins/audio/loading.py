"""Loading of audio files and arrays as validated mono float32 waveforms."""

import hashlib
import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from espnet_plugins.audio.array_input import split_into_blocks
from espnet_plugins.audio.waveform import (
    detect_low_bit_depth,
    downmix_to_mono,
    drop_silent_channels,
    is_silent,
    resample_blocks,
    validate_duration,
    validate_sample_rate,
)
from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.limits import MAX_CAPTIONING_SECONDS, MAX_SECONDS_IN_MEMORY

# The backends are imported on first use, so that scoring does not load FFmpeg.
if TYPE_CHECKING:
    from espnet_plugins.audio.backends.selection import AudioDecoder

_AUDIO_ONLY_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".mp3", ".opus", ".aif", ".aiff", ".aifc", ".m4a", ".m4b", ".aac"),
    *(".oga", ".spx", ".caf", ".w64", ".rf64", ".bwf", ".wave", ".au", ".sph", ".wma", ".mka"),
    *(".weba", ".wv", ".ape", ".tta", ".ac3", ".eac3", ".mp2", ".amr"),
)
_VIDEO_SUFFIXES = (".mp4", ".webm", ".mkv", ".mov", ".m4v", ".avi", ".3gp", ".flv", ".wmv", ".mpg")
# Extensions to try for a file name that has none. Decoding depends on a file's content instead.
AUDIO_SUFFIXES = (*_AUDIO_ONLY_SUFFIXES, *_VIDEO_SUFFIXES)
# A span may end this far past the end of its file, because tables round their timestamps.
_SPAN_END_TOLERANCE_SECONDS = 0.05
_CONTENT_HASH_LENGTH = 32  # hexadecimal digits

logger = logging.getLogger(__name__)

type Span = tuple[float, float]  # (start, end) in seconds
type _DecodedBlocks = Iterable[tuple[int, np.ndarray]]  # (sample rate, (samples, channels) array)


class AudioInfo(NamedTuple):
    """The result of `inspect_audio`.

    Attributes:
        content: A hash of the sample rate and the mono samples, independent of the container.
        seconds: The decoded duration.
        is_silent: Whether the peak is below -80 dBFS.
    """

    content: str
    seconds: float
    is_silent: bool


def is_audio_file(path: Path) -> bool:
    """Return whether a directory scan should treat `path` as audio.

    A file qualifies by its extension or by its content. A corrupt `a.wav` qualifies, so that
    reading it reports the error. A video without audio and macOS's `._*` metadata files do not.
    """
    from espnet_plugins.audio.backends.selection import has_audio_stream

    if path.name.startswith("._"):
        return False
    suffix = path.suffix.lower()
    if suffix in _AUDIO_ONLY_SUFFIXES:
        return True
    has_audio = has_audio_stream(path)
    return suffix in _VIDEO_SUFFIXES if has_audio is None else has_audio


def read_audio(
    path: Path,
    sample_rate: int,
    max_seconds: float = MAX_SECONDS_IN_MEMORY,
    span: Span | None = None,
    track: int | None = None,
) -> np.ndarray:
    """Decode an audio or video file to a mono float32 waveform `(samples,)`.

    Sample 0 is the start of the container. A late start and gaps in the timestamps become silence.

    Args:
        path: The file to decode.
        sample_rate: The output sample rate in Hz.
        max_seconds: The maximum duration to accept.
        span: The start and end in seconds, or None for the entire file. The end may be infinite.
        track: The number of the audio track, from 1. None selects the file's default track, and
            logs a warning if there are others.

    Raises:
        CfsrError: If the file is missing, truncated, corrupt or too long, or `span` or `track`
            is invalid.
    """
    return np.concatenate(list(stream_audio(path, sample_rate, max_seconds, span, track)))


def stream_audio(
    path: Path,
    sample_rate: int,
    max_seconds: float = MAX_CAPTIONING_SECONDS,
    span: Span | None = None,
    track: int | None = None,
    skip_silent_channels: bool = False,
) -> Iterator[np.ndarray]:
    """Yield the result of `read_audio` in blocks `(samples,)`, using constant memory.

    With `skip_silent_channels`, silent channels do not lower the level of the downmix.

    Raises:
        CfsrError: As `read_audio` does, but only when decoding reaches the invalid data.
    """
    with _open_decoder(path, track) as decoder:
        if track is None:
            _warn_of_unused_tracks(f"{path}", decoder)
        blocks = _decode_span(path, decoder, max_seconds, span, skip_silent_channels)
        yield from resample_blocks(blocks, decoder.sample_rate, sample_rate)


def inspect_audio(
    path: Path, max_seconds: float, span: Span | None = None, follow_timestamps: bool = True
) -> AudioInfo:
    """Decode and validate a file or a span of it, and return its hash, duration and silence flag.

    If `follow_timestamps` is false, no silence is inserted, which gives the hash of release 0.2.0.

    Raises:
        CfsrError: As `read_audio` does.
    """
    with _open_decoder(path, follow_timestamps=follow_timestamps) as decoder:
        return _inspect_blocks(_decode_span(path, decoder, max_seconds, span), decoder.sample_rate)


def inspect_and_read_audio(
    path: Path, sample_rate: int, max_seconds: float, span: Span | None = None
) -> tuple[AudioInfo, np.ndarray]:
    """Return the results of `inspect_audio` and `read_audio`, decoding the file once.

    Raises:
        CfsrError: As `read_audio` does.
    """
    with _open_decoder(path) as decoder:
        _warn_of_unused_tracks(f"{path}", decoder)
        blocks = list(_decode_span(path, decoder, max_seconds, span))
    waveform = np.concatenate(list(resample_blocks(blocks, decoder.sample_rate, sample_rate)))
    return _inspect_blocks(blocks, decoder.sample_rate), waveform


def read_header_duration(path: Path, track: int | None = None) -> float | None:
    """Return the duration in seconds from the file's header, or None if it has no reliable one.

    Raises:
        CfsrError: If the file cannot be opened as audio.
    """
    with _open_decoder(path, track) as decoder:
        return decoder.duration_seconds


def convert_samples(samples: np.ndarray, source_rate: float, target_rate: int) -> np.ndarray:
    """Convert an audio array to a mono float32 waveform `(samples,)`, as `read_audio` does a file.

    Args:
        samples: Floats or signed integers of shape `(samples,)`, `(samples, channels)`, or
            `(channels, samples)` with at most two channels.
        source_rate: The sample rate of `samples` in Hz.
        target_rate: The output sample rate in Hz.

    Raises:
        CfsrError: If the sample rate is invalid, or the array is empty, too long, not finite, or
            ambiguous in layout or scale.
    """
    return np.concatenate(list(stream_samples(samples, source_rate, target_rate)))


def stream_samples(
    samples: np.ndarray, source_rate: float, target_rate: int, skip_silent_channels: bool = False
) -> Iterator[np.ndarray]:
    """Return the result of `convert_samples` in blocks `(samples,)`. See `stream_audio`."""
    name = f"audio array of shape {samples.shape}"
    sample_rate = validate_sample_rate(name, source_rate)
    blocks = split_into_blocks(name, samples, sample_rate)
    if skip_silent_channels:
        blocks = map(drop_silent_channels, blocks)
    mono_blocks = (downmix_to_mono(name, block) for block in blocks)
    return resample_blocks(mono_blocks, sample_rate, target_rate)


def _inspect_blocks(blocks: Iterable[np.ndarray], sample_rate: int) -> AudioInfo:
    """Return the hash, the duration and the silence flag of mono `blocks`."""
    hasher = hashlib.sha256(str(sample_rate).encode())
    sample_count = 0
    are_all_blocks_silent = True
    for block in blocks:
        hasher.update(block.data)
        sample_count += len(block)
        are_all_blocks_silent = are_all_blocks_silent and is_silent(block)
    return AudioInfo(
        content=hasher.hexdigest()[:_CONTENT_HASH_LENGTH],
        seconds=sample_count / sample_rate,
        is_silent=are_all_blocks_silent,
    )


def _open_decoder(
    path: Path, track: int | None = None, follow_timestamps: bool = True
) -> AbstractContextManager["AudioDecoder"]:
    """Import the backends and open `path`."""
    from espnet_plugins.audio.backends.selection import open_decoder

    return open_decoder(path, track, follow_timestamps)


def _warn_of_unused_tracks(name: str, decoder: "AudioDecoder") -> None:
    """Log a warning if the file has several audio tracks."""
    if decoder.track_count > 1:
        _warn_once(
            f"{name}: has {decoder.track_count} audio tracks, and only track "
            f"{decoder.track_number} was used; to caption another, pass --track N to "
            "`cfsr caption`, or Excerpt(path, track=N) in Python"
        )


@cache
def _warn_once(message: str) -> None:
    """Log `message` once per process, although a file is opened once for each of its spans."""
    logger.warning("%s", message)


def _decode_span(
    path: Path,
    decoder: "AudioDecoder",
    max_seconds: float,
    span: Span | None,
    skip_silent_channels: bool = False,
) -> Iterator[np.ndarray]:
    """Yield the validated mono blocks of `span`, at the file's initial sample rate."""
    start, end = span or (0, math.inf)
    name = f"{path} from {start:g} to {end:g} s" if span else path
    if not 0 <= start < end:
        raise CfsrError(f"{name}: a span must satisfy 0 <= start < end")
    sample_rate = validate_sample_rate(path, decoder.sample_rate)
    expected_end = end if end < math.inf else decoder.duration_seconds or 0
    validate_duration(name, expected_end - start, max_seconds)

    start_sample = round(start * sample_rate)
    end_sample = np.round(end * sample_rate)  # Unlike `round`, this accepts infinity.
    position = decoder.seek_before(start_sample) if start_sample else 0
    decoded_blocks: _DecodedBlocks = decoder.read_blocks(end_sample - position)
    if not span:
        decoded_blocks = _validate_bit_depth(path, decoded_blocks)
    if skip_silent_channels:
        decoded_blocks = ((rate, drop_silent_channels(block)) for rate, block in decoded_blocks)
    for block in _downmix_blocks(path, decoded_blocks, sample_rate):
        slice_start = max(0, start_sample - position)
        slice_end = int(min(len(block), end_sample - position))
        samples_in_span = block[slice_start:slice_end]
        if len(samples_in_span):
            yield samples_in_span
        position += len(block)
        if position >= end_sample:
            break
        if position - start_sample > max_seconds * sample_rate:
            raise CfsrError(
                f"{name}: the duration is over the limit of {max_seconds} s; "
                "split it into shorter recordings"
            )

    decoded_end = position / sample_rate
    starts_past_end = position <= start_sample
    ends_past_end = decoded_end + _SPAN_END_TOLERANCE_SECONDS < end < math.inf
    if span and (starts_past_end or ends_past_end):
        raise CfsrError(f"{name}: the span is past the end of the file, at {decoded_end:.2f} s")
    if min(position, end_sample) <= start_sample:
        raise CfsrError(f"{name}: contains no samples")


def _validate_bit_depth(path: Path, blocks: _DecodedBlocks) -> _DecodedBlocks:
    """Yield `blocks` unchanged, then raise if they were all 16-bit values stored as int32.

    This needs the entire file, since a low-level passage of 32-bit audio has the same values.
    """
    bit_depths: set[int | None] = set()
    for sample_rate, block in blocks:
        if None not in bit_depths and block.any():
            bit_depths.add(detect_low_bit_depth(block) if block.dtype == np.int32 else None)
        yield sample_rate, block
    if bit_depths == {16}:
        raise CfsrError(f"{path}: contains 16-bit values as 32-bit samples; save it as 16-bit PCM")


def _downmix_blocks(path: Path, blocks: _DecodedBlocks, target_rate: int) -> Iterator[np.ndarray]:
    """Yield mono blocks at `target_rate`. The sample rate can change in a concatenated file."""
    for source_rate, group in groupby(blocks, itemgetter(0)):
        mono_blocks = (downmix_to_mono(path, block) for _, block in group)
        yield from resample_blocks(mono_blocks, source_rate, target_rate)
