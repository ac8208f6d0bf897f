"""Store and load the results of captioning, without any loss of precision."""

import json
import sqlite3
from typing import NamedTuple

import numpy as np

from espnet_plugins.inference.results import CaptionResult, ScoredCaption, Segment
from espnet_plugins.models.tag_captioner.windows import TaggedWindow
from espnet_plugins.text.audioset_classes import load_audioset_classes

_WINDOW_DTYPE = np.dtype(
    [
        ("start", "<f8"),
        ("end", "<f8"),
        ("probabilities", "<f4", len(load_audioset_classes())),
        ("peak_dbfs", "<f8"),
    ]
)


class StoredResult(NamedTuple):
    """The result of a clip, and its duration in seconds if that is known."""

    result: CaptionResult
    duration_seconds: float | None


def find_result_id(connection: sqlite3.Connection, model_key: str, clip_key: str) -> int | None:
    """Return the id of a model's result for a clip, or None if there is none."""
    query = "SELECT id FROM results WHERE model_key = ? AND clip_key = ?"
    row = connection.execute(query, [model_key, clip_key]).fetchone()
    return row[0] if row else None


def insert_result(
    connection: sqlite3.Connection, model_key: str, clip_key: str, stored: StoredResult
) -> int:
    """Insert a new result, and return its id."""
    result = stored.result
    captions = json.dumps([(*scored, scored.confidence) for scored in result.captions])
    segments = json.dumps([(*segment, segment.confidence) for segment in result.segments])
    windows = np.array(list(result.tags), _WINDOW_DTYPE).tobytes()
    (result_id,) = connection.execute(
        "INSERT INTO results VALUES (NULL, ?, ?, ?, ?, ?, ?) RETURNING id",
        [model_key, clip_key, stored.duration_seconds, captions, segments, windows],
    ).fetchone()
    return result_id


def load_result(connection: sqlite3.Connection, result_id: int) -> StoredResult:
    """Return the result that `insert_result` stored."""
    query = "SELECT duration_seconds, captions, segments, windows FROM results WHERE id = ?"
    duration, captions, segments, windows = connection.execute(query, [result_id]).fetchone()
    result = CaptionResult(
        [ScoredCaption(*values) for values in json.loads(captions)],
        [Segment(*values) for values in json.loads(segments)],
        [TaggedWindow(*values) for values in np.frombuffer(windows, _WINDOW_DTYPE).tolist()],
    )
    return StoredResult(result, duration)
