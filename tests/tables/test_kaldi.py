"""Kaldi text tables."""

import pytest

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.kaldi import read_kaldi_table, write_kaldi_table


def test_write_kaldi_table_sorts_by_key(tmp_path):
    write_kaldi_table(tmp_path / "text", {"b": "rain falls", "a": 1})
    assert (tmp_path / "text").read_text() == "a 1\nb rain falls\n"


def test_read_kaldi_table_splits_at_line_breaks_and_the_first_whitespace(tmp_path):
    (tmp_path / "text").write_bytes("a\tone  two\r\n\r\nb three\u2028four \nc\n".encode())
    expected = {"a": "one  two", "b": "three\u2028four", "c": ""}
    assert read_kaldi_table(tmp_path / "text", allow_empty_values=True) == expected


def test_read_kaldi_table_without_line_feeds_splits_at_carriage_returns(tmp_path):
    (tmp_path / "text").write_bytes(b"a x\rb y\r")
    assert read_kaldi_table(tmp_path / "text") == {"a": "x", "b": "y"}


@pytest.mark.parametrize(
    ("text", "message"),
    [("a x\nb\n", "line 2: 'b' has no value"), ("a x\n\na y\n", "line 3: duplicate key 'a'")],
)
def test_read_kaldi_table_raises_on_invalid_line(text, message, tmp_path):
    (tmp_path / "text").write_text(text)
    with pytest.raises(CfsrError, match=message):
        read_kaldi_table(tmp_path / "text")
