"""Kaldi text tables, such as `text` and `wav.scp`: one `key value` entry per line."""

from collections.abc import Mapping
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.text_file import read_text
from espnet_plugins.utils.filesystem import write_text


def read_kaldi_table(path: Path, allow_empty_values: bool = False) -> dict[str, str]:
    """Read a table, ignoring blank lines. The key ends at the first whitespace.

    Raises:
        CfsrError: A key is duplicated, or has no value and `allow_empty_values` is false.
    """
    values: dict[str, str] = {}
    text = read_text(path)
    # A value may contain a bare carriage return or U+2028, at which `str.splitlines` would split.
    lines = text.split("\n" if "\n" in text else "\r")
    for line_number, line in enumerate(lines, start=1):
        fields = line.strip().split(maxsplit=1)
        if not fields:
            continue
        key = fields[0]
        value = fields[1] if len(fields) > 1 else ""
        if not value and not allow_empty_values:
            raise CfsrError(
                f"{path}, line {line_number}: {key!r} has no value; expected `key value`"
            )
        if key in values:
            raise CfsrError(f"{path}, line {line_number}: duplicate key {key!r}; remove one")
        values[key] = value
    return values


def write_kaldi_table(path: Path, values: Mapping[str, object]) -> None:
    """Write a table, sorted by key as Kaldi requires."""
    write_text(path, "".join(f"{key} {values[key]}\n" for key in sorted(values)))
