"""Control characters in captions, and other delimiters in CSV output."""

import csv
import io

import pytest
from support.corpora import write_rows

from espnet_plugins.errors import CfsrError
from espnet_plugins.scoring.scorer import compute_scores
from espnet_plugins.tables.captions import read_captions, read_predictions, write_predictions
from espnet_plugins.tables.kaldi import read_kaldi_table


@pytest.mark.parametrize(
    "content",
    [
        "file,caption\na,x\ry\nb,z\n",
        "file,caption\r\na,x\ry\r\r\nb,z",
        "caption,file\nx\ry,a\nz,b\n",
        "file,caption,notes\na,x\ry,1\nb,z,2\n",
        'file,caption\na,"x\ry"\rb,z\r',
    ],
)
def test_read_captions_keeps_bare_carriage_return_in_its_cell(content, tmp_path):
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert read_captions(tmp_path / "a.csv") == {"a": ["x\ry"], "b": ["z"]}


def test_read_captions_does_not_count_bare_carriage_return_as_a_line(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"file,caption\na,x\ry\nb,\n")
    with pytest.raises(CfsrError, match="line 3: 'b' has no caption"):
        read_captions(tmp_path / "a.csv")


def test_read_kaldi_table_keeps_bare_carriage_return_in_its_value(tmp_path):
    (tmp_path / "text").write_bytes(b"a x\ry z\r\nb z\r\n")
    assert read_kaldi_table(tmp_path / "text") == {"a": "x\ry z", "b": "z"}


def test_stray_carriage_return_field_case_has_perfect_rouge(real_data, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no Java
    directory = real_data / "field_cases/stray-cr"
    scores = compute_scores(
        directory / "references.csv", directory / "predictions.csv", ["rouge_l"]
    )
    assert scores.get_corpus_scores() == {"rouge_l": 1}


@pytest.mark.parametrize("table_name", ["a.xlsx", "a.csv"])
def test_read_captions_decodes_excel_escapes_in_captions(table_name, tmp_path):
    write_rows(tmp_path / table_name, [["file", "caption"], ["a_x0001_b", "x_x000D_\ny_x000B_z"]])
    assert read_captions(tmp_path / table_name) == {"a_x0001_b": ["x\r\ny\vz"]}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("text", ["a;=1+1;.wav", "a\t=1+1\t.wav", 'a;"=1;\n@b'])
def test_write_predictions_has_no_formula_with_any_delimiter(text, delimiter, tmp_path):
    predictions = {text: "x", "b": text}
    write_predictions(tmp_path / "p.csv", predictions)
    content = (tmp_path / "p.csv").read_text()
    rows = csv.reader(io.StringIO(content), delimiter=delimiter)
    assert not [cell for row in rows for cell in row if cell.startswith(("=", "@"))]
    assert list(csv.reader(io.StringIO(content)))[1] == [text, "x"]
    assert read_predictions(tmp_path / "p.csv") == predictions
