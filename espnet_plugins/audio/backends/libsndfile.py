"""The libsndfile decoder, for legacy formats that FFmpeg does not support or decodes incorrectly.

Examples are MATLAB files, HTK files and G.721 ADPCM.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile

from espnet_plugins.audio.waveform import BLOCK_SAMPLES, TRUNCATED_MESSAGE
from espnet_plugins.errors import CfsrError

# FFmpeg rejects a file in these formats only if it is corrupt. libsndfile would read part of it.
_FFMPEG_ONLY_FORMATS = ("FLAC", "MP3", "OGG")
_SEEKABLE_SUBTYPE_PREFIXES = ("PCM", "FLOAT", "DOUBLE", "ALAC")


class _SequentialSoundFile(soundfile.SoundFile):
    """A `SoundFile` that does not seek after each read, which corrupts some codecs' output."""

    def seekable(self) -> bool:
        return False


def _open_file(path: Path) -> _SequentialSoundFile:
    """Open `path`. For arbitrary names, soundfile needs text on Windows and bytes elsewhere."""
    return _SequentialSoundFile(str(path) if sys.platform == "win32" else os.fsencode(path))


def is_readable_by_libsndfile(path: Path) -> bool:
    """Return whether `LibsndfileDecoder` can be used for `path`."""
    if path.suffix.lower() == ".mp3":  # libsndfile prints warnings about a corrupt MP3 to stderr.
        return False
    try:
        with _open_file(path) as file:
            return file.frames > 0 and file.format not in _FFMPEG_ONLY_FORMATS
    except (soundfile.LibsndfileError, TypeError):  # TypeError: a .raw file needs a sample rate.
        return False


class LibsndfileDecoder:
    """An `AudioDecoder` that uses libsndfile.

    Args:
        path: The file to decode.
        exit_stack: The stack that closes the file.
    """

    track_count = 1
    track_number = 1

    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        self._path = path
        self._file = exit_stack.enter_context(_open_file(path))
        self._available_samples = self._file.frames
        self.sample_rate = self._file.samplerate
        self.duration_seconds: float | None = self._file.frames / self.sample_rate

    def seek_before(self, sample_index: int) -> int:
        """Seek to `sample_index` if the codec is seekable, and return the new position."""
        if not self._file.subtype.startswith(_SEEKABLE_SUBTYPE_PREFIXES):
            return 0
        position = self._file.seek(min(sample_index, self._available_samples))
        self._available_samples -= position
        return position

    def read_blocks(self, min_sample_count: float) -> Iterator[tuple[int, np.ndarray]]:
        """Yield `(sample_rate, block)` pairs, as `AudioDecoder.read_blocks` describes."""
        remaining_samples = int(min(min_sample_count, self._available_samples))
        block_length = BLOCK_SAMPLES // self._file.channels
        while remaining_samples:
            block = self._file.read(min(block_length, remaining_samples), "float32", always_2d=True)
            if len(block) == 0:
                raise CfsrError(f"{self._path}: {TRUNCATED_MESSAGE}")
            remaining_samples -= len(block)
            yield self.sample_rate, block
