"""Rendering of result tables: user-supplied text must stay text."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from espnet_plugins.report.tables.rendering import Cell, ResultRow, ResultTable, render_table

LABELS = st.text("ab_*`|\\<>&[]()!~$#;:/ ", min_size=1).map(lambda text: " ".join(text.split()))


def build_table(label, cell_text="1"):
    row = ResultRow([label], [Cell(cell_text, {"mean": 1})])
    return ResultTable(["System"], {"spice": "SPICE"}, [row], [])


def parse_markdown_cells(table):
    """Return the text of each cell, and check that Markdown finds no markup in any of them."""
    tokens = MarkdownIt().enable("table").parse(render_table(table, "markdown"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in cells for child in children} <= {"text"}
    return ["".join(child.content for child in children) for children in cells]


@given(LABELS)
@example("007")
@example("1e3")
def test_markdown_preserves_label_as_plain_text(label):
    assert parse_markdown_cells(build_table(label)) == ["System", "SPICE", label, "1"]


def test_markdown_keeps_row_whose_label_is_a_control_character():
    assert parse_markdown_cells(build_table("\x01")) == ["System", "SPICE", "", "1"]


@pytest.mark.parametrize("table_format", ["markdown", "latex"])
@pytest.mark.parametrize("cell_text", ["+1.50", "50.0", "1e-3"])
def test_numeric_text_is_not_reformatted(table_format, cell_text):
    assert f" {cell_text} " in render_table(build_table("a", cell_text), table_format)


def test_latex_escapes_special_characters_and_leading_bracket():
    lines = render_table(build_table("[a_1 & 5%\n\\input{x}"), "latex").splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"{}System & SPICE \\",
        r"\hline",
        r"{}[a\_1 \& 5\% \textbackslash{}input\{x\} & 1 \\",
        r"\hline",
        r"\end{tabular}",
    ]


def test_csv_escapes_spreadsheet_formula():
    assert "\"'=a_1" in render_table(build_table("=a_1 & 5%\n\\input{x}"), "csv")
