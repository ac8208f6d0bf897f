"""`--output` of `cfsr caption`, with a stub that needs no audio."""

import json
import os
import signal
import stat
from pathlib import Path

import pytest
import srt

from espnet_plugins import Audio2Text, CfsrError, Segment
from espnet_plugins.cli.main import main
from espnet_plugins.cli.output import Output
from espnet_plugins.inference.audio2text import CaptionResult
from espnet_plugins.inference.results import ScoredCaption

TABLE = "file_name,caption_predicted\na.wav,a\n"
OLD_TABLE = "file_name,start,end,label,probability\n"


class FileContentCaptioner:
    """Captions a file with its text, except for the names that cause a failure."""

    accepts_audio = True

    def listen(self, clips, segments):
        for clip in clips:
            if clip.path.stem == "interrupt":
                raise KeyboardInterrupt
            if clip.path.stem == "terminate":
                assert callable(signal.getsignal(signal.SIGTERM))
                signal.raise_signal(signal.SIGTERM)
            if not clip.path.exists():
                yield CfsrError(f"{clip}: no such file")
                continue
            caption = clip.path.read_text()
            timed_captions = [Segment(0, 2, caption)] if segments else []
            yield CaptionResult([ScoredCaption(caption, 0)], timed_captions)


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.setattr(Audio2Text, "from_pretrained", lambda *_, **__: FileContentCaptioner())
    monkeypatch.chdir(tmp_path)
    write_files({"a.wav": "a"})


def write_files(text_by_name):
    for name, text in text_by_name.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def read_files():
    return {str(path): path.read_text() for path in Path().rglob("*") if path.is_file()}


def run_caption(*arguments):
    return main(["caption", "model.zip", *arguments])


def test_output_replaces_table_through_link_and_keeps_permissions(capsys):
    write_files({"private.csv": OLD_TABLE})
    Path("private.csv").chmod(0o600)
    Path("link.csv").symlink_to("private.csv")
    assert run_caption("a.wav", "--output", "link.csv") == 0
    assert read_files() == {"a.wav": "a", "private.csv": TABLE, "link.csv": TABLE}
    assert Path("link.csv").is_symlink()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600
    assert not capsys.readouterr().out


def test_output_suffix_selects_format_and_name_may_be_long():
    name = f"new/{'x' * 250}.JSON"
    assert run_caption("a.wav", "--output", name) == 0
    assert run_caption("a.wav", "--output", name, "--confidence") == 0
    assert run_caption("a.wav", "--output", name) == 0
    assert json.loads(Path(name).read_text()) == [{"file_name": "a.wav", "caption_predicted": "a"}]


def test_output_to_pipe_is_written_directly():
    read_descriptor, write_descriptor = os.pipe()
    assert run_caption("a.wav", "--output", f"/dev/fd/{write_descriptor}") == 0
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as pipe:
        assert pipe.read() == TABLE


@pytest.mark.parametrize(
    ("inputs", "exit_code"), [(["a.wav", "interrupt.wav"], 130), (["missing.wav"], 1)]
)
def test_output_of_unsuccessful_job_keeps_previous_table(inputs, exit_code):
    write_files({"table.csv": OLD_TABLE})
    assert run_caption(*inputs, "--output", "table.csv") == exit_code
    assert read_files() == {"a.wav": "a", "table.csv": OLD_TABLE}


def test_json_on_stdout_is_closed_after_sigint_and_sigterm(capsys):
    assert run_caption("a.wav", "interrupt.wav", "--format", "json") == 130
    assert len(json.loads(capsys.readouterr().out)) == 1
    with pytest.raises(SystemExit, match="143"):
        run_caption("a.wav", "terminate.wav", "--format", "json")
    assert len(json.loads(capsys.readouterr().out)) == 1
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output", "b.wav"], "not a table written by cfsr"),
        (["--output", "annotated.csv"], "not a table written by cfsr"),
        (["--output", "a.wav", "--overwrite"], "also uses this file"),
        (["--output", "link.csv", "--overwrite"], "also uses this file"),
        (["--output", "model.zip", "--overwrite"], "also uses this file"),
        (["--output", "page.html", "--html", "page.html"], "also uses this file"),
        (["--output", "."], "must be a file"),
        (["--output", "a.wav/table.csv"], "cannot create a file"),
        (["--output", "dialogue.srt"], "exists with other content"),
        (["b.wav", "--output", "both.srt"], "pass --output DIRECTORY"),
        (["--overwrite"], "requires --output"),
    ],
)
def test_output_that_would_lose_data_is_rejected(options, message, capsys):
    write_files({"b.wav": "b", "model.zip": "weights", "dialogue.srt": "Hello"})
    write_files({"annotated.csv": "file_name,caption_predicted,notes\n"})
    Path("link.csv").hardlink_to("a.wav")
    files = read_files()
    assert run_caption("a.wav", *options) == 1
    assert message in capsys.readouterr().err
    assert read_files() == files


def test_subtitles_of_directory_keep_existing_files_and_can_be_repeated(monkeypatch, capsys):
    monkeypatch.setattr(
        "espnet_plugins.inference.caption_inputs.is_audio_file", lambda path: path.suffix != ".srt"
    )
    write_files({"in/x.mp4": "dog", "in/x.mkv": "cat", "in/day/y.mp4": "cow", "in/z.mp4": "hen"})
    write_files({"in/z.srt": "Hello"})
    assert run_caption("in", "--format", "srt", "--output", "in") == 1
    assert "in/z.srt: exists with other content" in capsys.readouterr().err
    assert Path("in/z.srt").read_text() == "Hello"
    expected = {"x.mp4.srt": "[dog]", "x.mkv.srt": "[cat]", "day/y.srt": "[cow]"}
    for name, text in expected.items():
        assert [cue.content for cue in srt.parse(Path("in", name).read_text())] == [text]

    assert run_caption("in", "--format", "srt", "--output", "in", "--overwrite") == 0
    assert "[hen]" in Path("in/z.srt").read_text()
    assert run_caption("in", "--format", "srt", "--output", "in") == 0


def test_assign_paths_of_similar_names_are_distinct_and_inside_directory():
    expected = {
        "a.mp4": "a.mp4.2.srt",
        "A.mp4": "A.mp4.3.srt",
        "a.mp4.mkv": "a.mp4.srt",
        "caf\u00e9.mp4": "caf\u00e9.mp4.srt",
        "cafe\u0301.mkv": "cafe\u0301.mkv.srt",
        "../../b.mp4": "b.srt",
        "/videos/c.mp4": "videos/c.srt",
        "..": "clip.srt",
    }
    paths = Output("srt", Path("out"), is_directory=True).assign_paths(list(expected))
    assert paths == [Path("out", name) for name in expected.values()]
