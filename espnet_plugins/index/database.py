"""The SQLite file of an index: its schema, its format version and its transactions."""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

from espnet_plugins.errors import CfsrError

INDEX_FORMAT = 1

_APPLICATION_ID = int.from_bytes(b"CFSR")
_LOCK_TIMEOUT_SECONDS = 120
_PRIMARY_ERROR_CODE_MASK = 0xFF
# Paths are BLOBs, since a file name need not be valid UTF-8.
_SCHEMA = (
    """CREATE TABLE roots (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL,
        path BLOB NOT NULL,
        relative_path BLOB NOT NULL,  -- from the directory of the index
        argument BLOB NOT NULL  -- the path as the user gave it
    )""",
    """CREATE TABLE clips (
        root_id INTEGER NOT NULL REFERENCES roots,
        member BLOB NOT NULL,  -- the path below the root, or the utterance id
        name TEXT UNIQUE,
        audio_path BLOB NOT NULL,  -- relative to the root
        mount_point BLOB,
        size_bytes INTEGER NOT NULL,
        content_hash TEXT NOT NULL,
        start_seconds REAL NOT NULL,
        track INTEGER,
        clip_key TEXT NOT NULL,
        result_id INTEGER REFERENCES results,  -- the result that a search uses
        UNIQUE (root_id, member)
    )""",
    "CREATE INDEX clips_by_key ON clips (clip_key)",
    "CREATE INDEX clips_by_result ON clips (result_id)",
    """CREATE TABLE results (
        id INTEGER PRIMARY KEY,
        model_key TEXT NOT NULL,
        clip_key TEXT NOT NULL,
        duration_seconds REAL,
        captions TEXT NOT NULL,
        segments TEXT NOT NULL,
        windows BLOB NOT NULL,
        UNIQUE (model_key, clip_key)
    )""",
    """CREATE TABLE pending_moments (
        result_id INTEGER PRIMARY KEY REFERENCES results,
        moment_count INTEGER NOT NULL,
        stems TEXT NOT NULL,
        levels BLOB NOT NULL
    )""",
    """CREATE TABLE blocks (
        id INTEGER PRIMARY KEY,
        result_ids BLOB NOT NULL,
        stems TEXT NOT NULL
    )""",
    """CREATE TABLE block_levels (
        block_id INTEGER NOT NULL REFERENCES blocks,
        class_index INTEGER NOT NULL,
        levels BLOB NOT NULL,
        UNIQUE (block_id, class_index)
    )""",
    """CREATE TABLE file_hashes (
        file_key TEXT PRIMARY KEY,
        content_hash TEXT NOT NULL
    ) WITHOUT ROWID""",
    """CREATE TABLE model_signatures (
        signature TEXT PRIMARY KEY,
        model_key TEXT NOT NULL,
        accepts_audio INTEGER NOT NULL
    ) WITHOUT ROWID""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {INDEX_FORMAT}",
)
_DISK_FIX = "check the free space and the disk, then repeat the command; no stored result is lost"
_CORRUPTION_FIX = "restore the index from a backup, or pass a new path to `cfsr caption --index`"
_FIX_BY_ERROR_CODE = {
    sqlite3.SQLITE_FULL: _DISK_FIX,
    sqlite3.SQLITE_IOERR: _DISK_FIX,
    sqlite3.SQLITE_CORRUPT: _CORRUPTION_FIX,
    sqlite3.SQLITE_BUSY: f"another process has held its lock for {_LOCK_TIMEOUT_SECONDS} s",
    sqlite3.SQLITE_CANTOPEN: "check the permissions of the file and of its directory",
    sqlite3.SQLITE_READONLY: (
        "updating an index, or recovering one after a kill, requires write access to the file "
        "and to its directory"
    ),
}


class IndexDatabase:
    """An index file, which is locked only during a transaction. Transactions cannot be nested.

    It has a rollback journal. Unlike a write-ahead log, that leaves one file, which can be read
    from a read-only or a network file system.

    Args:
        path: The file.
        create: Whether to create the index if the file is missing or empty.

    Attributes:
        directory: The resolved directory of the file.

    Raises:
        CfsrError: If the file is not an index of a supported format. It is left unchanged.
    """

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path
        self._resolved_path = path.resolve()
        self.directory = self._resolved_path.parent
        if create and not path.exists():
            self.directory.mkdir(parents=True, exist_ok=True)
            self._resolved_path.touch()
        if not path.exists():
            raise CfsrError(
                f"{path}: no such file; create the index with `cfsr caption MODEL AUDIO --index`"
            )
        if not path.is_file():
            raise self._build_format_error()
        with self.read() as connection:
            is_initialized = self._validate_format(connection)
        if not is_initialized:
            if not create:
                raise self._build_format_error()
            self._create_schema()

    def read(self) -> AbstractContextManager[sqlite3.Connection]:
        """Return a context with a consistent view of the index. It raises as `write` does."""
        return self._run_transaction("BEGIN")

    def write(self) -> AbstractContextManager[sqlite3.Connection]:
        """Return a context whose changes are stored atomically, one process at a time.

        Raises:
            CfsrError: If SQLite fails, for example on a full disk.
        """
        return self._run_transaction("BEGIN IMMEDIATE")

    def is_own_file(self, path: Path) -> bool:
        """Return whether `path` is the index or its journal."""
        own_names = (self._resolved_path.name, f"{self._resolved_path.name}-journal")
        return path.name in own_names and path.parent.resolve() == self.directory

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        """The connection of all transactions, since opening one costs more than most of them."""
        connection = sqlite3.connect(
            f"{self._resolved_path.as_uri()}?mode=rw",  # opens a write-protected file for reading
            timeout=_LOCK_TIMEOUT_SECONDS,
            check_same_thread=False,  # the finalizer can run in any thread
            uri=True,
            autocommit=True,
        )
        weakref.finalize(self, connection.close)
        return connection

    @contextmanager
    def _run_transaction(self, begin_statement: str) -> Iterator[sqlite3.Connection]:
        try:
            connection = self._connection
            connection.execute(begin_statement)
            try:
                yield connection
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
        except sqlite3.DatabaseError as error:
            error_code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_ERROR_CODE_MASK
            if error_code == sqlite3.SQLITE_NOTADB:
                raise self._build_format_error() from error
            fix = _FIX_BY_ERROR_CODE.get(error_code, _CORRUPTION_FIX)
            raise CfsrError(f"{self.path}: {error}; {fix}") from error

    def _validate_format(self, connection: sqlite3.Connection) -> bool:
        """Return True for an index and False for an empty file. Raise for any other content."""
        (application_id,) = connection.execute("PRAGMA application_id").fetchone()
        (stored_format,) = connection.execute("PRAGMA user_version").fetchone()
        if application_id != _APPLICATION_ID:
            if self.path.stat().st_size:
                raise self._build_format_error()
            return False
        if stored_format > INDEX_FORMAT:
            raise CfsrError(
                f"{self.path}: index format {stored_format} needs a newer release; "
                f"this one reads formats up to {INDEX_FORMAT}"
            )
        return True

    def _create_schema(self) -> None:
        with self.write() as connection:
            if not self._validate_format(connection):  # Another job may have created it.
                for statement in _SCHEMA:
                    connection.execute(statement)

    def _build_format_error(self) -> CfsrError:
        return CfsrError(
            f"{self.path}: not an index; expected a file that `cfsr caption --index` has created"
        )
