"""`cfsr` with `base` on the field cases of containers, pipes and file names."""

import csv
import io
import os
import tarfile
import threading

import pytest

from espnet_plugins import Audio2Text, AudioTagger
from espnet_plugins.cli.main import main


@pytest.fixture
def field_cases(real_data):
    return real_data / "field_cases"


def run_caption(capsys, *arguments):
    """Return the rows that `cfsr caption base` prints."""
    assert main(["caption", "base", *map(str, arguments)]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def find_start_seconds(rows, word):
    return next(float(row["start"]) for row in rows if word in row["caption_predicted"])


@pytest.mark.parametrize("name", ["late.mkv", "late_control.mkv"])
def test_segments_of_late_audio_track_have_video_times(field_cases, capsys, name):
    rows = run_caption(capsys, field_cases / "sound-starts-late" / name, "--segments")
    assert 4.9 <= find_start_seconds(rows, "rooster") <= 5.5


def test_segments_after_timestamp_gap_have_video_times(field_cases, capsys):
    rows = run_caption(capsys, field_cases / "timestamp-gap/gap.mkv", "--segments")
    assert find_start_seconds(rows, "dog") < 1
    assert 13 <= find_start_seconds(rows, "rooster") <= 14
    assert float(rows[-1]["end"]) == pytest.approx(18, abs=0.1)


def test_track_option_selects_second_track(field_cases, capsys, caplog):
    path = field_cases / "other-track/first_silent.mkv"
    assert main(["caption", "base", str(path)]) == 0
    assert "--track" in capsys.readouterr().err + caplog.text
    (row,) = run_caption(capsys, path, "--track", 2)
    assert "rooster" in row["caption_predicted"]


def test_audio_on_piped_standard_input_is_captioned(field_cases, capsys, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()

    def write_audio():
        with os.fdopen(write_descriptor, "wb") as pipe:
            pipe.write((field_cases / "piped-input/dog.wav").read_bytes())

    threading.Thread(target=write_audio, daemon=True).start()
    with os.fdopen(read_descriptor) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        (row,) = run_caption(capsys, "-")
    assert "dog" in row["caption_predicted"]


def test_name_that_is_not_utf8_gives_table_that_score_reads(field_cases, tmp_path, capsys):
    with tarfile.open(field_cases / "name-not-utf8/audio.tar") as archive:
        archive.extractall(tmp_path / "audio", filter="data")
    assert main(["caption", "base", str(tmp_path / "audio")]) == 0
    table = capsys.readouterr().out
    assert len(table.splitlines()) == 3
    predictions = tmp_path / "predictions.csv"
    references = tmp_path / "references.csv"
    predictions.write_text(table, encoding="utf-8")
    references.write_text(table.replace("caption_predicted", "caption"), encoding="utf-8")
    tables = ["--references", str(references), "--predictions", str(predictions)]
    assert main(["score", *tables, "--metrics", "rouge_l"]) == 0
    assert "100.0" in capsys.readouterr().out


def test_events_and_subtitles_after_timestamp_gap_have_video_times(field_cases):
    path = field_cases / "timestamp-gap/gap.mkv"
    event_by_label = {event.label: event for event in AudioTagger().detect_events(path)}
    assert event_by_label["Dog"].end <= 6
    assert 13 <= event_by_label["Chicken, rooster"].start <= 14
    dog_cue, rooster_cue = Audio2Text.from_pretrained("base").generate_subtitles(path)
    assert (dog_cue.text, rooster_cue.text) == ("[dog barks]", "[rooster crows]")
    assert dog_cue.start < 1
    assert 13 <= rooster_cue.start <= 14
