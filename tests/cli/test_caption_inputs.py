"""Pipes, bytes, file objects, tracks, arrays and unusual names as inputs of captioning."""

import csv
import gc
import io
import json
import os
import re
import sys
import tempfile
import threading

import av
import numpy as np
import pytest
import soundfile
from support.tone_model import BELL_HZ, MOTOR_HZ, SAMPLE_RATE_HZ, ToneCaptioner, synthesize_tones

from espnet_plugins import Audio2Text, CfsrError
from espnet_plugins.cli.main import main
from espnet_plugins.inference.clips import Excerpt


@pytest.fixture(scope="module")
def captioner():
    return ToneCaptioner()


@pytest.fixture
def run_caption(captioner, monkeypatch, capsysbinary):
    """A function that runs `cfsr caption`, and returns stdout and stderr as strict UTF-8."""
    monkeypatch.setattr(Audio2Text, "from_pretrained", lambda *args, **kwargs: captioner)

    def run(*arguments, expected_exit_code=0):
        assert main(["caption", "model", *map(str, arguments)]) == expected_exit_code
        return [output.decode() for output in capsysbinary.readouterr()]

    return run


def parse_rows(text):
    return list(csv.reader(io.StringIO(text)))[1:]


def encode_tracks(*frequencies_hz, container_format="mov"):
    """Return a file with a track for each tone. A MOV file has its index at the end."""
    file = io.BytesIO()
    with av.open(file, "w", container_format) as container:
        streams = [
            container.add_stream("pcm_s16le", SAMPLE_RATE_HZ, layout="mono") for _ in frequencies_hz
        ]
        for stream, frequency_hz in zip(streams, frequencies_hz, strict=True):
            samples = (32767 * synthesize_tones((2, frequency_hz))).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(samples[None], layout="mono")
            frame.rate = SAMPLE_RATE_HZ
            container.mux(stream.encode(frame))
    return file.getvalue()


def find_spectrograms(page_path):
    """Return the distinct JPEG images that a page embeds in Base64."""
    return set(re.findall(r"/9j/4[\w+/]+", page_path.read_text()))


def create_fifo(path, content):
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    return path


def test_caption_reads_stdin_and_fifo(run_caption, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(encode_tracks(BELL_HZ))))
    fifo_path = create_fifo(tmp_path / "fifo", encode_tracks(MOTOR_HZ))
    stdout, _ = run_caption("-", fifo_path, "--html", tmp_path / "page.html")
    assert parse_rows(stdout) == [["stdin", "a bell rings"], ["fifo", "a motor hums"]]
    assert len(find_spectrograms(tmp_path / "page.html")) == 2


def test_caption_reads_pipe_by_descriptor_path(run_caption):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "wb") as pipe:
        pipe.write(encode_tracks(BELL_HZ))
    stdout, _ = run_caption(f"/dev/fd/{read_descriptor}")
    os.close(read_descriptor)
    assert parse_rows(stdout) == [[str(read_descriptor), "a bell rings"]]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "stdin: contains no data"),
        (b"text" * 99, "stdin: cannot be read as audio"),
        (encode_tracks(BELL_HZ, container_format="wav")[:9000], "stdin: the file is truncated"),
        (bytes(2**20 + 1), "stdin: is over the limit"),
    ],
    ids=["empty", "text", "truncated", "too_large"],
)
def test_caption_of_invalid_stdin_names_stdin(content, expected_message, run_caption, monkeypatch):
    monkeypatch.setattr("espnet_plugins.audio.spooling.MAX_STREAM_BYTES", 2**20)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    _, stderr = run_caption("-", expected_exit_code=1)
    assert expected_message in stderr


def test_audio2text_reads_streams_and_removes_temporary_files(captioner, tmp_path, monkeypatch):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    content = encode_tracks(BELL_HZ)
    (tmp_path / "a.mov").write_bytes(content)
    with (tmp_path / "a.mov").open("rb") as file:
        fifo_path = create_fifo(tmp_path / "fifo", content)
        for audio in (content, bytearray(content), io.BytesIO(content), file, fifo_path):
            assert captioner(audio) == "a bell rings"
        assert not file.closed
    assert captioner([content, Excerpt(content, (0.5, 1.5))]) == ["a bell rings"] * 2
    gc.collect()
    assert not list(temporary_directory.iterdir())


def test_listen_continues_after_unreadable_file_object(captioner):
    consumed_file = io.BytesIO(encode_tracks(BELL_HZ))
    consumed_file.read()
    clips = [io.StringIO("text"), consumed_file, encode_tracks(BELL_HZ)]
    text_error, position_error, result = captioner.listen(clips)
    assert "binary mode" in str(text_error)
    assert "seek(0)" in str(position_error)
    assert result.captions[0].caption == "a bell rings"


def test_caption_with_track_selects_track(run_caption, tmp_path, caplog):
    path = tmp_path / "a.mov"
    path.write_bytes(encode_tracks(0, BELL_HZ))
    assert parse_rows(run_caption(path)[0]) == [["a.mov", "silence"]]
    assert "--track" in caplog.text
    stdout, _ = run_caption(tmp_path, "--track", 2, "--html", tmp_path / "page.html")
    assert parse_rows(stdout) == [["a.mov", "a bell rings"]]
    run_caption(path, "--track", 1, "--html", tmp_path / "silent.html")
    assert find_spectrograms(tmp_path / "page.html") != find_spectrograms(tmp_path / "silent.html")


def test_audio2text_rejects_two_unrelated_rows_and_accepts_stereo(captioner):
    bell = synthesize_tones((1, BELL_HZ))
    rows = np.stack([bell, synthesize_tones((1, MOTOR_HZ))])
    with pytest.raises(CfsrError, match=r"two clips.*list\(array\).*array\.T"):
        captioner(rows, SAMPLE_RATE_HZ)
    assert captioner(list(rows), SAMPLE_RATE_HZ) == ["a bell rings", "a motor hums"]
    for right_channel in (bell, -0.3 * bell, np.roll(bell, 2), 0 * bell):
        assert captioner(np.stack([bell, right_channel]), SAMPLE_RATE_HZ) == "a bell rings"


def test_caption_escapes_name_that_is_not_utf8(run_caption, tmp_path):
    for name in (b"caf\xe8.mov", b"caf\xe9.mov", "café.mov".encode()):
        (tmp_path / os.fsdecode(name)).write_bytes(encode_tracks(BELL_HZ))
    expected = {"caf%E8.mov", "caf%E9.mov", "café.mov"}
    assert {name for name, _ in parse_rows(run_caption(tmp_path)[0])} == expected
    records = json.loads(run_caption(*tmp_path.iterdir(), "--format", "json")[0])
    assert {record["file_name"] for record in records} == expected


def test_caption_skips_system_directories_unless_given(run_caption, tmp_path):
    names = ["recycled/a.wav", ".Trashes/501/b.wav", "$Recycle.Bin/S-1/c.wav", ".trashed-17-d.wav"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / name, synthesize_tones((1, BELL_HZ)), SAMPLE_RATE_HZ)
    stdout, stderr = run_caption(tmp_path)
    assert parse_rows(stdout) == [["recycled/a.wav", "a bell rings"]]
    assert "skipped 3 path(s)" in stderr
    assert parse_rows(run_caption(tmp_path / ".Trashes")[0]) == [["501/b.wav", "a bell rings"]]
