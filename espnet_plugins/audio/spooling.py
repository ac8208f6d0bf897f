"""Copying of pipes, bytes and file objects to temporary files.

Decoding needs random access: an MP4 file's index can be at its end, and the checks for truncation
read the last bytes.
"""

import io
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.limits import MAX_STREAM_BYTES

STDIN_PATH = Path("-")
STDIN_NAME = "stdin"

_COPY_BUFFER_BYTES = 2**20
_BYTES_PER_GIB = 2**30
# On macOS these paths duplicate a descriptor, so all who open one share its file position.
_DESCRIPTOR_DIRECTORY = Path("/dev/fd")
_STDIN_DEVICE_PATH = Path("/dev/stdin")

type EncodedAudio = bytes | bytearray | memoryview | IO[bytes]


class SpooledPath(Path):
    """The path of a temporary copy, which is deleted when this object is garbage-collected.

    In an f-string, and therefore in error messages, it gives the name of the original.
    """

    source_name: str | None = None

    def __format__(self, format_spec: str) -> str:
        return format(self.source_name or str(self), format_spec)


def is_encoded_audio(value: object) -> bool:
    """Return whether `value` is the content of a file, or a file object."""
    return isinstance(value, bytes | bytearray | memoryview | io.IOBase) or (
        hasattr(value, "read") and hasattr(value, "close")
    )


def spool_if_pipe(path: Path) -> Path:
    """Return a temporary copy if `path` is `-` (standard input) or a pipe, and else `path`.

    Raises:
        CfsrError: As `spool_audio` does.
    """
    if path == STDIN_PATH:
        if sys.stdin is None or sys.stdin.isatty():
            raise CfsrError(f"{STDIN_NAME}: expected a pipe or a redirected file")
        return _spool_file(sys.stdin.buffer, STDIN_NAME)
    try:
        if path.is_fifo() or path == _STDIN_DEVICE_PATH or path.parent == _DESCRIPTOR_DIRECTORY:
            with path.open("rb") as file:
                return _spool_file(file, str(path))
    except OSError as error:
        raise CfsrError(f"{path}: cannot be read ({error.strerror})") from error
    return path


def spool_audio(audio: EncodedAudio) -> Path:
    """Return a temporary copy of bytes, or of a file object from its current position.

    Raises:
        CfsrError: If the input is empty, unreadable, text, or longer than `MAX_STREAM_BYTES`.
    """
    if isinstance(audio, bytes | bytearray | memoryview):
        return _spool_file(io.BytesIO(audio), "the bytes")
    name = getattr(audio, "name", None)
    return _spool_file(audio, name if isinstance(name, str) else "the file object")


def _spool_file(file: IO[bytes], name: str) -> Path:
    """Copy the remainder of `file`, and return a path that is shown as `name`."""
    if isinstance(file, io.TextIOBase):
        raise CfsrError(f'{name}: is open in text mode; open it in binary mode, with "rb"')
    # FFmpeg identifies headerless formats by the extension.
    suffix = Path(name).suffix if Path(name).suffix[1:].isalnum() else ""
    try:
        with tempfile.NamedTemporaryFile(prefix="cfsr-", suffix=suffix, delete=False) as copy:
            path = SpooledPath(copy.name)
            path.source_name = name
            weakref.finalize(path, _remove_copy, Path(copy.name))
            while copy.tell() <= MAX_STREAM_BYTES and (data := file.read(_COPY_BUFFER_BYTES)):
                copy.write(data)
            byte_count = copy.tell()
    except (OSError, ValueError) as error:  # ValueError: the file object is closed.
        raise CfsrError(f"{name}: cannot be copied to {tempfile.gettempdir()} ({error})") from error
    if byte_count > MAX_STREAM_BYTES:
        _remove_copy(path)
        raise CfsrError(
            f"{name}: is over the limit of {MAX_STREAM_BYTES / _BYTES_PER_GIB:.0f} GiB for a "
            "stream; save it as a file and pass the path"
        )
    if not byte_count:
        was_consumed = isinstance(file, io.IOBase) and file.seekable() and file.tell() > 0
        fix = " after its current position; call seek(0) first" if was_consumed else ""
        raise CfsrError(f"{name}: contains no data{fix}")
    return path


def _remove_copy(path: Path) -> None:
    with suppress(OSError):  # It is already removed or, on Windows, still open.
        path.unlink()
