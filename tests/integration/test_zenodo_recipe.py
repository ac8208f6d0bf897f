"""The default recipe, with its downloads served by a stub of Zenodo on the loopback interface."""

import subprocess
import threading
from collections import Counter
from pathlib import Path

import py7zr
import pytest
import soundfile
import yaml
from support.http_server import QuietRequestHandler, serve_http
from support.paths import load_json
from support.recipe import TINY_CLIP_COUNTS
from support.shell import run_shell

from espnet_plugins.cli.main import main
from espnet_plugins.tables.captions import read_predictions
from espnet_plugins.utils.hashing import hash_file
from espnet_plugins.workflows.init_recipe import copy_recipe

FAULTY_ARCHIVE_NAME = "clotho_audio_validation.7z"
SPECIAL_CHARACTER_NAME = " leading, &amp; 5% [odd].wav"
STALL_TIMEOUT_SECONDS = 200


class ZenodoHandler(QuietRequestHandler):
    """Serve the files of `server.directory`.

    If `server.fault` is set, only half of `FAULTY_ARCHIVE_NAME` is sent. With "truncate", the
    Content-Length matches that half. With "stall", the connection then stays open.
    """

    def do_GET(self):
        self.server.requested_paths.append(self.path)
        name = self.path.rpartition("/")[2]
        content = (self.server.directory / name).read_bytes()
        fault = self.server.fault if name == FAULTY_ARCHIVE_NAME else None
        body = content[: len(content) // 2] if fault else content
        self.send_response(200)
        self.send_header("Content-Length", len(content) if fault == "stall" else len(body))
        self.end_headers()
        self.wfile.write(body)
        if fault == "stall":
            self.server.stalled.set()
            self.rfile.read(1)  # Block until the client disconnects.


def rename_first_evaluation_clip(recipe, new_name):
    path = min((recipe.corpus_directory / "evaluation").iterdir())
    path.rename(path.with_name(new_name))

    def rename_clip(captions):
        captions[new_name] = captions.pop(path.name)

    recipe.edit_captions("evaluation", rename_clip)


def shorten_clips(corpus_directory):
    """Keep the first second of each clip, since the default CNN10 is slow to train on a CPU."""
    for path in corpus_directory.rglob("*.wav"):
        samples, sample_rate = soundfile.read(path)
        soundfile.write(path, samples[:sample_rate], sample_rate)


def write_audio_archives(corpus_directory):
    fast_filters = [{"id": py7zr.FILTER_LZMA2, "preset": 0}]
    for split in TINY_CLIP_COUNTS:
        archive_path = corpus_directory / f"clotho_audio_{split}.7z"
        with py7zr.SevenZipFile(archive_path, "w", filters=fast_filters) as archive:
            archive.writeall(corpus_directory / split, split)


def update_download_checksums(config_path, served_directory):
    records = yaml.safe_load(config_path.read_text())
    for record_name in ("clotho_v2", "clotho_v1", "pann"):
        record = records[record_name]
        record["gigabytes"] = 0.1
        record["files"] = {
            name: hash_file(served_directory / name, "md5") for name in record["files"]
        }
    config_path.write_text(yaml.safe_dump(records, sort_keys=False))


@pytest.fixture
def zenodo_server(recipe, tmp_path, stub_weights, monkeypatch):
    """A server of the tiny corpus as Clotho, and of stub PANN weights.

    The working directory is a copy of the recipe in which only `conf/downloads.yaml` is modified.
    """
    served_directory = recipe.corpus_directory
    rename_first_evaluation_clip(recipe, SPECIAL_CHARACTER_NAME)
    shorten_clips(served_directory)
    write_audio_archives(served_directory)
    (served_directory / "Cnn10_mAP=0.380.pth").symlink_to(stub_weights["PANN_WEIGHTS"])
    recipe_directory = tmp_path / "default_recipe"
    copy_recipe(recipe_directory)
    update_download_checksums(recipe_directory / "conf/downloads.yaml", served_directory)

    with serve_http(
        ZenodoHandler,
        directory=served_directory,
        requested_paths=[],
        fault=None,
        stalled=threading.Event(),
    ) as server:
        monkeypatch.chdir(recipe_directory)
        monkeypatch.setenv("ZENODO_URL", server.url)
        monkeypatch.setenv("BERT", stub_weights["BERT"])
        yield server


@pytest.mark.slow
def test_default_recipe_completes_after_kill_during_download(zenodo_server, tmp_path):
    zenodo_server.fault = "stall"
    with subprocess.Popen(["./run.sh"]) as process:
        has_stalled = zenodo_server.stalled.wait(STALL_TIMEOUT_SECONDS)
        process.kill()
    assert has_stalled
    zenodo_server.fault = None
    # The empty cache has no CoreNLP, as on a new user's machine.
    command = "./run.sh --train_args '--max_epoch 1'"
    stdout = run_shell(command, Path.cwd(), CFSR_CACHE=tmp_path / "cache").stdout

    request_counts = Counter(zenodo_server.requested_paths)
    repeated_paths = [path for path, count in request_counts.items() if count > 1]
    assert "/record/3987831/files/Cnn10_mAP=0.380.pth" in request_counts
    assert repeated_paths == [f"/record/4783391/files/{FAULTY_ARCHIVE_NAME}"]
    assert not list(Path("downloads").rglob("*.part*"))
    assert not list(Path("downloads").rglob("*.7z"))

    experiment_directory = Path("exp/clotho_v2")
    decode_directory = experiment_directory / "decode_evaluation"
    assert SPECIAL_CHARACTER_NAME in read_predictions(decode_directory / "predictions.csv")
    assert load_json(experiment_directory / "history.json")[0]["train_loss_proxy"] > 0
    assert "spice" not in load_json(decode_directory / "scores.json")
    assert "install-spice" in stdout
    assert "report.html" in stdout
    assert (experiment_directory / "model.zip").exists()
    assert len(list(experiment_directory.rglob("*.log"))) == 10


def test_stage_1_rejects_truncated_archive_and_downloads_it_again(zenodo_server, capsys):
    zenodo_server.fault = "truncate"
    assert main(["run", "--stop_stage", "1"]) == 1
    assert f"{FAULTY_ARCHIVE_NAME}: the download failed" in capsys.readouterr().err
    assert not list(Path("downloads/clotho_v2").glob(f"*{FAULTY_ARCHIVE_NAME}*"))
    zenodo_server.fault = None
    assert main(["run", "--stop_stage", "1"]) == 0


def test_stage_1_downloads_clotho_v1_and_uses_local_clotho_v2(zenodo_server, monkeypatch):
    assert main(["run", "--stop_stage", "1", "--corpus", "clotho_v1"]) == 0
    assert len(load_json(Path("data/clotho_v1/validation/clips.json"))) == 2

    zenodo_server.requested_paths.clear()
    monkeypatch.setenv("CLOTHO_V2", str(zenodo_server.directory))
    assert main(["run", "--stop_stage", "1"]) == 0
    assert zenodo_server.requested_paths == []
    assert len(load_json(Path("data/clotho_v2/validation/clips.json"))) == 5
