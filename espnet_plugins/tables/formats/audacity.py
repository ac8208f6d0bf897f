"""Audacity's label files: one line of start, end and text per label, and no header."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.table import Row, Table

FORMAT_NAME = "audacity"

_TIME_FIELD = r'"?-?[\d.,]+(?:[Ee][+-]?\d+)?"?\t'
LABEL_LINE_PATTERN = 2 * _TIME_FIELD

_LABEL_LINE = re.compile(rf"(?:^|[\r\n]) ?{LABEL_LINE_PATTERN}")
_QUOTED_FIELD = re.compile(r'"((?:[^"]|"")*+)"')  # as a spreadsheet saves it; Audacity does not
_FREQUENCY_LINE_PREFIX = "\\\t"  # follows a label in the extended format
_LABELS_SUFFIX = re.compile(r"(?<=.)[._ -]+labels?$", re.IGNORECASE)


def is_label_text(text: str) -> bool:
    """Return whether some line of `text` is a label."""
    return _LABEL_LINE.search(text) is not None


def get_recording_name(table_stem: str) -> str:
    """Return the name of the recording that a file of labels is named after."""
    return _LABELS_SUFFIX.sub("", table_stem)


def convert_labels(path: Path, text: str) -> Table:
    """Return a table with one row per label. Iteration raises `CfsrError` at a malformed line."""
    columns = ["file_name", "start", "end", "caption"]
    return Table(columns, "file_name", _convert_lines(path, text, columns), FORMAT_NAME)


def _unquote_field(field: str) -> str:
    match = _QUOTED_FIELD.fullmatch(field)
    return match[1].replace('""', '"') if match else field


def _convert_lines(path: Path, text: str, columns: list[str]) -> Iterator[Row]:
    recording_name = get_recording_name(path.stem)
    for line_number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip() or line.startswith(_FREQUENCY_LINE_PREFIX):
            continue
        location = f"{path}, line {line_number}"
        fields = list(map(_unquote_field, line.rstrip("\t\n").split("\t")))
        if len(fields) != 3 or not all(map(str.strip, fields)):
            raise CfsrError(
                f"{location}: expected a start, an end and a caption separated by tabs, "
                f"got {line.strip()[:80]!r}"
            )
        yield Row(location, dict(zip(columns, [recording_name, *fields], strict=True)))
