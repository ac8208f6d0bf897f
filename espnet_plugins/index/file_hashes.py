"""Content hashes of files, cached in an index so that an unchanged file is read only once."""

import sqlite3
import time
from collections.abc import Collection
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.errors import CfsrError
from espnet_plugins.index.database import IndexDatabase
from espnet_plugins.index.roots import has_size
from espnet_plugins.utils.filesystem import get_file_state
from espnet_plugins.utils.hashing import hash_file, hash_json

# FAT's resolution. A second write within this time of the first may not change the file's state.
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9
_MAX_VERIFIED_BYTES = 16 * 2**20
_BATCH_FILE_COUNT = 200  # a kill loses at most this many hashes


class HashedFile(NamedTuple):
    """The SHA-256 of a file, and the result of `get_file_state` before it was read."""

    content_hash: str
    state: list[int]

    @property
    def size_bytes(self) -> int:
        """The size of the file."""
        return self.state[0]


def hash_files(
    database: IndexDatabase, paths: Collection[Path]
) -> dict[Path, HashedFile | CfsrError]:
    """Return the hash of each of `paths`, or the error of reading it, and cache new hashes."""
    from espnet_plugins.utils.progress import track_progress  # A search does not need tqdm.

    outcomes: dict[Path, HashedFile | CfsrError] = {}
    for batch in batched(track_progress(paths, "Checking files"), _BATCH_FILE_COUNT):
        with database.read() as connection:
            cached_files = {path: _find_cached_hash(connection, path) for path in batch}
        new_rows = []
        for path, cached_file in cached_files.items():
            if cached_file:
                outcomes[path] = cached_file
                continue
            try:
                outcomes[path], rows = _compute_hash(path)
                new_rows += rows
            except FileNotFoundError:
                outcomes[path] = CfsrError(f"{path}: no such file")
            except OSError as error:
                outcomes[path] = CfsrError(f"{path}: cannot be read ({error.strerror})")
        if new_rows:
            with database.write() as connection:
                connection.executemany("REPLACE INTO file_hashes VALUES (?, ?)", new_rows)
    return outcomes


def has_content(
    connection: sqlite3.Connection, path: Path, size_bytes: int, content_hash: str
) -> bool:
    """Return whether `path` still has its indexed content, without writing to the index.

    A large file whose hash is not cached, as after a copy, is compared only by its size.
    """
    if cached_file := _find_cached_hash(connection, path):
        return cached_file.content_hash == content_hash
    try:
        return has_size(path, size_bytes) and (
            size_bytes > _MAX_VERIFIED_BYTES or hash_file(path) == content_hash
        )
    except OSError:
        return False


def _find_cached_hash(connection: sqlite3.Connection, path: Path) -> HashedFile | None:
    """Return the cached hash of `path`, or None if the file is new, modified or missing."""
    try:
        state = get_file_state(path)
        file_keys = _build_file_keys(path, state)
    except OSError:
        return None
    query = "SELECT content_hash FROM file_hashes WHERE file_key IN (?, ?)"
    row = connection.execute(query, file_keys).fetchone()
    return HashedFile(row[0], state) if row else None


def _compute_hash(path: Path) -> tuple[HashedFile, list[tuple[str, str]]]:
    """Read `path`, and return its hash and the rows of `file_hashes` that cache it."""
    state = get_file_state(path)
    if not path.is_file():  # A device such as /dev/zero has no end.
        raise OSError(None, "not a regular file")
    _, _, ctime_ns = state
    is_cacheable = abs(time.time_ns() - ctime_ns) > _TIMESTAMP_RESOLUTION_NS
    file_keys = _build_file_keys(path, state) if is_cacheable else ()
    content_hash = hash_file(path)
    return HashedFile(content_hash, state), [(key, content_hash) for key in file_keys]


def _build_file_keys(path: Path, state: list[int]) -> tuple[str, str]:
    """Return a key that survives moving a parent directory, and one that survives remounting.

    FAT and some network file systems renumber their inodes on each mount.
    """
    return hash_json([state, path.stat().st_ino, path.name]), hash_json([state, path.absolute()])
