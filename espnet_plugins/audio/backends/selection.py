"""Selection of a file's decoder: FFmpeg, except for plain WAV files and some legacy formats."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

import av
import numpy as np

from espnet_plugins.audio.backends.containers import ByteRange
from espnet_plugins.audio.backends.ffmpeg import FFmpegDecoder
from espnet_plugins.audio.backends.ffmpeg_stream import NoDecoderError
from espnet_plugins.audio.backends.libsndfile import LibsndfileDecoder, is_readable_by_libsndfile
from espnet_plugins.audio.backends.pcm_wav import PcmWavDecoder
from espnet_plugins.audio.waveform import TRUNCATED_MESSAGE, validate_track
from espnet_plugins.errors import CfsrError

_MAX_UNRELIABLE_PROBE_SCORE = 25  # FFmpeg's AVPROBE_SCORE_RETRY
# The first bytes of MP4, CAF, Ogg, WAV, AVI, FLAC, MP3 (with an ID3 tag) and Matroska files.
_CONTAINER_SIGNATURE = re.compile(
    rb"....(ftyp|moov|mdat)|caff|OggS|RIFF....(WAVE|AVI )|fLaC|ID3|\x1aE\xdf\xa3", re.DOTALL
)
_CONTAINER_SIGNATURE_BYTES = 12


class AudioDecoder(Protocol):
    """A sequential reader of one audio file.

    Attributes:
        sample_rate: The sample rate in Hz at the start of the file.
        duration_seconds: The duration from the header, or None if there is no reliable one.
        track_count: The number of audio tracks in the file.
        track_number: The number of the track that is decoded, from 1.
    """

    sample_rate: int
    duration_seconds: float | None
    track_count: int
    track_number: int

    def seek_before(self, sample_index: int) -> int:
        """Seek to `sample_index` or earlier, and return the index of the next sample."""

    def read_blocks(self, min_sample_count: float) -> Iterator[tuple[int, np.ndarray]]:
        """Yield pairs of a sample rate and a block `(samples, channels)`.

        Decoding stops at the end of the file, or once it has covered `min_sample_count` samples at
        `self.sample_rate`. Pass infinity to read to the end.

        Raises:
            CfsrError: If the file is truncated or corrupt.
        """


@contextmanager
def open_decoder(path: Path, track: int | None, follow_timestamps: bool) -> Iterator[AudioDecoder]:
    """Yield a decoder for `path`, and close it when the block exits.

    See `FFmpegDecoder` for `track` and `follow_timestamps`.

    Raises:
        CfsrError: If the file is missing or is not decodable audio, or on any I/O error.
    """
    try:
        with ExitStack() as exit_stack:
            decoder = _create_decoder(path, exit_stack, track, follow_timestamps)
            if track is not None:
                validate_track(path, track, decoder.track_count)
            yield decoder
    except OSError as error:
        raise CfsrError(f"{path}: cannot be read ({error.strerror})") from error


def has_audio_stream(path: Path) -> bool | None:
    """Return whether the file has an audio stream, or None if FFmpeg does not recognize it."""
    if not path.is_file():  # Opening a named pipe would block indefinitely.
        return None
    try:
        with ByteRange(path, 0, path.stat().st_size).open_container() as container:
            if container.probe_score <= _MAX_UNRELIABLE_PROBE_SCORE:
                return None
            return bool(container.streams.audio)
    except (av.FFmpegError, OSError):
        return None


def _create_decoder(
    path: Path, exit_stack: ExitStack, track: int | None, follow_timestamps: bool
) -> AudioDecoder:
    """Return the first of the WAV, FFmpeg and libsndfile decoders that supports the file."""
    if not path.is_file():
        raise CfsrError(f"{path}: no such file")
    if wav_decoder := PcmWavDecoder.open_if_supported(path, exit_stack):
        return wav_decoder
    try:
        return FFmpegDecoder(path, exit_stack, track, follow_timestamps)
    except (av.FFmpegError, NoDecoderError) as error:
        if is_readable_by_libsndfile(path):
            return LibsndfileDecoder(path, exit_stack)
        raise CfsrError(f"{path}: {_describe_open_error(path, error)}") from error


def _describe_open_error(path: Path, error: Exception) -> str:
    """Return the most specific reason why no decoder could open `path`."""
    if path.stat().st_size == 0:
        return "cannot be read as audio (the file is empty)"
    if isinstance(error, NoDecoderError) and str(error):
        return str(error)
    with path.open("rb") as file:
        if _CONTAINER_SIGNATURE.match(file.read(_CONTAINER_SIGNATURE_BYTES)):
            return f"{TRUNCATED_MESSAGE} or corrupt: its header or index cannot be read"
    return "cannot be read as audio (its format is unknown, or it is a playlist of other files)"
