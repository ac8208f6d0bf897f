"""Opening of media containers, and the checks on their raw bytes that FFmpeg does not expose."""

import io
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO, Literal

import av
from av.container import InputContainer

_IO_BUFFER_BYTES = 2**16

_RIFF_HEADER_BYTES = 8  # the chunk id and the size field, which does not count these bytes
# A program that writes to a pipe cannot know the size, and puts at least this value in the header.
_RIFF_PLACEHOLDER_MIN_BYTES = 0x7FFF0000
_WAV_SIGNATURE = re.compile(rb"RIFF....WAVE", re.DOTALL)
_WAV_SIGNATURE_BYTES = 12
# Data after the end of a WAV file that is not audio: a metadata tag, a RIFF chunk or zero padding.
_WAV_TRAILER = re.compile(rb"\0?(ID3|TAG|APET|[A-Za-z_][\w ]{3}...\0)|\0*\Z", re.DOTALL)
_WAV_TRAILER_PROBE_BYTES = 2**20
# By default, reading small packets and probing PCM for an embedded codec take longer than decoding.
_WAV_DEMUXER_OPTIONS = {"max_size": "65536", "max_probe_packets": "0", "probesize": "32"}

_CAF_HEADER_PROBE_BYTES = 2**13
_CAF_UNKNOWN_SIZE_CHUNK = b"data" + b"\xff" * 8  # a data chunk of size -1

# An Ogg page starts with "OggS", the version 0 and a byte of flags. The last byte of its header
# is the number of segments, and a table of their sizes follows.
_OGG_PAGE_START = b"OggS\0"
_OGG_ORDINARY_PAGE_START = _OGG_PAGE_START + b"\0"
_OGG_FIRST_PAGE_START = _OGG_PAGE_START + b"\2"
_OGG_PAGE_HEADER_BYTES = 27
_OGG_TAIL_PROBE_BYTES = 2**17  # twice the maximum size of a page


@dataclass(frozen=True)
class ByteRange:
    """The bytes `[start, end)` of a file that form one container.

    A file has several such ranges if it is a concatenation of Ogg or WAV files.
    """

    path: Path
    start: int
    end: int

    @property
    def size(self) -> int:
        """The number of bytes in the range."""
        return self.end - self.start

    @contextmanager
    def open_container(self, seekable: bool = True) -> Iterator[InputContainer]:
        """Open the range with FFmpeg, as a non-seekable stream if `seekable` is false.

        All protocols are disabled, so FFmpeg cannot follow a playlist to another file or a URL.
        """
        options = {"protocol_whitelist": "none"}
        if self._read(offset=_RIFF_HEADER_BYTES, size=4) == b"WAVE":
            options |= _WAV_DEMUXER_OPTIONS
            options["ignore_length"] = "1" if self._has_audio_past_riff_size() else "0"
        with self.path.open("rb") as file:
            reader = _ByteRangeReader(file, self)
            source = reader if seekable else SimpleNamespace(read=reader.read)
            with av.open(
                source, "r", container_options=options, buffer_size=_IO_BUFFER_BYTES
            ) as container:
                yield container

    def read_riff_size(self) -> int | None:
        """Return the total size in a WAV or AVI header, or None if there is no valid one."""
        header = self._read(offset=0, size=_RIFF_HEADER_BYTES)
        chunk_id = header[:4]
        if chunk_id not in (b"RIFF", b"RIFX"):
            return None
        byte_order: Literal["big", "little"] = "big" if chunk_id == b"RIFX" else "little"
        riff_size = _RIFF_HEADER_BYTES + int.from_bytes(header[4:], byte_order)
        return riff_size if riff_size < _RIFF_PLACEHOLDER_MIN_BYTES else None

    def is_truncated_riff(self) -> bool:
        """Return whether a WAV or AVI container is shorter than its header declares.

        FFmpeg hides this by reducing the reported duration to that of the remaining data.
        """
        missing_bytes = (self.read_riff_size() or 0) - self.size
        return missing_bytes > _get_size_tolerance(self.size)

    def is_caf_of_unknown_size(self) -> bool:
        """Return whether this is a CAF container whose audio data may validly end at any byte."""
        header = self._read(offset=0, size=_CAF_HEADER_PROBE_BYTES)
        return header.startswith(b"caff") and _CAF_UNKNOWN_SIZE_CHUNK in header

    def ends_inside_ogg_page(self) -> bool:
        """Return whether the last Ogg page is incomplete. FFmpeg drops it without an error."""
        tail_offset = max(0, self.size - _OGG_TAIL_PROBE_BYTES)
        tail = self._read(offset=tail_offset, size=_OGG_TAIL_PROBE_BYTES)
        page = tail[tail.rfind(_OGG_PAGE_START) :]
        if len(page) < _OGG_PAGE_HEADER_BYTES:
            return True
        segment_count = page[_OGG_PAGE_HEADER_BYTES - 1]
        body_offset = _OGG_PAGE_HEADER_BYTES + segment_count
        segment_sizes = page[_OGG_PAGE_HEADER_BYTES:body_offset]
        return len(page) < body_offset + sum(segment_sizes)

    def _has_audio_past_riff_size(self) -> bool:
        """Return whether audio follows the declared end, as after a recorder's power failure."""
        riff_size = self.read_riff_size()
        if riff_size is None or self.size - riff_size <= _get_size_tolerance(riff_size):
            return False
        return not _WAV_TRAILER.match(self._read(offset=riff_size, size=_WAV_TRAILER_PROBE_BYTES))

    def _read(self, offset: int, size: int) -> bytes:
        """Read at most `size` bytes at `offset` from the start of the range."""
        with self.path.open("rb") as file:
            reader = _ByteRangeReader(file, self)
            reader.seek(offset)
            return reader.read(size)


def find_container_ranges(path: Path) -> list[ByteRange]:
    """Return the byte range of each container in a file that may be a concatenation.

    FFmpeg alone stops at the end of the first WAV container, and at a link of a chained Ogg file
    that changes the sample rate or the channel layout.
    """
    file_size = path.stat().st_size
    with path.open("rb") as file:
        offsets = _find_ogg_link_offsets(file) if file.read(4) == b"OggS" else [0]
        while riff_size := ByteRange(path, offsets[-1], file_size).read_riff_size():
            next_offset = offsets[-1] + riff_size
            file.seek(next_offset)
            if not _WAV_SIGNATURE.match(file.read(_WAV_SIGNATURE_BYTES)):
                break
            offsets.append(next_offset)
    return [ByteRange(path, start, end) for start, end in pairwise([*offsets, file_size])]


def _find_ogg_link_offsets(file: BinaryIO) -> list[int]:
    """Return 0 and the offset of each beginning-of-stream page that follows an ordinary page."""
    offsets = [0]
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while (ordinary_page_offset := data.find(_OGG_ORDINARY_PAGE_START, offsets[-1])) > 0:
            link_offset = data.find(_OGG_FIRST_PAGE_START, ordinary_page_offset)
            if link_offset < 0:
                break
            offsets.append(link_offset)
    return offsets


def _get_size_tolerance(size: int) -> int:
    """Return the error in bytes allowed in a RIFF size. Some writers count the header twice."""
    return min(4096, max(128, size // 128))


class _ByteRangeReader:
    """A file-like object that presents a `ByteRange` as an entire file."""

    def __init__(self, file: BinaryIO, byte_range: ByteRange) -> None:
        self._file = file
        self._range = byte_range
        # FFmpeg identifies headerless formats by the extension. `ascii` escapes undecodable bytes.
        self.name = "audio" + ascii(byte_range.path.suffix)[1:-1]
        self.seek(0)

    def read(self, size: int) -> bytes:
        """Read at most `size` bytes, stopping at the end of the range."""
        remaining_bytes = self._range.end - self._file.tell()
        return self._file.read(max(0, min(size, remaining_bytes)))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Seek within the range, and return the new position or -1 on failure."""
        origins = {
            io.SEEK_SET: self._range.start,
            io.SEEK_CUR: self._file.tell(),
            io.SEEK_END: self._range.end,
        }
        try:
            return self._file.seek(origins[whence] + offset) - self._range.start
        except (OSError, OverflowError):  # A corrupt header can contain any offset.
            return -1

    def tell(self) -> int:
        """Return the position relative to the start of the range."""
        return self._file.tell() - self._range.start
