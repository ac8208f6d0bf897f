"""The inputs and output formats of `cfsr caption`, with a stub model."""

import csv
import io
import json

import pytest
import soundfile
import srt
import webvtt
from support.synthetic_reports import read_page_clips
from support.tiny_model import build_tiny_model
from support.tone_model import (
    BELL_HZ,
    CAPTION_BY_FREQUENCY,
    LONG_RECORDING_SEGMENTS,
    MOTOR_HZ,
    SAMPLE_RATE_HZ,
    ToneCaptioner,
    synthesize_tones,
    write_long_recording,
)

from espnet_plugins import Audio2Text
from espnet_plugins.cli.main import main


@pytest.fixture
def run_caption(monkeypatch, capsys):
    """A function that runs `cfsr caption` with the stub model, and returns stdout and stderr."""
    monkeypatch.setattr(Audio2Text, "from_pretrained", lambda *args, **kwargs: ToneCaptioner())

    def run(*arguments, expected_exit_code=0):
        assert main(["caption", "model", *map(str, arguments)]) == expected_exit_code
        return capsys.readouterr()

    return run


@pytest.fixture
def recording_path(tmp_path):
    return write_long_recording(tmp_path / "day.wav")


def parse_csv(text):
    return list(csv.reader(io.StringIO(text)))


def test_caption_of_long_recording_suggests_segments(run_caption, recording_path):
    stdout, stderr = run_caption(recording_path)
    assert parse_csv(stdout)[1:] == [["day.wav", "a bell rings; a motor hums; a bird sings"]]
    assert "--segments" in stderr


def test_caption_writes_segments_as_csv_and_json(run_caption, recording_path):
    header, *rows = parse_csv(run_caption(recording_path, "--segments").out)
    assert header == ["file_name", "start", "end", "caption_predicted"]
    segments = [(float(start), float(end), caption) for _, start, end, caption in rows]
    assert segments == LONG_RECORDING_SEGMENTS
    records = json.loads(run_caption(recording_path, "--segments", "--format", "json").out)
    assert records == [
        dict(zip(header, ["day.wav", *segment], strict=True)) for segment in LONG_RECORDING_SEGMENTS
    ]


def test_caption_applies_min_segment_and_silence_threshold(monkeypatch, capsys, recording_path):
    monkeypatch.setattr(
        "espnet_plugins.inference.audio2text.load_model", lambda name: build_tiny_model()
    )

    def find_segments(*options):
        assert main(["caption", "model", str(recording_path), "--segments", *options]) == 0
        rows = parse_csv(capsys.readouterr().out)[1:]
        return [(float(end) - float(start), caption) for _, start, end, caption in rows]

    assert (pytest.approx(3, abs=0.3), "silence") in find_segments()
    assert min(seconds for seconds, _ in find_segments("--min-segment", "6")) >= 6
    assert find_segments("--silence-threshold", "-10") == [(87, "silence")]


def test_caption_writes_short_subtitles_without_silence(run_caption, recording_path):
    expected = [(0, 4, "[bell rings]"), (7, 12, "[motor hums]"), (82, 87, "[bird sings]")]
    srt_cues = srt.parse(run_caption(recording_path, "--format", "srt").out)
    assert [
        (cue.start.total_seconds(), cue.end.total_seconds(), cue.content) for cue in srt_cues
    ] == expected
    vtt_cues = webvtt.from_string(run_caption(recording_path, "--format", "vtt").out)
    assert [(cue.start_in_seconds, cue.end_in_seconds, cue.text) for cue in vtt_cues] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["night.wav", "--format", "srt"], "got 2 recordings; pass --output DIRECTORY"),
        (["--min-segment", 2], "--min-segment requires --segments"),
        (["--segments", "--nbest", 2], "--nbest cannot be combined"),
        (["--single-file"], "requires --html"),
        (["--html", "night.wav"], "night.wav"),
    ],
)
def test_caption_rejects_conflicting_options(
    run_caption, recording_path, arguments, message, monkeypatch
):
    monkeypatch.chdir(recording_path.parent)
    write_long_recording("night.wav")
    stdout, stderr = run_caption(recording_path, *arguments, expected_exit_code=1)
    assert message in stderr
    assert not stdout


def test_caption_omits_truncated_recording_and_continues(run_caption, recording_path):
    recording_path.with_name("broken.wav").write_bytes(recording_path.read_bytes()[:-100_000])
    stdout, stderr = run_caption(recording_path.parent, "--segments", expected_exit_code=1)
    assert [row[0] for row in parse_csv(stdout)[1:]] == ["day.wav"] * 4
    assert "broken.wav: the file is truncated" in stderr


def test_caption_continues_after_unreadable_files(run_caption, tmp_path):
    names = ["first.wav", "invalid.wav", "missing.wav", "last.wav"]
    for name in ("first.wav", "last.wav"):
        soundfile.write(tmp_path / name, synthesize_tones((1, BELL_HZ)), SAMPLE_RATE_HZ)
    (tmp_path / "invalid.wav").write_text("not audio")
    stdout, stderr = run_caption(*(tmp_path / name for name in names), expected_exit_code=1)
    assert [row[0] for row in parse_csv(stdout)[1:]] == ["first.wav", "last.wav"]
    assert "invalid.wav: cannot be read" in stderr
    assert "missing.wav: no such file" in stderr


def test_caption_of_directory_follows_links_and_lists_skipped_paths(run_caption, tmp_path):
    input_directory = tmp_path / "input"
    linked_directory = tmp_path / "other"
    input_directory.mkdir()
    linked_directory.mkdir()
    motor = synthesize_tones((1, MOTOR_HZ))
    soundfile.write(input_directory / "take.001", motor, SAMPLE_RATE_HZ, format="FLAC")
    soundfile.write(linked_directory / "b.wav", synthesize_tones((1, BELL_HZ)), SAMPLE_RATE_HZ)
    (input_directory / "notes.txt").write_text("dawn")
    (input_directory / "linked").symlink_to(linked_directory)
    (input_directory / "loop").symlink_to(input_directory)

    stdout, stderr = run_caption(input_directory)
    assert parse_csv(stdout)[1:] == [["linked/b.wav", "a bell rings"], ["take.001", "a motor hums"]]
    assert "skipped 2 path(s)" in stderr
    assert "notes.txt" in stderr
    assert "loop (the same directory" in stderr


@pytest.fixture
def kaldi_directory(recording_path):
    directory = recording_path.parent / "data"
    directory.mkdir()
    (directory / "wav.scp").write_text(f"day {recording_path}\n")
    (directory / "segments").write_text("a day 0.5 3\nb day 4.5 6\nc day 78 87\n")
    return directory


def test_caption_of_kaldi_directory_uses_its_segments(run_caption, kaldi_directory, tmp_path):
    rows = parse_csv(run_caption(kaldi_directory).out)
    assert rows[1:3] == [["a", "a bell rings"], ["b", "silence"]]
    page_path = tmp_path / "page.html"
    rows = parse_csv(run_caption(kaldi_directory, "--segments", "--html", page_path).out)
    assert rows[-1] == ["c", "4.0", "9.0", "a bird sings"]
    assert all(caption in page_path.read_text() for caption in CAPTION_BY_FREQUENCY.values())
    last_segment = read_page_clips(page_path)[-1]["segments"][-1]
    assert (last_segment["start"], last_segment["end"]) == (82, 87)


def test_caption_does_not_run_command_in_wav_scp(run_caption, kaldi_directory):
    marker_path = kaldi_directory / "marker"
    (kaldi_directory / "wav.scp").write_text(f"day touch {marker_path} |\n")
    assert "is a command" in run_caption(kaldi_directory, expected_exit_code=1).err
    assert not marker_path.exists()


def test_caption_confidence_is_empty_without_calibration_and_one_for_silence(
    run_caption, recording_path
):
    header, *rows = parse_csv(run_caption(recording_path, "--segments", "--confidence").out)
    assert header[-2:] == ["caption_predicted", "confidence"]
    assert {(row[-2] == "silence", row[-1]) for row in rows} == {(True, "1.0"), (False, "")}
    stderr = run_caption(
        recording_path, "--format", "srt", "--confidence", expected_exit_code=1
    ).err
    assert "--confidence requires --format csv or json" in stderr
