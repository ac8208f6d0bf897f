"""Raven's selection tables, which have one row per selection and view."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.columns import find_caption_columns, find_file_name_column
from espnet_plugins.tables.formats.audacity import get_recording_name
from espnet_plugins.tables.table import Row, Table
from espnet_plugins.tables.timestamps import parse_seconds

FORMAT_NAME = "raven"
BEGIN_COLUMN = "begin_time_(s)"

_END_COLUMN = "end_time_(s)"
_OFFSET_COLUMN = "file_offset_(s)"
_FILE_COLUMNS = ("begin_path", "begin_file")
_ANNOTATION_COLUMNS = ("annotation", "annotations", "notes", "label", "comments", "comment")
# Raven proposes the name <sound>.Table.1.selections.txt.
_TABLE_NAME_SUFFIX = re.compile(r"\.(Table\.\d+\b.*|selections|(\w+\.)?selection\.table)$", re.I)
_TIME_DECIMALS = 9  # as in Raven's tables


def is_raven_header(columns: Sequence[str]) -> bool:
    """Return whether the columns are those of a selection table."""
    if BEGIN_COLUMN not in columns or _END_COLUMN not in columns:
        return False
    has_raven_file_column = any(column in columns for column in _FILE_COLUMNS)
    return has_raven_file_column or not find_file_name_column(columns)


def convert_selections(path: Path, table: Table) -> Table:
    """Convert a selection table to one row per selection, with times within its own file.

    Raises:
        CfsrError: If no column contains captions. Iteration raises it if a time is invalid or
            cannot be related to one file.
    """
    text_columns = find_caption_columns(path, table.columns)
    if not text_columns:
        text_columns = [column for column in _ANNOTATION_COLUMNS if column in table.columns][:1]
    if not text_columns:
        raise CfsrError(
            f"{path}: expected an annotation column named Caption or Annotation; "
            "rename the column that contains the captions"
        )
    columns = ["file_name", "start", "end", "caption"]
    if "split" in table.columns:
        columns.append("split")
    return Table(columns, "file_name", _convert_rows(path, table, text_columns), FORMAT_NAME)


def _convert_rows(path: Path, table: Table, text_columns: Sequence[str]) -> Iterator[Row]:
    file_column = next((column for column in _FILE_COLUMNS if column in table.columns), None)
    default_name = get_recording_name(_TABLE_NAME_SUFFIX.sub("", path.stem))
    first_file_name = None
    seen_selections = set()
    for row in table.rows:
        file_name = row[file_column] if file_column else default_name
        first_file_name = first_file_name or file_name
        if file_name != first_file_name and _OFFSET_COLUMN not in table.columns:
            raise CfsrError(
                f"{row.location}: the table has several files, so Begin Time may count from the "
                "start of their sequence; add the measurement File Offset (s) in Raven"
            )
        end_file_name = row.cells.get("end_file")
        if file_column and end_file_name and end_file_name != PureWindowsPath(file_name).name:
            raise CfsrError(
                f"{row.location}: the selection ends in another file, {end_file_name!r}; "
                "divide it at the end of its first file"
            )
        start, end = _parse_span(row, has_file_column=file_column is not None)
        captions = tuple(row.cells.get(column, "") for column in text_columns)
        selection = (row.cells.get("selection"), file_name, start, end, *map(str.strip, captions))
        if selection in seen_selections:
            continue  # The same selection in another view.
        seen_selections.add(selection)
        cells = {"file_name": file_name, "start": str(start), "end": str(end)}
        cells["split"] = row.cells.get("split", "")
        for caption in list(filter(str.strip, captions)) or [""]:
            yield Row(row.location, cells | {"caption": caption})


def _parse_span(row: Row, has_file_column: bool) -> tuple[float, float]:
    """Return a selection's times in its file. Begin Time counts from a sequence's first file."""

    def parse_cell(column: str) -> float:
        return parse_seconds(f"{row.location}, {column}", row[column])

    begin = parse_cell(BEGIN_COLUMN)
    end = parse_cell(_END_COLUMN)
    if _OFFSET_COLUMN not in row.cells:
        return begin, end
    offset = parse_cell(_OFFSET_COLUMN)
    if not has_file_column and abs(offset - begin) > 1e-3:
        raise CfsrError(
            f"{row.location}: the selection is in a later file of a sequence; "
            "add the measurement Begin File in Raven"
        )
    if end <= begin:
        raise CfsrError(
            f"{row.location}: the end ({end:g} s) must be after the start ({begin:g} s)"
        )
    return offset, round(offset + end - begin, _TIME_DECIMALS)
