"""Reading and writing of tables of reference captions and predictions."""

import csv
import datetime
import io
import re

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.captions import (
    read_captions,
    read_predictions,
    write_captions,
    write_predictions,
)
from espnet_plugins.tables.writer import create_row_writer
from espnet_plugins.utils.limits import MAX_CAPTION_CHARACTERS, MAX_CAPTION_WORDS, MAX_TABLE_BYTES

PREDICTIONS_HEADER = "file_name,caption_predicted\n"
CSV_DEFAULT_FIELD_LIMIT = 131_072  # characters
# The reader rejects these as captions.
SPREADSHEET_ERROR_VALUES = ("#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!")

any_text = st.text(st.sampled_from("'=+-@\t\r\n\", ;a") | st.characters(codec="utf-8"), max_size=8)
non_blank_text = any_text.filter(str.strip)
# The reader decodes Excel's escapes, such as _x000D_.
caption_text = non_blank_text.filter(
    lambda text: text.strip() not in SPREADSHEET_ERROR_VALUES and "_x00" not in text
)
captions_by_name = st.dictionaries(non_blank_text, st.lists(caption_text, min_size=1), min_size=1)


@pytest.fixture(scope="module")
def csv_path(tmp_path_factory):
    """A path that tests overwrite. Hypothesis does not allow function-scoped fixtures."""
    return tmp_path_factory.mktemp("tables") / "table.csv"


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_has_no_formula(path):
    with path.open(encoding="utf-8", newline="") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "-", "@"))]


def assert_raises_with_path(read_function, path, expected_message):
    with pytest.raises(CfsrError, match=f"{re.escape(str(path))}.*{expected_message}"):
        read_function(path)


def read_file_name_column(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return [row["file_name"] for row in csv.DictReader(stream)]


@given(st.dictionaries(non_blank_text, any_text, min_size=1))
@example({"=a": "-b", "'=a": "'-b", "''=a": "'c", " @a": "", "'\ta": "\rb", "' \ta": "a\rb"})
def test_write_predictions_round_trips_and_escapes_formulas(csv_path, predictions):
    write_predictions(csv_path, predictions)
    assert list(read_predictions(csv_path).items()) == list(predictions.items())
    assert_has_no_formula(csv_path)


@given(captions_by_name)
def test_write_captions_round_trips_and_escapes_formulas(csv_path, captions):
    write_captions(csv_path, captions)
    assert read_captions(csv_path) == captions
    assert_has_no_formula(csv_path)


@given(
    captions=captions_by_name,
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    preamble=st.sampled_from(["", "\ufeff", 'My "captions, final\n\n', "sep=;\n"]),
    format_name=st.sampled_from(
        [str.lower, str.upper, lambda name: name.replace("_", " ").title()]
    ),
    column_order=st.permutations(range(3)),
)
def test_read_captions_is_independent_of_csv_dialect(
    csv_path, captions, delimiter, newline, preamble, format_name, column_order
):
    rows = [[format_name("file_name"), format_name("caption"), "notes"]]
    for name, clip_captions in captions.items():
        rows += [[name, caption, "x"] for caption in clip_captions]
        rows.append(["", "", ""])
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter, lineterminator=newline, quoting=csv.QUOTE_ALL)
    writer.writerows([row[index] for index in column_order] for row in rows)
    assert read_captions(write_file(csv_path, preamble + stream.getvalue())) == captions


@given(st.binary(max_size=30) | any_text.map(str.encode))
def test_read_predictions_with_arbitrary_tail_succeeds_or_names_the_line(csv_path, tail):
    write_file(csv_path, b"file_name,caption_predicted\na.wav,rain\n" + tail)
    try:
        assert read_predictions(csv_path)["a.wav"] == "rain"
    except CfsrError as error:
        assert str(error).startswith(f"{csv_path}, line ")


def test_read_captions_sorts_columns_by_number_and_skips_empty_cells(csv_path):
    write_file(csv_path, "caption_10,file_name,caption_2,caption_1\nten, a.wav,,one\nx,b.wav\n")
    assert read_captions(csv_path) == {" a.wav": ["one", "ten"], "b.wav": ["x"]}


def test_read_captions_names_audiocaps_clips_by_youtube_id(csv_path):
    header = "audiocap_id,youtube_id,start_time,caption\n"
    write_file(csv_path, header + "1,-x,30,a\n2,y,0,b\n3,-x,30,c\n")
    assert read_captions(csv_path) == {"-x": ["a", "c"], "y": ["b"]}


def test_read_captions_keeps_apostrophe_without_escape_marker(csv_path):
    write_file(csv_path, "file_name,caption\n'=a,x\n=a,y\n")
    assert list(read_captions(csv_path)) == ["'=a", "=a"]


def test_read_captions_skips_repeated_header(csv_path):
    write_file(csv_path, "file_name,caption\na,x\nfile_name,caption\nb,y\n")
    assert read_captions(csv_path) == {"a": ["x"], "b": ["y"]}


@pytest.mark.parametrize(
    "caption_columns",
    [
        "caption_1,Caption2,CAPTION 3",
        "caption,caption.1,caption.2",
        "caption_a,caption_b,Caption C",
        "Caption,Caption #2,Caption (3)",
        "caption_reference_01,caption_reference_02,caption_reference_03",
        "Description 1,Description 2,Description 3",
    ],
)
def test_read_captions_recognizes_column_naming_conventions(csv_path, caption_columns, caplog):
    header = f"Filename,location,action,citation,caption_id,{caption_columns}\n"
    write_file(csv_path, header + "a,1,2,3,4,x,y,z\n")
    assert read_captions(csv_path) == {"a": ["x", "y", "z"]}
    assert not caplog.text


@pytest.mark.parametrize(
    "column",
    ["captoin_3", "capton3", "kaption", "captoins", "cap_3", "caption_three", "caption_3b"],
)
def test_read_captions_rejects_misspelled_caption_column(csv_path, column):
    write_file(csv_path, f"file_name,caption_1,{column}\na,x,y\n")
    with pytest.raises(CfsrError, match=f"the column {column} looks like a misspelled caption"):
        read_captions(csv_path)


def test_read_captions_warns_about_ignored_caption_column(csv_path, caplog):
    write_file(csv_path, "file,caption,caption_fr\na,x,y\n")
    assert read_captions(csv_path) == {"a": ["x"]}
    assert "caption_fr is not read" in caplog.text


@pytest.mark.parametrize(
    ("time_columns", "time_cells", "expected_names"),
    [
        ("start_time", ["0", "10", "10.0"], ["a@0", "a@10"]),
        ("start_sample", ["0", "800", "800"], ["a@0", "a@800"]),
        ("Start;End", ["0;1,5", "1:00;0:01:02.5", "6E+01;62.5 s"], ["a@0-1.5", "a@60-62.5"]),
        ("start_ms;end_ms", [";", "500;1,500.0", "500;1500"], ["a", "a@0.5-1.5"]),
        ("From (mm:ss);To (mm:ss)", ["0:00;0:02", "0:02;1:00", "2;60"], ["a@0-2", "a@2-60"]),
        ("offset;duration", ["0;2", "2;3", "2;3"], ["a@0-2", "a@2-5"]),
    ],
)
def test_read_captions_groups_rows_by_time(csv_path, time_columns, time_cells, expected_names):
    lines = [f"a;{caption};{cells}" for caption, cells in zip("xyz", time_cells, strict=True)]
    write_file(csv_path, "\n".join([f"file_name;caption;{time_columns}", *lines]))
    first_name, second_name = expected_names
    assert read_captions(csv_path) == {first_name: ["x"], second_name: ["y", "z"]}


def test_read_captions_ignores_exact_duplicate_row(csv_path):
    write_file(csv_path, "file,caption_1,caption_2\na,x,y\na,x,y\n")
    assert read_captions(csv_path) == {"a": ["x", "y"]}


def test_read_captions_ignores_set_column_without_split_keywords(csv_path):
    write_file(csv_path, "file,set,caption\na,A,x\na,B,y\n")
    assert read_captions(csv_path) == {"a": ["x", "y"]}


def test_read_predictions_accepts_long_field_without_changing_csv_limit(csv_path):
    predictions = {"a": "and barks " * 20_000, "b": "rain"}
    write_predictions(csv_path, predictions)
    original_limit = csv.field_size_limit(CSV_DEFAULT_FIELD_LIMIT)
    try:
        assert read_predictions(csv_path) == predictions
        assert csv.field_size_limit() == CSV_DEFAULT_FIELD_LIMIT
    finally:
        csv.field_size_limit(original_limit)


@pytest.fixture
def workbook():
    workbook = openpyxl.Workbook()
    workbook.active.append(["File", "Start", "End", "Caption"])
    workbook.active.append([7, 1.5, datetime.time(0, 1, 2), "x"])
    return workbook


@pytest.fixture
def xlsx_path(workbook, tmp_path):
    path = tmp_path / "log.xlsx"
    workbook.save(path)
    return path


def test_read_captions_converts_workbook_values(xlsx_path):
    assert read_captions(xlsx_path) == {"7@1.5-62": ["x"]}


def test_read_captions_rejects_workbook_with_two_tables(workbook, xlsx_path):
    workbook.copy_worksheet(workbook.active)
    workbook.save(xlsx_path)
    with pytest.raises(CfsrError, match="the sheets Sheet, Sheet Copy each contain a table"):
        read_captions(xlsx_path)


def test_read_captions_rejects_truncated_workbook(xlsx_path):
    write_file(xlsx_path, xlsx_path.read_bytes()[:-200])
    with pytest.raises(CfsrError, match=r"log\.xlsx: cannot be read as a workbook"):
        read_captions(xlsx_path)


def test_read_captions_rejects_workbook_over_uncompressed_size_limit(xlsx_path, monkeypatch):
    monkeypatch.setattr("espnet_plugins.tables.xlsx.MAX_TABLE_BYTES", xlsx_path.stat().st_size)
    with pytest.raises(CfsrError, match="uncompressed size is over the limit"):
        read_captions(xlsx_path)


def test_row_writer_escapes_strings_but_not_numbers():
    stream = io.StringIO()
    write_row = create_row_writer(stream)
    write_row(["-1 dog", -0.5, 3])
    assert stream.getvalue() == "'-1 dog,-0.5,3\n"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "line 1: expected a header"),
        ("a.wav,rain\n", "line 1: expected a header"),
        (PREDICTIONS_HEADER, "no clips"),
        (PREDICTIONS_HEADER + 'a,"x\ny"\na,z\n', "line 4: 'a' is repeated"),
        (PREDICTIONS_HEADER + "a,rain, wind\n", "line 2: more cells"),
        (PREDICTIONS_HEADER + 'a,"rain\nb,wind\n', "line 2: a quote"),
        (PREDICTIONS_HEADER + "a\n", "line 2: the row ends before"),
        (PREDICTIONS_HEADER + ",rain\n", "line 2: file_name is empty"),
        ((PREDICTIONS_HEADER + "a,café\n").encode("cp1252"), "line 2: not UTF-8"),
    ],
)
def test_read_predictions_error_gives_file_line_and_cause(csv_path, content, expected_message):
    assert_raises_with_path(read_predictions, write_file(csv_path, content), expected_message)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("file_name,caption\na," + "b " * (MAX_CAPTION_WORDS + 1), "line 2: a caption is longer"),
        ("file_name,caption\na," + "b" * (MAX_CAPTION_CHARACTERS + 1), "longer than the limit"),
        ("file_name,caption_1\na,x\na,y\n", "line 3: 'a' is repeated"),
        ("file_name,caption_1\na, \n", "line 2: 'a' has no caption"),
        ("file_name,caption,Caption\na,x,y\n", "line 1: two columns"),
        ("caption, file_name\nx, a\n", "line 1: a space precedes file_name"),
        ("file_name,caption,caption_1\na,x,y\n", "keep one layout"),
        ("file,reference_1,refrence_2\na,x,y\n", "the column refrence_2 looks like a misspelled"),
        ("file;start;end;caption\na;1,500;9;x\n", "could be 1.500 or 1500"),
        ("file,start,end,caption\na,soon,9,x\n", "line 2, start: 'soon' is not a timestamp"),
        ("file,start,end,caption\na,9,1,x\n", r"line 2: the end \(1 s\) must be after the start"),
        ("file,start,end,caption\na,9,,x\n", "line 2: 'a' has a start, but end is empty"),
        ("file,start_sample,end_sample,caption\n", "in seconds.*got the column end_sample"),
        ("file,folder,caption\na,p,x\na,q,y\n", "line 3: 'a' is in two directories"),
        ("file,split,caption\na,train,x\na,test,y\n", "in another split"),
        ("file,set,caption\na,holdout,x\nb,train,y\n", "line 2: set is 'holdout', but"),
        ("file,caption\na,#NAME?\n", r"line 2: #NAME\? is a spreadsheet error value"),
    ],
    ids=lambda text: text[-24:],
)
def test_read_captions_error_gives_file_line_and_cause(csv_path, content, expected_message):
    assert_raises_with_path(read_captions, write_file(csv_path, content), expected_message)


def test_read_captions_rejects_file_over_size_limit(tmp_path):
    path = tmp_path / "large.csv"
    with path.open("wb") as file:
        file.truncate(MAX_TABLE_BYTES + 1)
    with pytest.raises(CfsrError, match="larger than the limit"):
        read_captions(path)


def test_write_predictions_preserves_every_clotho_file_name(csv_path, real_data):
    name_count = 0
    for table_path in (real_data / "clotho_v2").glob("clotho_captions_*.csv"):
        expected_names = read_file_name_column(table_path)
        write_predictions(csv_path, dict.fromkeys(read_captions(table_path), "rain"))
        assert read_file_name_column(csv_path) == expected_names
        name_count += len(expected_names)
    assert name_count == 5929
