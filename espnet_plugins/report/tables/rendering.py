"""Render a result table as Markdown, CSV or LaTeX, with user-supplied text escaped."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tabulate import tabulate

from espnet_plugins.tables.writer import create_row_writer

_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        **{character: f"\\{character}" for character in "&%$#_{}"},
    }
)
_MARKDOWN_SYNTAX = re.compile(
    r"""
    [\\`*|&~$]
    | <(?![ ])                    # an HTML tag, but not "< 0.001"
    | \](?=[(\[])                 # the middle of a link, but not the end of an interval
    | (?<![^\W_])_ | _(?![^\W_])  # emphasis, but not an underscore inside a word
    """,
    re.VERBOSE,
)
# tabulate interprets some control characters: it drops a row whose cell is "\x01", for example.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f]")


@dataclass(frozen=True)
class Cell:
    """A table cell: `text` for Markdown, LaTeX and HTML, and unrounded `statistics` for CSV."""

    text: str
    statistics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ResultRow:
    """A table row, with one label per label column and one cell per metric."""

    labels: Sequence[str]
    cells: Sequence[Cell]


@dataclass(frozen=True)
class ResultTable:
    """A table of results, independent of the output format.

    Attributes:
        label_columns: The headings of the leading text columns.
        metrics: The heading of each remaining column, by metric name.
        rows: The rows.
        notes: Sentences to print below the table.
    """

    label_columns: Sequence[str]
    metrics: Mapping[str, str]
    rows: Sequence[ResultRow]
    notes: Sequence[str]


def render_table(table: ResultTable, table_format: str) -> str:
    """Render `table` in `table_format`: "markdown", "csv" or "latex"."""
    renderers = {"markdown": _render_markdown, "csv": _render_csv, "latex": _render_latex}
    return renderers[table_format](table)


def _render_markdown(table: ResultTable) -> str:
    """Render a GitHub-flavored table, with the notes as a list."""
    header, *rows = _escape_cells(table, _escape_markdown)
    body = tabulate(rows, header, tablefmt="github", disable_numparse=True)
    notes = [f"- {_escape_markdown(note)}" for note in table.notes]
    return "\n".join([body, "", *notes, ""])


def _render_latex(table: ResultTable) -> str:
    """Render a `tabular` environment, with the notes as comments."""
    escaped_rows = _escape_cells(table, _escape_latex)
    # Without the braces, a leading "[" or "*" would be an argument of the previous row's "\\".
    header, *rows = [["{}" + row[0], *row[1:]] for row in escaped_rows]
    alignments = ["left"] * len(table.label_columns) + ["right"] * len(table.metrics)
    body = tabulate(rows, header, tablefmt="latex_raw", disable_numparse=True, colalign=alignments)
    notes = [f"% {_collapse_whitespace(note)}" for note in table.notes]
    return "\n".join([body, *notes, ""])


def _render_csv(table: ResultTable) -> str:
    """Render one CSV row per statistic of each table row, so that a cell has one number."""
    stream = io.StringIO()
    write_row = create_row_writer(stream)
    write_row([*map(str.lower, table.label_columns), "statistic", *table.metrics])
    for row in table.rows:
        statistic_names = dict.fromkeys(name for cell in row.cells for name in cell.statistics)
        for statistic_name in statistic_names or [""]:
            values = [cell.statistics.get(statistic_name) for cell in row.cells]
            write_row([*row.labels, statistic_name, *values])
    return stream.getvalue()


def _escape_cells(table: ResultTable, escape: Callable[[str], str]) -> list[list[str]]:
    """Return the header followed by the rows, with `escape` applied to every cell."""
    header = [*table.label_columns, *table.metrics.values()]
    rows = [[*row.labels, *(cell.text for cell in row.cells)] for row in table.rows]
    return [[escape(text) for text in row] for row in [header, *rows]]


def _collapse_whitespace(text: str) -> str:
    """Replace each sequence of whitespace and control characters with one space."""
    return " ".join(_CONTROL_CHARACTERS.sub(" ", text).split())


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown syntax escaped."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _collapse_whitespace(text))


def _escape_latex(text: str) -> str:
    """Return `text` on one line, with LaTeX's special characters escaped."""
    return _collapse_whitespace(text).translate(_LATEX_ESCAPES)
