"""Store moments so that a search reads only its query's classes, in a few large rows.

A new result's moments are one row of `pending_moments`. Once there are enough of them, they become
a block, with one row of `block_levels` for each class.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from espnet_plugins.text.audioset_classes import load_audioset_classes

_MIN_BLOCK_MOMENT_COUNT = 1000
_RESULT_ID_DTYPE = np.dtype("<i8")


class MomentBlock(NamedTuple):
    """The moments of several results. Those of one result are consecutive, and in time order.

    Attributes:
        result_ids: The result of each moment, (moments,).
        levels: As from `encode_moments`, but only of the requested classes, (moments, classes).
        stem_lines: Each moment's line from `encode_moments`.
    """

    result_ids: np.ndarray
    levels: np.ndarray
    stem_lines: list[str]


def insert_moments(
    connection: sqlite3.Connection, result_id: int, levels: np.ndarray, stem_lines: Sequence[str]
) -> None:
    """Store the return values of `encode_moments` for the result `result_id`."""
    connection.execute(
        "INSERT INTO pending_moments VALUES (?, ?, ?, ?)",
        [result_id, len(levels), "\n".join(stem_lines), levels.tobytes()],
    )
    query = "SELECT sum(moment_count) FROM pending_moments"
    if connection.execute(query).fetchone()[0] >= _MIN_BLOCK_MOMENT_COUNT:
        _pack_pending_moments(connection)


def read_moments(connection: sqlite3.Connection, classes: np.ndarray) -> Iterator[MomentBlock]:
    """Yield the moments of each result that a clip refers to, with the levels of `classes`."""
    # One text is several times faster to fetch than a row for each clip.
    (id_text,) = connection.execute("SELECT group_concat(result_id) FROM clips").fetchone()
    (max_id,) = connection.execute("SELECT max(id) FROM results").fetchone()
    is_used = np.zeros((max_id or 0) + 1, bool)
    is_used[np.fromstring(id_text or "", _RESULT_ID_DTYPE, sep=",")] = True
    for result_ids, levels, stem_lines in _read_all_moments(connection, classes):
        mask = is_used[result_ids]
        yield MomentBlock(result_ids[mask], levels[mask], list(compress(stem_lines, mask.tolist())))


def _read_all_moments(connection: sqlite3.Connection, classes: np.ndarray) -> Iterator[MomentBlock]:
    """Yield each block, and then the pending moments."""
    query = "SELECT levels FROM block_levels WHERE block_id = ? AND class_index = ?"
    for block_id, id_bytes, stems in connection.execute("SELECT * FROM blocks"):
        result_ids = np.frombuffer(id_bytes, _RESULT_ID_DTYPE)
        rows = [
            connection.execute(query, [block_id, index]).fetchone() for index in classes.tolist()
        ]
        flat_levels = np.frombuffer(b"".join(blob for (blob,) in rows), np.uint8)
        levels = flat_levels.reshape(len(classes), len(result_ids)).T
        yield MomentBlock(result_ids, levels, stems.split("\n"))
    pending = _read_pending_moments(connection)
    yield pending._replace(levels=pending.levels[:, classes])


def _read_pending_moments(connection: sqlite3.Connection) -> MomentBlock:
    """Return the moments that are in no block yet, with all classes."""
    result_ids = []
    stem_lines = []
    level_blobs = []
    for result_id, moment_count, stems, blob in connection.execute("SELECT * FROM pending_moments"):
        result_ids += [result_id] * moment_count
        stem_lines += stems.split("\n")
        level_blobs.append(blob)
    flat_levels = np.frombuffer(b"".join(level_blobs), np.uint8)
    levels = flat_levels.reshape(-1, len(load_audioset_classes()))
    return MomentBlock(np.array(result_ids, _RESULT_ID_DTYPE), levels, stem_lines)


def _pack_pending_moments(connection: sqlite3.Connection) -> None:
    """Move all pending moments to a new block."""
    result_ids, levels, stem_lines = _read_pending_moments(connection)
    connection.execute("DELETE FROM pending_moments")
    (block_id,) = connection.execute(
        "INSERT INTO blocks VALUES (NULL, ?, ?) RETURNING id",
        [result_ids.tobytes(), "\n".join(stem_lines)],
    ).fetchone()
    connection.executemany(
        "INSERT INTO block_levels VALUES (?, ?, ?)",
        [(block_id, index, column.tobytes()) for index, column in enumerate(levels.T)],
    )
