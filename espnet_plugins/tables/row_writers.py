"""Streaming writers of a command's result table, as CSV or JSON."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TextIO

from espnet_plugins.tables.writer import write_csv

type Rows = Iterable[Sequence[Any]]


def write_json(columns: Sequence[str], rows: Rows, output: TextIO) -> None:
    """Write a JSON array with one object per row, and close it even if iterating `rows` raises.

    The output is ASCII, so that it can represent file names that are not valid UTF-8.
    """
    try:
        output.write("[")
        for index, row in enumerate(rows):
            separator = ",\n" if index else "\n"
            output.write(separator + json.dumps(dict(zip(columns, row, strict=True))))
    finally:
        output.write("\n]\n")


ROW_WRITERS: dict[str, Callable[[Sequence[str], Rows, TextIO], None]] = {
    "csv": write_csv,
    "json": write_json,
}
