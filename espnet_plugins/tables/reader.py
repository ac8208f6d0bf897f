"""Reading of tables from CSV, TSV, Excel and JSON files, with header detection."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.csv_rows import CsvRowReader, RawRows
from espnet_plugins.tables.formats import macs
from espnet_plugins.tables.json_records import JSON_SUFFIXES, flatten_entries, read_json_records
from espnet_plugins.tables.table import Row, Table, normalize_column_names
from espnet_plugins.tables.text_file import get_format_suffix, read_bytes, read_text
from espnet_plugins.tables.xlsx import WORKBOOK_SUFFIXES, read_worksheets

SHEET_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)

_DELIMITERS = ",;\t"
_MAX_HEADER_LINE_NUMBER = 50  # Titles and empty rows may precede the header.
_MAX_HEADER_CHARACTERS = 100_000

# Given a line's normalized column names, returns the key column, or None if it is not the header.
type KeyColumnFinder = Callable[[list[str]], str | None]


def read_table(path: Path, headers: Sequence[Sequence[str]]) -> Table:
    """Read the table whose header is the first line with all the columns of one of `headers`.

    Args:
        path: A CSV, TSV, Excel, JSON or JSON Lines file.
        headers: The alternative lists of required columns. Each starts with its key column.

    Raises:
        CfsrError: If the file cannot be read or has no such header.
    """

    def find_key_column(columns: list[str]) -> str | None:
        return next((header[0] for header in headers if set(header) <= set(columns)), None)

    expected_columns = " or ".join(",".join(header) for header in headers)
    return find_table(path, find_key_column, expected_columns)


def find_table(path: Path, find_key_column: KeyColumnFinder, expected_columns: str) -> Table:
    """Read the table whose header is the first line for which `find_key_column` returns a column.

    Args:
        path: A CSV, TSV, Excel, JSON or JSON Lines file.
        find_key_column: Returns the key column of a valid header, or else None.
        expected_columns: A description of a valid header, for error messages.

    Raises:
        CfsrError: If the file cannot be read, has no such header, or has one in several worksheets.
    """
    suffix = get_format_suffix(path)
    if suffix in JSON_SUFFIXES:
        records, format_name = read_json_records(path)
        return _build_record_table(path, records, format_name, find_key_column, expected_columns)
    if suffix in macs.YAML_SUFFIXES:
        records = flatten_entries(path, macs.read_macs_entries(path))
        return _build_record_table(
            path, records, macs.FORMAT_NAME, find_key_column, expected_columns
        )
    if suffix in WORKBOOK_SUFFIXES:
        table = _find_workbook_table(path, find_key_column)
    else:
        table = _find_csv_table(path, find_key_column)
    if table is None:
        raise CfsrError(f"{path}, line 1: expected a header with the columns {expected_columns}")
    return table


def _build_record_table(
    path: Path,
    records: Sequence[Row],
    format_name: str,
    find_key_column: KeyColumnFinder,
    expected_columns: str,
) -> Table:
    """Return a table whose columns are the union of the fields of `records`."""
    fields = list(dict.fromkeys(field for record in records for field in record.cells))
    columns = normalize_column_names(fields)
    key_column = find_key_column(columns)
    if not key_column:
        raise CfsrError(f"{path}: expected entries with the keys {expected_columns}")
    field_to_column = dict(zip(fields, columns, strict=True))
    rows = (
        Row(record.location, {field_to_column[field]: text for field, text in record.cells.items()})
        for record in records
    )
    return Table(columns, key_column, rows, format_name)


def _find_workbook_table(path: Path, find_key_column: KeyColumnFinder) -> Table | None:
    """Return the table of the only worksheet that has a valid header, or None."""
    tables = {}
    for title, raw_rows in read_worksheets(path, read_bytes(path)).items():
        if table := _find_worksheet_table(raw_rows, find_key_column):
            tables[title] = table
    if len(tables) > 1:
        raise CfsrError(
            f"{path}: the sheets {', '.join(tables)} each contain a table; keep only one of them"
        )
    return next(iter(tables.values()), None)


def _find_worksheet_table(raw_rows: RawRows, find_key_column: KeyColumnFinder) -> Table | None:
    """Return the table that starts at the first valid header of a worksheet, or None."""
    for location, cells in islice(raw_rows, _MAX_HEADER_LINE_NUMBER):
        columns = normalize_column_names(cells)
        if key_column := find_key_column(columns):
            rows = _build_rows(location, columns, raw_rows, "give each column a name")
            return Table(columns, key_column, rows)
    return None


def _find_csv_table(path: Path, find_key_column: KeyColumnFinder) -> Table | None:
    """Return the table that starts at the first line that is a valid header with any delimiter."""
    stream = io.StringIO(read_text(path), newline="")
    for line_number, line in enumerate(islice(stream, _MAX_HEADER_LINE_NUMBER), start=1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter))
            columns = normalize_column_names(cells)
            key_column = find_key_column(columns)
            if not key_column:
                continue
            location = f"{path}, line {line_number}"
            key_index = columns.index(key_column)
            if key_index > 0 and cells[key_index].startswith(" "):
                raise CfsrError(
                    f"{location}: a space precedes {key_column}, which is ambiguous because a "
                    "file name can start with a space; remove the spaces after the delimiters"
                )
            row_reader = CsvRowReader(path, delimiter, line, line_number)
            raw_rows = row_reader.read_rows(stream, _count_columns(columns))
            extra_cells_hint = f"put quotes around text that contains {delimiter!r}"
            rows = _build_rows(location, columns, raw_rows, extra_cells_hint)
            return Table(columns, key_column, rows)
    return None


def _build_rows(
    header_location: str, columns: list[str], raw_rows: RawRows, extra_cells_hint: str
) -> Iterator[Row]:
    """Yield a `Row` for each raw row, skipping empty rows and repetitions of the header."""
    for index, column in enumerate(columns):
        if column and column in columns[:index]:
            raise CfsrError(f"{header_location}: two columns are named {column}; rename one")
    column_count = _count_columns(columns)
    for location, cells in raw_rows:
        if not _are_blank(cells[column_count:]):
            raise CfsrError(
                f"{location}: more cells than the header has columns; {extra_cells_hint}"
            )
        if not _are_blank(cells) and not _is_repeated_header(cells, columns):
            yield Row(location, dict(zip(columns, cells, strict=False)))


def _count_columns(columns: Sequence[str]) -> int:
    """Count the columns, except unnamed ones at the end of the header."""
    return max(index + 1 for index, column in enumerate(columns) if column)


def _are_blank(cells: Sequence[str]) -> bool:
    """Return whether all of `cells` are empty or whitespace."""
    return not "".join(cells).strip()


def _is_repeated_header(cells: Sequence[str], columns: list[str]) -> bool:
    """Return whether `cells` repeat the header, as they do in concatenated files."""
    # Comparing the first cell alone avoids normalizing every cell of every row.
    if normalize_column_names(cells[:1]) != columns[:1]:
        return False
    return normalize_column_names(cells) == columns
