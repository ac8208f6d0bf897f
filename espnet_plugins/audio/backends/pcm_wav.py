"""A decoder for well-formed 16-bit WAV files, the format of most corpora.

FFmpeg gives the same samples, but its probing and its per-packet calls hold the GIL for
milliseconds per file, which keeps stages 1 and 2 from scaling with `--nj`.
"""

import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from espnet_plugins.audio.backends.containers import ByteRange
from espnet_plugins.audio.waveform import BLOCK_SAMPLES, TRUNCATED_MESSAGE
from espnet_plugins.errors import CfsrError

# "RIFF", its size, "WAVEfmt ", its size, the format tag, the channel count, the sample rate,
# the bytes per second, the bytes per frame and the bit depth
_HEADER = struct.Struct("<4sI8sIHHIIHH")
_FORMAT_CHUNK_BODY_OFFSET = 20
_CHUNK_HEADER = struct.Struct("<4sI")
_MAX_CHUNK_COUNT = 16
_PCM_FORMAT_TAG = 1
_SAMPLE_DTYPE = np.dtype("<i2")
# S/PDIF disguises compressed audio as 16-bit stereo. FFmpeg detects it by this word.
_SPDIF_SYNC_WORD = b"\x72\xf8\x1f\x4e"
_SPDIF_PROBE_BYTES = 2**16


class PcmWavDecoder:
    """An `AudioDecoder` that reads the data chunk directly. Create it with `open_if_supported`."""

    track_count = 1
    track_number = 1

    def __init__(
        self, path: Path, file: BinaryIO, sample_rate: int, channel_count: int, data_bytes: int
    ) -> None:
        self._path = path
        self._file = file
        self._channel_count = channel_count
        self._frame_bytes = channel_count * _SAMPLE_DTYPE.itemsize
        self._available_samples = data_bytes // self._frame_bytes
        self.sample_rate = sample_rate
        self.duration_seconds: float | None = self._available_samples / sample_rate

    @classmethod
    def open_if_supported(cls, path: Path, exit_stack: ExitStack) -> Self | None:
        """Return a decoder if `path` is 16-bit mono or stereo WAV whose sizes are all correct."""
        file_size = path.stat().st_size
        if file_size < _HEADER.size or ByteRange(path, 0, file_size).read_riff_size() != file_size:
            return None
        file = exit_stack.enter_context(path.open("rb"))
        riff_id, _, wave_id, format_bytes, tag, channel_count, sample_rate, _, frame_bytes, bits = (
            _HEADER.unpack(file.read(_HEADER.size))
        )
        if (
            (riff_id, wave_id, tag, bits) != (b"RIFF", b"WAVEfmt ", _PCM_FORMAT_TAG, 16)
            or (channel_count, frame_bytes) not in ((1, 2), (2, 4))
            or not sample_rate
        ):
            return None
        data_offset, data_bytes = _find_data_chunk(file, _FORMAT_CHUNK_BODY_OFFSET + format_bytes)
        if not data_bytes or data_bytes % frame_bytes or data_offset + data_bytes > file_size:
            return None
        if _SPDIF_SYNC_WORD in file.read(_SPDIF_PROBE_BYTES):
            return None
        file.seek(data_offset)
        return cls(path, file, sample_rate, channel_count, data_bytes)

    def seek_before(self, sample_index: int) -> int:
        """Seek to `sample_index`, or to the end if that is earlier, and return the position."""
        position = min(sample_index, self._available_samples)
        self._file.seek(self._file.tell() + position * self._frame_bytes)
        self._available_samples -= position
        return position

    def read_blocks(self, min_sample_count: float) -> Iterator[tuple[int, np.ndarray]]:
        """Yield `(sample_rate, block)` pairs, as `AudioDecoder.read_blocks` describes."""
        sample_count = int(min(min_sample_count, self._available_samples))
        block_length = BLOCK_SAMPLES // self._channel_count
        for start in range(0, sample_count, block_length):
            byte_count = min(block_length, sample_count - start) * self._frame_bytes
            data = self._file.read(byte_count)
            if len(data) < byte_count:
                raise CfsrError(f"{self._path}: {TRUNCATED_MESSAGE}")
            samples = np.frombuffer(data, _SAMPLE_DTYPE)
            yield self.sample_rate, samples.reshape(-1, self._channel_count)


def _find_data_chunk(file: BinaryIO, offset: int) -> tuple[int, int]:
    """Seek to the body of the first data chunk after `offset`, and return its offset and size.

    The size is 0 if there is no such chunk.
    """
    for _ in range(_MAX_CHUNK_COUNT):
        file.seek(offset + offset % 2)  # Chunks start at even offsets.
        header = file.read(_CHUNK_HEADER.size)
        if len(header) < _CHUNK_HEADER.size:
            break
        chunk_id, size = _CHUNK_HEADER.unpack(header)
        if chunk_id == b"data":
            return file.tell(), size
        offset = file.tell() + size
    return 0, 0
