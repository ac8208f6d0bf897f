"""Reading of Excel workbooks as rows of text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.limits import MAX_TABLE_BYTES

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

# Excel stores a control character as an escape, which openpyxl and pandas do not decode.
_CONTROL_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")
# Literal text, colors and locales in a number format. [h] and [mm] are elapsed times.
_FORMAT_LITERAL = re.compile(r'"[^"]*"|\\.|\[(?![hms]+\])[^\]]*\]')


def read_worksheets(path: Path, content: bytes) -> dict[str, Iterator[tuple[str, list[str]]]]:
    """Return an iterator over the rows of each visible worksheet, by title.

    Each row is a pair of its location and its cells. A formula cell gives its cached value.

    Args:
        path: The path of the workbook, for locations and error messages.
        content: The bytes of the workbook.

    Raises:
        CfsrError: If the workbook is corrupt or exceeds `MAX_TABLE_BYTES` when uncompressed. The
            iterators can also raise it.
    """
    import openpyxl  # Slow to import, and most tables are CSV files.

    # openpyxl warns about styles that it does not support, which do not affect the values.
    with _convert_workbook_errors(path), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            uncompressed_bytes = sum(member.file_size for member in archive.infolist())
        if uncompressed_bytes > MAX_TABLE_BYTES:
            raise ValueError(
                f"its uncompressed size is over the limit of {MAX_TABLE_BYTES // 2**20} MiB"
            )
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return {
        worksheet.title: _read_rows(path, worksheet)
        for worksheet in workbook.worksheets
        if worksheet.sheet_state == "visible"
    }


def decode_control_escapes(text: str) -> str:
    """Replace escapes such as `_x000D_` with their characters. A file name may resemble one."""
    return _CONTROL_ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def _read_rows(path: Path, worksheet: Any) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and cells of each stored row, padded to the widest row so far."""
    worksheet.reset_dimensions()  # Some programs declare dimensions that exclude existing rows.
    column_count = 0
    with _convert_workbook_errors(path):
        for row_number, row in enumerate(worksheet.iter_rows(), start=1):
            cells = list(map(_format_cell, row))
            column_count = max(column_count, len(cells))
            if cells:
                padding = [""] * (column_count - len(cells))  # Trailing empty cells are not stored.
                yield f"{path}, row {row_number}", cells + padding


def _format_cell(cell: Any) -> str:
    """Return the text of an openpyxl cell."""
    value = cell.value
    if isinstance(value, time):
        value = datetime.combine(datetime.min, value) - datetime.min
    if isinstance(value, timedelta):
        return _format_time(value, cell.number_format)
    return "" if value is None else str(value).replace("_x000D_", "\r")


def _format_time(value: timedelta, number_format: str) -> str:
    """Return a time as the cell shows it. Excel stores the input 1:15 as 1 h 15 min.

    If the format hides a nonzero field, either reading is possible. The format is then appended,
    so that the text is rejected as a timestamp.
    """
    fields = _FORMAT_LITERAL.sub("", number_format.lower())
    total_minutes, remainder = divmod(abs(value), timedelta(minutes=1))
    hours, minutes = divmod(total_minutes, 60)
    sign = "-" if value < timedelta(0) else ""
    text = f"{sign}{hours}:{minutes:02}"
    full_text = f"{text}:{remainder.seconds:02}"
    if remainder.microseconds:
        full_text += f".{remainder.microseconds:06}"
    shows_seconds = "s" in fields
    shows_hours = "h" in fields or "[" in fields
    if not shows_seconds and not remainder:
        return text
    if not shows_seconds or (hours and not shows_hours and not remainder):
        return f"{full_text} (ambiguous in the cell format {number_format})"
    return full_text


@contextmanager
def _convert_workbook_errors(path: Path) -> Iterator[None]:
    """Convert any exception in the block to a `CfsrError` that names `path`."""
    try:
        yield
    except Exception as error:  # zipfile, the XML parser and openpyxl raise many unrelated types.
        raise CfsrError(f"{path}: cannot be read as a workbook ({error})") from error
