"""CSV output in which no cell can be evaluated as a spreadsheet formula."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TextIO

from espnet_plugins.utils.filesystem import atomic_path

# Leading apostrophes are allowed, so that text that looks escaped is escaped again. This makes
# `unescape_cell` the exact inverse of `escape_cell`.
_FORMULA_START = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
# A spreadsheet may split rows at another delimiter than the comma, depending on its locale.
_OTHER_DELIMITER = re.compile(r"[;\t]")
_INNER_FORMULA = r"""(?='*[ "]*[=+\-@])"""
_INNER_FORMULA_START = re.compile(rf"(?<=[;\t\r\n]){_INNER_FORMULA}")
_INNER_ESCAPE = re.compile(rf"(?<=[;\t\r\n])'{_INNER_FORMULA}")


def create_row_writer(stream: TextIO) -> Callable[[Sequence[object]], None]:
    """Return a function that writes one CSV row to `stream`.

    Strings are escaped with `escape_cell`, and are quoted if the row contains a semicolon or a tab.
    Numbers, including negative ones, are unchanged.
    """
    writer = csv.writer(stream, lineterminator="\n")
    quoting_writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_STRINGS)

    def write_row(row: Sequence[object]) -> None:
        cells = [
            escape_cell(cell, column_index) if isinstance(cell, str) else cell
            for column_index, cell in enumerate(row)
        ]
        needs_quotes = any(isinstance(cell, str) and _OTHER_DELIMITER.search(cell) for cell in row)
        (quoting_writer if needs_quotes else writer).writerow(cells)

    return write_row


def write_csv(header: Sequence[str], rows: Iterable[Sequence[object]], stream: TextIO) -> None:
    """Write `header` and `rows` to `stream` as CSV, with formulas escaped."""
    write_row = create_row_writer(stream)
    write_row(header)
    for row in rows:
        write_row(row)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` to a UTF-8 CSV file atomically, with formulas escaped."""
    with (
        atomic_path(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as stream,
    ):
        write_csv(header, rows, stream)


def escape_cell(cell: str, column_index: int) -> str:
    """Insert an apostrophe wherever a spreadsheet could start to evaluate a formula.

    A program that splits at semicolons recognizes only the quotes of a row's first cell. In any
    other cell, the text after a semicolon, a tab or a line break is therefore escaped too.
    """
    if _FORMULA_START.match(cell):
        cell = f"'{cell}"
    return _INNER_FORMULA_START.sub("'", cell) if column_index else cell


def unescape_cell(cell: str, column_index: int) -> str:
    """Remove the apostrophes that `escape_cell` added, if any."""
    if column_index:
        cell = _INNER_ESCAPE.sub("", cell)
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell) else cell
