"""Reading and writing of tables of reference captions and of predictions."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.columns import (
    YOUTUBE_ID_COLUMNS,
    find_caption_columns,
    find_directory_column,
    find_file_name_column,
    find_prediction_column,
    find_split_column,
    find_split_keyword,
    has_caption_column,
)
from espnet_plugins.tables.formats import audacity, raven
from espnet_plugins.tables.reader import find_table
from espnet_plugins.tables.table import IDENTIFIER_COLUMN, Row, Table
from espnet_plugins.tables.text_file import read_text
from espnet_plugins.tables.time_ranges import TimeRangeReader
from espnet_plugins.tables.timestamps import format_seconds
from espnet_plugins.tables.writer import escape_cell, unescape_cell, write_table
from espnet_plugins.tables.xlsx import decode_control_escapes
from espnet_plugins.utils.limits import MAX_CAPTION_CHARACTERS, MAX_CAPTION_WORDS

PREDICTION_COLUMNS = ("file_name", "caption_predicted")

# This empty column marks a table of references in which `write_captions` escaped formulas. In a
# table without it, a leading apostrophe is part of the text.
_ESCAPE_MARKER_COLUMN = "cfsr_escaped"
_PYTHON_LIST_LITERAL = re.compile(r"""\[\s*['"].*['"]\s*\]""", re.DOTALL)  # as pandas saves a list
_MAX_LIST_LITERAL_CHARACTERS = 100 * MAX_CAPTION_CHARACTERS
_SPREADSHEET_ERROR_VALUE = re.compile(r"#(N/A|NAME\?|REF!|VALUE!|DIV/0!)")

type _ClipKey = tuple[str, str, str]  # (name, start, lower-case split)


@dataclass
class TableEntry:
    """One clip of a caption table.

    Attributes:
        location: The file and line of the clip's first row.
        file_name: The file name as written in the table.
        name: The name of the clip: `file_name`, followed by `@<start>-<end>` if it has a span, or
            by `@<start>` if the table has several start times for that file.
        start: The start time as text if the table has no end time, or else "".
        span: The start and end in seconds, or None for the entire file.
        split: The split as written in the table, or "".
        captions: The captions as written in the table.
        aliases: Other names that the audio file may have.
        identifiers: The ids by which predictions may refer to the clip, as in COCO's results.
        is_span_inferred: Whether `span` is from columns without the standard names.
    """

    location: str
    file_name: str
    name: str
    start: str = ""
    span: tuple[float, float] | None = None
    split: str = ""
    captions: list[str] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    identifiers: list[str] = field(default_factory=list)
    is_span_inferred: bool = False

    def remove_span(self) -> None:
        """Make this entry describe its entire file."""
        self.name = self.file_name
        self.span = None


def open_caption_table(path: Path) -> Table:
    """Find the header of a table of reference captions. The rows are parsed lazily.

    Raises:
        CfsrError: If the file cannot be read, or has no file name column or no caption column.
    """

    def find_key_column(columns: list[str]) -> str | None:
        if raven.is_raven_header(columns):
            return raven.BEGIN_COLUMN
        return find_file_name_column(columns) if has_caption_column(columns) else None

    expected_columns = "file_name,caption_1 or file_name,caption or youtube_id,caption"
    try:
        table = find_table(path, find_key_column, expected_columns)
    except CfsrError:
        # Audacity's label files have no header.
        if path.suffix.lower() == ".txt" and audacity.is_label_text(text := read_text(path)):
            return audacity.convert_labels(path, text)
        raise
    if table.key_column == raven.BEGIN_COLUMN:
        return raven.convert_selections(path, table)
    return table


def read_entries(path: Path) -> list[TableEntry]:
    """Read the clips of a table that has one row per clip or one row per caption.

    Raises:
        CfsrError: If the table is invalid. The message gives the line and the cause.
    """
    table = open_caption_table(path)
    caption_columns = find_caption_columns(path, table.columns)
    is_escaped = _ESCAPE_MARKER_COLUMN in table.columns
    # The columns of a converted format are the items of a list, and its clips may have several.
    has_one_row_per_clip = not table.format_name and (
        len(caption_columns) > 1 or caption_columns == ["caption_1"]
    )

    def read_row_captions(row: Row) -> list[str]:
        cells = [row.cells.get(column, "") for column in caption_columns]
        if is_escaped:
            cells = [unescape_cell(cell, column_index=1) for cell in cells]
        cells = list(map(decode_control_escapes, cells))
        is_single_cell = len(cells) == 1 and not has_one_row_per_clip
        captions = _parse_caption_list(cells[0]) if is_single_cell else cells
        return [validate_caption(row.location, caption) for caption in captions if caption.strip()]

    return _group_rows_by_clip(path, table, is_escaped, read_row_captions, has_one_row_per_clip)


def read_captions(path: Path) -> dict[str, list[str]]:
    """Return the reference captions of each clip in a table, by clip name.

    Raises:
        CfsrError: If the table is invalid, or a clip occurs in two splits.
    """
    entries = index_entries_by_name(read_entries(path))
    return {name: entry.captions for name, entry in entries.items()}


def write_captions(path: Path, captions: Mapping[str, Sequence[str]]) -> None:
    """Write the captions of each clip in Clotho's layout: `file_name,caption_1,caption_2,...`."""
    max_caption_count = max(map(len, captions.values()), default=1)
    header = ["file_name", *(f"caption_{index + 1}" for index in range(max_caption_count))]
    rows = [[name, *clip_captions] for name, clip_captions in captions.items()]
    if any(escape_cell(cell, index) != cell for row in rows for index, cell in enumerate(row)):
        header.append(_ESCAPE_MARKER_COLUMN)
    padded_rows = (row + [""] * (len(header) - len(row)) for row in rows)
    write_table(path, header, padded_rows)


def read_predictions(path: Path) -> dict[str, str]:
    """Return the predicted caption of each clip in a table, by clip name.

    Unlike a reference, a prediction may be empty or of any length.

    Raises:
        CfsrError: If the table is invalid, or has two different predictions for a clip.
    """

    def find_key_column(columns: list[str]) -> str | None:
        return find_file_name_column(columns) if find_prediction_column(columns) else None

    table = find_table(path, find_key_column, ",".join(PREDICTION_COLUMNS))
    prediction_column = find_prediction_column(table.columns)
    assert prediction_column is not None  # `find_key_column` accepted this header.

    def read_row_captions(row: Row) -> list[str]:
        return [unescape_cell(row[prediction_column], column_index=1)]

    entries = _group_rows_by_clip(
        path, table, is_escaped=True, read_row_captions=read_row_captions, has_one_row_per_clip=True
    )
    if all(entry.is_span_inferred for entry in entries):
        name_entries_by_file(entries)
    return {name: entry.captions[0] for name, entry in index_entries_by_name(entries).items()}


def write_predictions(path: Path, predictions: Mapping[str, str]) -> None:
    """Write the predicted caption of each clip, with the header `PREDICTION_COLUMNS`."""
    write_table(path, PREDICTION_COLUMNS, predictions.items())


def index_entries_by_name(entries: Sequence[TableEntry]) -> dict[str, TableEntry]:
    """Return `entries` by clip name.

    Raises:
        CfsrError: If two entries have the same name, which means that they differ in their split.
    """
    entries_by_name: dict[str, TableEntry] = {}
    for entry in entries:
        if entries_by_name.setdefault(entry.name, entry) is not entry:
            raise CfsrError(f"{entry.location}: {entry.name!r} is repeated in another split")
    return entries_by_name


def name_entries_by_file(entries: Sequence[TableEntry]) -> None:
    """Remove the spans of `entries`, unless they distinguish the clips of some file."""
    if len({entry.file_name for entry in entries}) == len(entries):
        for entry in entries:
            entry.remove_span()


def validate_caption(location: str, caption: str) -> str:
    """Validate a reference caption and return it unchanged. `location` starts an error message.

    Raises:
        CfsrError: If the caption is too long, or is a spreadsheet error value such as `#REF!`.
    """
    if len(caption) > MAX_CAPTION_CHARACTERS or len(caption.split()) > MAX_CAPTION_WORDS:
        raise CfsrError(
            f"{location}: a caption is longer than the limit of {MAX_CAPTION_WORDS} words "
            f"and {MAX_CAPTION_CHARACTERS:,} characters; shorten it"
        )
    if _SPREADSHEET_ERROR_VALUE.fullmatch(caption):
        raise CfsrError(
            f"{location}: {caption} is a spreadsheet error value, not a caption; fix the formula"
        )
    return caption


def _group_rows_by_clip(
    path: Path,
    table: Table,
    is_escaped: bool,
    read_row_captions: Callable[[Row], list[str]],
    has_one_row_per_clip: bool,
) -> list[TableEntry]:
    """Merge the rows that have the same file name, times and split into one entry.

    Args:
        path: The path of the table, for error messages.
        table: The table, whose key column contains the file names.
        is_escaped: Whether formulas in the file names are escaped.
        read_row_captions: Returns the captions of a row.
        has_one_row_per_clip: If true, a second row for a clip must be a duplicate of the first.
    """
    split_column = find_split_column(table.columns)
    directory_column = find_directory_column(table.columns)
    # In a YouTube table, the times refer to the video. The audio file is already that excerpt.
    is_youtube_table = table.key_column in YOUTUBE_ID_COLUMNS
    time_reader = TimeRangeReader(path, table.columns, has_excerpts=is_youtube_table)
    identifier_columns = [name for name in table.columns if name.startswith(IDENTIFIER_COLUMN)]
    # A column with another name, such as `set`, is used only if it contains a split keyword.
    has_splits = split_column == "split"
    first_unused_label = ""

    entries: dict[_ClipKey, TableEntry] = {}
    directories: dict[_ClipKey, str] = {}
    for row in table.rows:
        file_name = row[table.key_column]
        if is_escaped:
            file_name = unescape_cell(file_name, column_index=0)
        if not file_name.strip():
            raise CfsrError(f"{row.location}: {table.key_column} is empty")
        split = row.cells.get(split_column, "").strip() if split_column else ""
        has_splits = has_splits or bool(find_split_keyword(split))
        if split and not has_splits and not first_unused_label:
            first_unused_label = f"{row.location}: {split_column} is {split!r}"
        span, start = time_reader.read_times(row, file_name)
        row_entry = TableEntry(
            row.location,
            file_name,
            name=f"{file_name}@{'-'.join(map(format_seconds, span))}" if span else file_name,
            start=start,
            span=span,
            split=split if has_splits else "",
            is_span_inferred=time_reader.time_columns.is_inferred,
        )
        clip_key = (row_entry.name, row_entry.start, row_entry.split.lower())
        entry = entries.setdefault(clip_key, row_entry)
        if not span:
            time_reader.reject_unread_times(row, file_name, clip_key)

        directory = row.cells.get(directory_column) if directory_column else None
        if directory and directories.setdefault(clip_key, directory) != directory:
            raise CfsrError(
                f"{row.location}: {file_name!r} is in two directories; "
                "include the directory in the file name"
            )
        captions = read_row_captions(row)
        if not captions:
            raise CfsrError(f"{row.location}: {entry.name!r} has no caption")
        if has_one_row_per_clip and entry is not row_entry:
            if captions == entry.captions:
                continue  # An exact duplicate is unambiguous.
            raise CfsrError(f"{row.location}: {entry.name!r} is repeated; give each clip one row")
        entry.captions += captions
        entry.identifiers += filter(None, map(row.cells.get, identifier_columns))
        if is_youtube_table and "audiocap_id" in row.cells:
            entry.aliases.append(row["audiocap_id"])  # One AudioCaps downloader names files by it.

    if has_splits and first_unused_label:
        raise CfsrError(
            f"{first_unused_label}, but later rows name splits; use train, validation or test, "
            "or rename the column"
        )
    if not entries:
        raise CfsrError(f"{path}: no clips follow the header")
    _append_start_to_ambiguous_names(entries.values())
    return list(entries.values())


def _append_start_to_ambiguous_names(entries: Collection[TableEntry]) -> None:
    """Append `@<start>` to each name that occurs with more than one start time."""
    distinct_starts = {(entry.name, entry.start) for entry in entries}
    start_counts = Counter(name for name, _ in distinct_starts)
    for entry in entries:
        if entry.start and start_counts[entry.name] > 1:
            entry.name += f"@{entry.start}"


def _parse_caption_list(cell: str) -> list[str]:
    """Return the items of `cell` if it is a Python list literal, or else `[cell]`."""
    if _PYTHON_LIST_LITERAL.fullmatch(cell) and len(cell) < _MAX_LIST_LITERAL_CHARACTERS:
        with suppress(ValueError, SyntaxError, TypeError):
            return [str(item) for item in ast.literal_eval(cell)]
    return [cell]
