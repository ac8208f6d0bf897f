"""Reading of a table's bytes and text, within the size limit."""

import gzip
import io
import zlib
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.limits import MAX_TABLE_BYTES

GZIP_SUFFIX = ".gz"

_HEAD_BYTES = 65_536


def get_format_suffix(path: Path) -> str:
    """Return the lower-case extension that precedes any `.gz`, such as `.jsonl`."""
    return Path(path.name.lower().removesuffix(GZIP_SUFFIX)).suffix


def read_head(path: Path) -> bytes:
    """Return the first 64 KiB of the content, or nothing if `path` is not a readable file."""
    try:
        if not path.is_file():
            return b""
        with _open_file(path) as file:
            return file.read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error):
        return b""


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, without any byte order mark.

    Raises:
        CfsrError: If the file cannot be read, exceeds `MAX_TABLE_BYTES` or is not UTF-8.
    """
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise CfsrError(
            f"{path}, line {line_number}: not UTF-8; "
            'save it as UTF-8 text (in a spreadsheet, "CSV UTF-8")'
        ) from error


def read_bytes(path: Path) -> bytes:
    """Return the content of a file, which is decompressed if its name ends in `.gz`.

    Raises:
        CfsrError: If the file cannot be read, or it or its content exceeds `MAX_TABLE_BYTES`.
    """
    try:
        if path.stat().st_size <= MAX_TABLE_BYTES:
            # A single call to `read` would allocate the entire limit.
            content = bytearray()
            with _open_file(path) as file:
                while len(content) <= MAX_TABLE_BYTES and (block := file.read(_HEAD_BYTES)):
                    content += block
            if len(content) <= MAX_TABLE_BYTES:
                return bytes(content)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CfsrError(f"{path}: cannot be read as a gzip file ({error})") from error
    except OSError as error:
        raise CfsrError(f"{path}: {error.strerror}") from error
    raise CfsrError(f"{path}: the file is larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB")


def _open_file(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == GZIP_SUFFIX else path.open("rb")
