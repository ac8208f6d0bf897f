"""The directories that the clips of an index are relative to, and their location after a move."""

import os
import sqlite3
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

_SAMPLE_FILE_COUNT = 32


class RootKind(StrEnum):
    """What a root contains. The values are stored."""

    TREE = "tree"  # every file below it
    FILES = "files"  # files directly in it, which were given one by one
    KALDI = "kaldi"  # the utterances of a data directory


@dataclass(frozen=True)
class Root:
    """A row of `roots`, with the resolved path at which the directory is now."""

    id: int
    kind: RootKind
    path: Path


def locate_root(connection: sqlite3.Connection, root_id: int, index_directory: Path) -> Root:
    """Return a root at its stored path, or beside the index if they were moved or copied together.

    If its files are at neither location, as on an unmounted drive, it has its stored path.
    """
    query = "SELECT kind, path, relative_path FROM roots WHERE id = ?"
    kind, stored_path, relative_path = connection.execute(query, [root_id]).fetchone()
    path = decode_path(stored_path)
    moved_path = Path(os.path.normpath(index_directory / decode_path(relative_path)))
    if moved_path != path:
        moved_fraction = measure_presence(connection, root_id, moved_path)
        if moved_fraction > 0.5 and moved_fraction >= measure_presence(connection, root_id, path):
            path = moved_path
    # A parent directory may have been replaced by a link to its new location.
    return Root(root_id, RootKind(kind), path.resolve())


def measure_presence(connection: sqlite3.Connection, root_id: int, directory: Path) -> float:
    """Return the fraction of a sample of a root's files that are in `directory` with their size."""
    rows = connection.execute(
        "SELECT audio_path, size_bytes FROM clips WHERE root_id = ? ORDER BY content_hash LIMIT ?",
        [root_id, _SAMPLE_FILE_COUNT],
    ).fetchall()
    present_count = sum(
        has_size(join_audio_path(directory, audio_path), size_bytes)
        for audio_path, size_bytes in rows
    )
    return present_count / max(len(rows), 1)


def has_size(path: Path, size_bytes: int) -> bool:
    """Return whether `path` exists and has `size_bytes`."""
    try:
        return path.stat().st_size == size_bytes
    except OSError:
        return False


def join_audio_path(root_path: Path, audio_path: bytes) -> Path:
    """Return the path of a clip's file. That of a Kaldi utterance can start with `..`."""
    return Path(os.path.normpath(root_path / decode_path(audio_path)))


def decode_path(value: bytes) -> Path:
    """Convert a stored path to a `Path`."""
    return Path(os.fsdecode(value))


def find_mount_point(directory: Path) -> Path:
    """Return the mount point of the file system that has `directory`."""
    resolved_path = directory.resolve()
    return next(path for path in (resolved_path, *resolved_path.parents) if path.is_mount())


def is_deleted(path: Path, mount_point: bytes | None) -> bool:
    """Return whether a file is gone, as opposed to present, unreadable or on an absent drive."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        nearest_parent = next(filter(os.path.lexists, path.parents))
        is_behind_broken_link = not nearest_parent.exists()
        is_mounted = mount_point is None or os.path.ismount(mount_point)
        return is_mounted and not is_behind_broken_link
    except OSError:
        return False
    return False
