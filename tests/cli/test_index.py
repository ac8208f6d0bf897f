"""`cfsr caption --index` and `cfsr search`, with a stub model."""

import csv
import io
import json
import sys
from pathlib import Path

import pytest
from support.archives import write_archive
from support.tone_model import ToneCaptioner, write_long_recording

from espnet_plugins import Audio2Text
from espnet_plugins.cli import caption_runner
from espnet_plugins.cli.main import main


@pytest.fixture
def run_cfsr(monkeypatch, capsys, tmp_path):
    """A function that runs `cfsr` beside the directory `audio`, and returns stdout and stderr."""
    monkeypatch.setattr(Audio2Text, "from_pretrained", lambda *args, **kwargs: ToneCaptioner())
    monkeypatch.chdir(tmp_path)
    write_archive(Path("audio"), ["=motor.wav", "sub/bell.wav", "bird.wav"])

    def run(*arguments, expected_exit_code=0):
        assert main(arguments) == expected_exit_code
        return capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "options", [(), ("--nbest", "2", "--confidence"), ("--segments", "--format", "json")]
)
def test_caption_with_index_writes_same_table_as_without(run_cfsr, options):
    command = ("caption", "model", "audio", *options)
    expected = run_cfsr(*command).out
    for summary in ("3 clip(s) captioned, 0 reused", "0 clip(s) captioned, 3 reused"):
        stdout, stderr = run_cfsr(*command, "--index", "audio/index.db")
        assert stdout == expected
        assert stderr == f"cfsr: index: {summary}, 0 deleted or moved\n"


def test_caption_of_stdin_is_reused_but_not_searchable(run_cfsr, monkeypatch):
    for summary in ("1 clip(s) captioned", "1 reused"):
        stdin = io.TextIOWrapper(io.BytesIO(Path("audio/bird.wav").read_bytes()))
        monkeypatch.setattr(sys, "stdin", stdin)
        stdout, stderr = run_cfsr("caption", "model", "-", "--index", "index.db")
        assert stdout.splitlines()[1:] == ["stdin,a bird sings"]
        assert summary in stderr
        assert "a search omits it" in stderr
    assert run_cfsr("search", "index.db", "a bird").out.count("\n") == 1


def test_caption_refuses_output_that_is_the_index(run_cfsr):
    command = ("caption", "model", "audio", "--index", "index.db")
    run_cfsr(*command)
    stderr = run_cfsr(*command, "--output", "index.db", "--overwrite", expected_exit_code=1).err
    assert "also uses this file" in stderr
    assert "3 reused" in run_cfsr(*command).err


@pytest.mark.parametrize(("limit", "value"), [("CLIP_COUNT", 3), ("SECONDS", 0)])
def test_only_long_job_without_index_mentions_option(run_cfsr, monkeypatch, limit, value):
    short_job = run_cfsr("caption", "model", "audio")
    assert not short_job.err
    monkeypatch.setattr(caption_runner, f"_LONG_JOB_{limit}", value)
    long_job = run_cfsr("caption", "model", "audio")
    assert (long_job.out, long_job.err.count("--index")) == (short_job.out, 1)
    assert "--index" not in run_cfsr("caption", "model", "audio", "--index", "index.db").err


def test_search_writes_moment_of_long_recording(run_cfsr):
    path = write_long_recording(Path("day.wav").absolute())
    run_cfsr("caption", "model", "day.wav", "--index", "index.db")
    stdout, stderr = run_cfsr("search", "index.db", "birds", "singing", "--top", "1")
    header, (name, start, end, score, caption) = csv.reader(io.StringIO(stdout))
    assert header == ["file_name", "start", "end", "score", "caption_predicted"]
    assert (name, float(start), float(end), caption) == ("day.wav", 82, 87, "a bird sings")
    assert 0.5 < float(score) <= 1
    assert not stderr
    rows = json.loads(run_cfsr("search", "index.db", "bird", "--format", "json", "--paths").out)
    assert rows[0]["path"] == str(path)


def test_search_escapes_formula_in_file_name(run_cfsr):
    run_cfsr("caption", "model", "audio", "--index", "index.db")
    assert "\n'=motor.wav," in run_cfsr("search", "index.db", "a motor hums").out


def test_search_keeps_query_as_text_and_reports_no_match(run_cfsr):
    run_cfsr("caption", "model", "audio", "--index", "index.db")
    query = "\"'); DROP TABLE clips; <script>xyzzy()</script> \udce9"
    stderr = run_cfsr("search", "index.db", query, "--html", "hits.html").err
    assert f"nothing matches {query!r} well" in stderr
    assert "unknown words" in stderr
    page = Path("hits.html").read_text()
    assert "&lt;script&gt;xyzzy()" in page
    assert "<script>xyzzy" not in page
    assert "sub/bell.wav" in run_cfsr("search", "index.db", "a bell").out
