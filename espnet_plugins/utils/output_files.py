"""Write results to paths that the user chose, where other files may already exist."""

import os
import shutil
import tempfile
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.filesystem import atomic_path


def write_output_file(path: Path, text: str, overwrite: bool) -> None:
    """Write `text` to `path` atomically, as UTF-8.

    A symbolic link is followed, and a replaced file keeps its permissions. A pipe or a device, such
    as `/dev/stdout`, is written directly. A file that already has this content is not modified.

    Raises:
        CfsrError: If `path` has other content, and it is read-only or `overwrite` is false.
    """
    content = text.encode()
    if is_special_file(path):
        path.write_bytes(content)
        return
    if path.is_file():
        size_bytes = path.stat().st_size
        if size_bytes == len(content) and path.read_bytes() == content:
            return
        if size_bytes and not overwrite:
            raise CfsrError(
                f"{path}: exists with other content, and was kept; "
                "choose another path, or pass --overwrite (overwrite=True in Python)"
            )
    require_writable_file(path)
    with atomic_path(path.resolve()) as temporary_path, temporary_path.open("wb") as file:
        if path.exists():
            shutil.copymode(path, temporary_path)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # Otherwise a power failure can leave the renamed file empty.


def is_special_file(path: Path) -> bool:
    """Return whether `path` is a pipe or a character device."""
    return path.is_fifo() or path.is_char_device()


def require_writable_file(path: Path) -> None:
    """Raise `CfsrError` unless a file can be created or replaced at `path`."""
    if path.is_dir():
        raise CfsrError(f"{path}: is a directory; expected the name of a file")
    if path.exists() and not os.access(path, os.W_OK):
        raise CfsrError(f"{path}: is read-only; choose another path")
    require_writable_directory(path.resolve().parent)


def require_writable_directory(directory: Path) -> None:
    """Raise `CfsrError` unless files can be created in `directory`, which need not exist yet."""
    absolute_path = directory.absolute()
    existing_path = next(path for path in (absolute_path, *absolute_path.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing_path).close()
    except OSError as error:
        raise CfsrError(
            f"{existing_path}: cannot create a file in it ({error.strerror}); choose another path"
        ) from error
