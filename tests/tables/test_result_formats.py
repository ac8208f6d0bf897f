"""The formats in which commands write their results."""

import csv
import io
import json
import os

import pytest
import srt
import webvtt

from espnet_plugins import CfsrError, Cue, write_subtitles
from espnet_plugins.tables.formats.subtitles import format_srt, format_vtt
from espnet_plugins.tables.row_writers import ROW_WRITERS


def test_row_writers_escape_formulas_and_invalid_bytes():
    file_name = os.fsdecode(b"=\xff.wav")
    outputs = {name: io.StringIO() for name in ROW_WRITERS}
    for name, output in outputs.items():
        ROW_WRITERS[name](["file_name"], [[file_name]], output)
    assert list(csv.reader(outputs["csv"].getvalue().splitlines()))[1] == [f"'{file_name}"]
    assert json.loads(outputs["json"].getvalue().encode()) == [{"file_name": file_name}]


def test_subtitle_formats_keep_markup_and_empty_lines_as_text():
    cues = [Cue(3599.9996, 90_000.25, "<b>a & b</b> {\\an8}\n\n00:01 --> x")]
    (cue,) = srt.parse(format_srt(cues))
    assert (cue.start.total_seconds(), cue.end.total_seconds()) == (3600, 90_000.25)
    assert "a & b" in cue.content
    assert not set(cue.content) & set("<>{}")
    assert format_vtt(cues) == (
        "WEBVTT\n\n01:00:00.000 --> 25:00:00.250\n"
        "&lt;b&gt;a &amp; b&lt;/b&gt; {\\an8}\n00:01 --&gt; x\n\n"
    )


def test_write_subtitles_replaces_other_content_only_with_overwrite(tmp_path):
    path = tmp_path / "film.VTT"
    write_subtitles(path, [Cue(0, 2, "[dog barks]\n[rain falls]")])
    with pytest.raises(CfsrError, match="exists with other content"):
        write_subtitles(path, [Cue(0, 2, "[cat meows]")])
    assert [cue.lines for cue in webvtt.read(path)] == [["[dog barks]", "[rain falls]"]]
    write_subtitles(path, [Cue(0, 2, "[cat meows]")], overwrite=True)
    assert [cue.text for cue in webvtt.read(path)] == ["[cat meows]"]
    with pytest.raises(CfsrError, match=r"must be \.srt or \.vtt, got '\.ass'"):
        write_subtitles(tmp_path / "film.ass", [])
