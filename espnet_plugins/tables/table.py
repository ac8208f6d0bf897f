"""The table that every file format is converted to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

from espnet_plugins.errors import CfsrError

# The column in which a format gives the id that its own tools use for a clip.
IDENTIFIER_COLUMN = "cfsr_id"


@dataclass(frozen=True)
class Row:
    """One row of a table.

    Attributes:
        location: The file and line, which start an error message.
        cells: The text of each cell, by column name. A short row has no entry for its last columns.
    """

    location: str
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        """Return the cell in `column`, or raise `CfsrError` if the row is too short."""
        if column not in self.cells:
            raise CfsrError(f"{self.location}: the row ends before the column {column}")
        return self.cells[column]


@dataclass(frozen=True)
class Table:
    """A table whose rows are parsed lazily.

    Attributes:
        columns: The column names, in lower case and with underscores between words.
        key_column: The column that identifies a row.
        rows: The non-empty rows, with unmodified cells. Iteration raises `CfsrError` at a
            malformed row.
        format_name: The module of `tables.formats` that converted the file, or "".
    """

    columns: list[str]
    key_column: str
    rows: Iterator[Row]
    format_name: str = ""


def normalize_column_names(cells: Sequence[str]) -> list[str]:
    """Convert header cells to lower case, with one underscore between words."""
    return [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]


def build_file_cells(identifier: str, file_path: str) -> dict[str, str]:
    """Return the cells for a file that has an id and a path. The id names it if it is the stem."""
    if PureWindowsPath(file_path).stem == identifier:
        return {"file_name": identifier, "path": file_path}
    return {"file_name": file_path}
