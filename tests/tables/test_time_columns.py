"""Time columns in any naming convention, and times in workbooks."""

from datetime import time, timedelta

import openpyxl
import pytest

from espnet_plugins.errors import CfsrError
from espnet_plugins.scoring.pairing import read_caption_pairs
from espnet_plugins.tables.captions import read_captions, write_predictions


def write_time_table(directory, columns, *rows):
    path = directory / "log.csv"
    path.write_text("\n".join([f"file;caption;{columns}", *(f"a;x;{row}" for row in rows)]))
    return path


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        *[
            (columns, "30;90")
            for columns in (
                *("seg_start;seg_end", "tmin;tmax", "xmin;xmax", "t0;t1", "In;Out", "start;finish"),
                *("Event Start (s);Event End (s)", "segStart;segEnd", "event_onset;event_offset"),
                *("start_offset;end_offset", "time_from;time_to", "Début;Fin", "t_min;t_max"),
                *("start_timestamp;end_timestamp", "start_time_secs;stop_time_secs"),
            )
        ],
        ("start;dur", "30;60"),
        ("offset;length", "30;60"),
        ("time;duration", "0:30;60"),
        ("event_start;duration", "30;60"),
        ("start;dur_ms", "30;60000"),
        ("start_msec;end_msec", "30000;90000"),
        ("startMillis;durationMillis", "30000;60000"),
        ("start_us;end_us", "30000000;90000000"),
        ("start (min);end (min)", "0.5;1.5"),
        ("seg_start (mm:ss);seg_end (mm:ss)", "0:30;1:30"),
        ("start;offset;end", "30;40;90"),
        ("start_sample;end_sample;seg_start;seg_end", "1;2;30;90"),
    ],
)
def test_read_captions_reads_time_columns_with_their_unit(columns, cells, tmp_path):
    assert read_captions(write_time_table(tmp_path, columns, cells)) == {"a@30-90": ["x"]}


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("source_start;source_end", ["30;90", "30;90"]),
        ("work_start;work_end", ["2024-01-01 10:00;2024-01-01 10:05", "2024-01-02;2024-01-03"]),
        ("timestamp;duration", ["1700000000;5", "1700000099;5"]),
        ("gender;weekend;length;annotator;work_time", ["1;0;5;1;30", "2;1;6;2;40"]),
        ("freq_min;freq_max;caption_length", ["1;2;3", "3;4;5"]),
    ],
)
def test_read_captions_ignores_columns_that_are_not_positions(columns, rows, tmp_path):
    assert read_captions(write_time_table(tmp_path, columns, *rows)) == {"a": ["x", "x"]}


@pytest.mark.parametrize(
    ("columns", "rows", "message"),
    [
        ("seg_start", ["0", "5"], "line 3: seg_start is '5', which may select a part of 'a'"),
        ("Time (s)", ["0", "5"], "may select a part"),
        ("source_start;source_end", ["0;5", "5;9"], "may select a part"),
        ("time", ["0:05-0:12"], "may select a part"),
        ("seg_start_frame;seg_end_frame", ["0;5"], "got the column seg_end_frame"),
        ("seg_start;seg_end;event_start;event_end", ["0;9;1;2"], "both seg_start and event_start"),
        ("start_min;start_sec;end_min;end_sec", ["1;5;2;9"], "may be parts of one time"),
        ("start_ms;end_ms", ["0:05;0:09"], "expected a number in the column's unit"),
        ("seg_start;seg_end", ["1m5s;1m9s"], "'1m5s' is not a timestamp"),
    ],
)
def test_read_captions_rejects_ambiguous_times(columns, rows, message, tmp_path):
    with pytest.raises(CfsrError, match=message):
        read_captions(write_time_table(tmp_path, columns, *rows))


@pytest.mark.parametrize("columns", ["start;end", "seg_start;seg_end"])
def test_references_with_one_range_per_file_match_predictions_by_file(columns, tmp_path):
    write_predictions(tmp_path / "p.csv", {"a.wav": "y"})
    pairs = read_caption_pairs(write_time_table(tmp_path, columns, "30;40"), tmp_path / "p.csv")
    assert pairs.predictions == {"a": "y"}


def write_workbook(directory, end, number_format):
    workbook = openpyxl.Workbook()
    workbook.active.append(["file", "start", "end", "caption"])
    workbook.active.append(["a", 0, end, "x"])
    workbook.active["C2"].number_format = number_format
    workbook.save(directory / "log.xlsx")
    return directory / "log.xlsx"


@pytest.mark.parametrize(
    ("end", "number_format", "expected_seconds"),
    [
        (time(1, 15), "h:mm", 75),
        (time(1, 15), "[$-es-ES]hh:mm;@", 75),
        (timedelta(hours=25, minutes=30), "[h]:mm", 1530),
        (time(1, 15), "h:mm:ss", 4500),
        (time(0, 1, 15, 500_000), "mm:ss.0", 75.5),
    ],
)
def test_read_captions_reads_workbook_time_as_shown(end, number_format, expected_seconds, tmp_path):
    path = write_workbook(tmp_path, end, number_format)
    assert list(read_captions(path)) == [f"a@0-{expected_seconds}"]


@pytest.mark.parametrize(
    ("end", "number_format"), [(time(0, 1, 15), "h:mm"), (time(1, 15), "mm:ss")]
)
def test_read_captions_rejects_workbook_time_with_hidden_field(end, number_format, tmp_path):
    with pytest.raises(
        CfsrError, match=f"row 2, end: .*ambiguous in the cell format {number_format}"
    ):
        read_captions(write_workbook(tmp_path, end, number_format))


def test_excel_times_field_case_gives_seconds(real_data):
    assert read_captions(real_data / "field_cases/excel-times/s.xlsx") == {"a.wav@5-12": ["A dog"]}
