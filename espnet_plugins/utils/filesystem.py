"""Atomic file writes, JSON files, disk space checks and the cache directory."""

import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from espnet_plugins.errors import CfsrError

_BYTES_PER_GB = 1e9
_MAX_NAME_BYTES = 240  # so that a temporary name is within the usual limit of 255
_TEMPORARY_NAME = re.compile(r"\..+\.\d+\.part")


@contextmanager
def atomic_path(path: Path, stale_names: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` when the block succeeds.

    The block creates a file or a directory at the temporary path. If the block raises, the
    temporary path is removed and `path` is unchanged. Missing parent directories are created.

    An existing directory may contain users' files, so it is updated file by file. Of the files that
    the block did not write, only those whose relative path is in `stale_names` are deleted.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    encoded_name = os.fsencode(path.name)
    name = path.name if len(encoded_name) <= _MAX_NAME_BYTES else f"{zlib.crc32(encoded_name):x}"
    temporary_path = path.with_name(f".{name}.{os.getpid()}.part")
    remove_path(temporary_path)
    try:
        yield temporary_path
        if temporary_path.is_dir() and path.is_dir():
            _update_directory(temporary_path, path, stale_names)
        else:
            temporary_path.replace(path)
    except OSError as error:
        # The error of a failed write, such as ENOSPC, has no file name.
        error.filename = error.filename or str(path)
        raise
    finally:
        remove_path(temporary_path)


def remove_path(path: Path) -> None:
    """Remove a file, a symbolic link or a directory tree, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_empty_directories(directories: Iterable[Path]) -> None:
    """Remove each of `directories` that is empty, or contains only others that are removed."""
    for directory in sorted(set(directories), reverse=True):
        with suppress(OSError):
            directory.rmdir()


def remove_temporary_files(directory: Path) -> None:
    """Remove the `atomic_path` temporary files that killed processes left in `directory`.

    No other process may be writing to `directory`.
    """
    for temporary_path in directory.glob(".*.part"):
        if _TEMPORARY_NAME.fullmatch(temporary_path.name):
            remove_path(temporary_path)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8 and without newline translation."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically, as indented JSON."""
    text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
    # A path that is not UTF-8 has lone surrogates, which only a JSON escape can represent.
    write_text(path, text.encode("utf-8", "backslashreplace").decode())


def read_json(path: Path) -> Any:
    """Return the parsed content of a JSON file.

    Raises:
        CfsrError: If the file is not valid JSON.
    """
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise CfsrError(f"{path}: not valid JSON ({error})") from error


def get_file_state(path: Path) -> list[int]:
    """Return `[size, mtime_ns, ctime_ns]`, which changes whenever the file is modified.

    The ctime detects modifications by tools that restore the mtime.
    """
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def require_disk_space(directory: Path, required_bytes: float, purpose: str) -> None:
    """Check that the file system of `directory` has `required_bytes` free.

    Args:
        directory: The output directory, which need not exist yet.
        required_bytes: The estimated size of the output.
        purpose: The operation that needs the space, for the error message.

    Raises:
        CfsrError: If there is not enough free space.
    """
    absolute_path = directory.absolute()
    existing_path = next(path for path in (absolute_path, *absolute_path.parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_path).free
    if free_bytes < required_bytes:
        raise CfsrError(
            f"{directory}: {purpose} needs about {required_bytes / _BYTES_PER_GB:.1f} GB, "
            f"but {free_bytes / _BYTES_PER_GB:.1f} GB is free; free some space or use another disk"
        )


def get_cache_directory() -> Path:
    """Return `$CFSR_CACHE`, or else the user's cache directory. Its content is safe to delete."""
    # Imported here so that the downloader, which uses this module, does not depend on it.
    from platformdirs import user_cache_path

    return Path(os.environ.get("CFSR_CACHE") or user_cache_path("cfsr"))


def _update_directory(source: Path, target: Path, stale_names: Iterable[str]) -> None:
    """Move every file in `source` to `target`, then delete the other files that are stale."""
    stale_paths = {target / name for name in stale_names}
    for directory, _, file_names in source.walk():
        target_directory = target / directory.relative_to(source)
        target_directory.mkdir(exist_ok=True)
        for name in file_names:
            stale_paths.discard((directory / name).replace(target_directory / name))
    for path in stale_paths:
        path.unlink(missing_ok=True)
