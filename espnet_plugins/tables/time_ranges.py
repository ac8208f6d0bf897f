"""Reading of the time range of each row of a caption table."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.table import Row
from espnet_plugins.tables.time_columns import (
    TimeColumn,
    find_possible_time_columns,
    find_time_columns,
    is_other_clock_column,
)
from espnet_plugins.tables.timestamps import format_seconds, parse_seconds

# A date, a time of day with AM or PM, or Unix time in seconds or milliseconds.
_CALENDAR_TIME = re.compile(
    r"\d+([-/.])\w+\1\d+.*|\d{8}[T_].*|.*\d ?[AaPp][Mm]|1\d{9}(\d{3})?(\.\d+)?"
)
_TIME = r"\d[\d:.]{0,20} ?s?"
_TIME_RANGE = re.compile(rf"[(\[]?{_TIME} ?(-|\u2013|-->|to|, ) ?{_TIME}[)\]]?")


class RowTimes(NamedTuple):
    """A row's start and end in seconds or, if it has no end, its start as text."""

    span: tuple[float, float] | None = None
    start: str = ""


class TimeRangeReader:
    """Reads the times of a table's rows.

    Args:
        path: The path of the table, for error messages.
        columns: Its column names.
        has_excerpts: Whether each audio file is already the excerpt that the times describe.

    Attributes:
        time_columns: The columns that are read.

    Raises:
        CfsrError: As `find_time_columns` does.
    """

    def __init__(self, path: Path, columns: Sequence[str], has_excerpts: bool) -> None:
        self.time_columns = find_time_columns(path, columns, find_end=not has_excerpts)
        used_columns = (self.time_columns.start, self.time_columns.end)
        used_names = {column.name for column in used_columns if column}
        self._unread_columns = find_possible_time_columns(
            [column for column in columns if column not in used_names]
        )
        self._has_excerpts = has_excerpts
        self._unread_cells: dict[tuple[Hashable, str], str] = {}

    def read_times(self, row: Row, file_name: str) -> RowTimes:
        """Return the times of `row`, or raise `CfsrError` if they are invalid or incomplete."""
        start_column, end_column, is_duration, is_inferred = self.time_columns
        if start_column is None:
            return RowTimes()
        start_text = row.cells.get(start_column.name, "").strip()
        if is_inferred and start_text and not _is_possible_position(start_text, start_column):
            return RowTimes()
        if end_column and row.cells.get(end_column.name, "").strip():
            if is_duration and not start_text:
                return RowTimes()  # A duration without a start describes the entire file.
            start = _parse_time_cell(row, start_column)
            end = _parse_time_cell(row, end_column) + (start if is_duration else 0)
            if end <= start:
                raise CfsrError(
                    f"{row.location}: the end ({end:g} s) must be after the start ({start:g} s)"
                )
            return RowTimes(span=(start, end))
        if start_text and end_column:
            raise CfsrError(
                f"{row.location}: {file_name!r} has a start, but {end_column.name} is empty"
            )
        # A start without an end only distinguishes clips, so it may be any text, such as a date.
        if start_text:
            with suppress(CfsrError):
                return RowTimes(start=format_seconds(_parse_time_cell(row, start_column)))
        return RowTimes(start=start_text)

    def reject_unread_times(self, row: Row, file_name: str, clip_key: Hashable) -> None:
        """Raise `CfsrError` if an unread column shows that `row` describes part of its file.

        The evidence is a range such as `0:05-0:12`, or different times in the rows of one clip.
        """
        for column in self._unread_columns:
            text = row.cells.get(column, "").strip()
            if not _is_possible_position(text, TimeColumn(column)):
                continue
            first_text = self._unread_cells.setdefault((clip_key, column), text)
            describes_source = self._has_excerpts or is_other_clock_column(column)
            if text != first_text or (_TIME_RANGE.fullmatch(text) and not describes_source):
                raise CfsrError(
                    f"{row.location}: {column} is {text!r}, which may select a part of "
                    f"{file_name!r}; give each clip's times in columns named start and end, or "
                    f"rename {column} if the captions describe the entire file"
                )


def _is_possible_position(text: str, column: TimeColumn) -> bool:
    """Return whether `text` has a digit and is not a date or a time of day."""
    is_large_count = text.isdecimal() and column.unit_seconds < 1e-3
    is_calendar_time = not (is_large_count or _TIME_RANGE.fullmatch(text)) and (
        _CALENDAR_TIME.fullmatch(text[:64])
    )
    return any(map(str.isdecimal, text)) and not is_calendar_time


def _parse_time_cell(row: Row, column: TimeColumn) -> float:
    """Return the time in `column` in seconds."""
    location = f"{row.location}, {column.name}"
    text = row[column.name].strip()
    value = parse_seconds(location, text)
    if column.unit_seconds == 1 or (column.unit_seconds == 60 and ":" in text):
        return value
    if ":" in text or text.lower().endswith("s"):
        raise CfsrError(f"{location}: expected a number in the column's unit, got {text!r}")
    if column.unit_seconds > 1:
        return value * column.unit_seconds
    return value / round(1 / column.unit_seconds)
