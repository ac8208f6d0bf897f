"""Parsing of the rows of a CSV file that follow its header."""

import csv
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.limits import MAX_TABLE_BYTES

_CSV_FIELD_LIMIT_LOCK = threading.Lock()

type RawRows = Iterator[tuple[str, list[str]]]  # (location, cells)


class CsvRowReader:
    """Reads the rows after a header.

    The csv module ends a row at any unquoted carriage return. If the header ends in a line feed,
    a bare carriage return is part of its cell instead, unless complete rows surround it.

    Args:
        path: The path of the file, for locations.
        delimiter: The delimiter of the header.
        header_line: The header, with its line ending.
        header_line_number: The line number of the header.
    """

    def __init__(
        self, path: Path, delimiter: str, header_line: str, header_line_number: int
    ) -> None:
        self._path = path
        self._delimiter = delimiter
        self._line_ending = "\r" if header_line.endswith("\r") else "\n"
        self._line_number = header_line_number + 1
        self._is_inside_line = False

    def read_rows(self, lines: Iterable[str], column_count: int) -> RawRows:
        """Yield each row with the location of its first line, or raise `CfsrError`."""
        reader = csv.reader(self._count_lines(lines), delimiter=self._delimiter, strict=True)
        while True:
            location = f"{self._path}, line {self._line_number}"
            fragments = []
            try:
                while (cells := _read_next_row(reader)) is not None:
                    fragments.append(cells)
                    if not self._is_inside_line:
                        break
            except csv.Error as error:
                raise CfsrError(
                    f"{location}: a quote is misplaced or unclosed ({error})"
                ) from error
            if not fragments:
                return
            fragments = list(filter(None, fragments))
            if len(fragments) > 1 and min(map(len, fragments)) < column_count:
                yield f"{location} (with a carriage return)", _join_fragments(fragments)
                continue
            for index, cells in enumerate(fragments):
                yield f"{location}, after carriage return {index}" if index else location, cells

    def _count_lines(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            self._is_inside_line = not line.endswith(("\n", self._line_ending))
            self._line_number += not self._is_inside_line
            yield line


def _join_fragments(fragments: list[list[str]]) -> list[str]:
    """Join the parts of one row, restoring the carriage return inside each divided cell."""
    cell_parts = [[cell] for cell in fragments[0]]
    for first_cell, *other_cells in fragments[1:]:
        cell_parts[-1].append(first_cell)
        cell_parts += [[cell] for cell in other_cells]
    return ["\r".join(parts) for parts in cell_parts]


def _read_next_row(reader: Iterator[list[str]]) -> list[str] | None:
    """Return the next row, or None at the end, allowing fields of up to `MAX_TABLE_BYTES`.

    A degenerate prediction can exceed the csv module's default field size limit. That limit is
    process-wide, so it is raised only for the duration of this call.
    """
    with _CSV_FIELD_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(MAX_TABLE_BYTES)
        try:
            return next(reader, None)
        finally:
            csv.field_size_limit(previous_limit)
