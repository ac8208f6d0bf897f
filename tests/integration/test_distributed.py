"""Captioner training in two processes on gloo, through the launcher of cmd.sh."""

import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
from support.paths import load_json

from espnet_plugins.corpora.data_directory import read_prepared_clips

# Each worker logs the (clip, caption) pairs that it trains on, and the first run blocks in epoch 2.
SITECUSTOMIZE = """
import os, pathlib, time
if "RANK" in os.environ:
    from espnet_plugins.training import checkpoints
    from espnet_plugins.training.dataset import ClipDataset

    original_getitem = ClipDataset.__getitem__
    original_back_up = checkpoints.back_up_checkpoint

    def log_and_get_item(self, key):
        clip_id, caption_indices = key
        if self.has_name("centroid"):
            with open(f"pairs{os.environ['RANK']}.txt", "a") as file:
                file.writelines(f"{clip_id}-{index}\\n" for index in caption_indices)
        return original_getitem(self, key)

    def block_once_and_back_up(directory):
        if (directory / "checkpoint.pth").exists() and not pathlib.Path("blocked").exists():
            pathlib.Path("blocked").touch()
            time.sleep(600)
        original_back_up(directory)

    ClipDataset.__getitem__ = log_and_get_item
    checkpoints.back_up_checkpoint = block_once_and_back_up
"""


def test_two_processes_resume_after_kill_and_validate_like_one(recipe, monkeypatch, on_cpu):
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    torchrun = Path(sys.executable).with_name("torchrun")
    options = f"--no-python --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port}"
    monkeypatch.setenv("CFSR_LAUNCHER", f"{torchrun} {options}")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("PYTHONPATH", str(recipe.directory))
    (recipe.directory / "sitecustomize.py").write_text(SITECUSTOMIZE)
    recipe.update_config(captions_per_clip=2, inference_model="latest.pth")

    command = ["./run.sh", *recipe.build_arguments()[1:]]
    with subprocess.Popen(command, cwd=recipe.directory) as first_run:
        while not (recipe.directory / "blocked").exists():
            assert first_run.poll() is None
            time.sleep(0.1)
        children = psutil.Process(first_run.pid).children(recursive=True)
        assert recipe.get_exit_code() == 1  # the first run holds the lock
        first_run.kill()
    _, survivors = psutil.wait_procs(children, timeout=20)
    assert len(children) >= 3
    assert all(process.status() == "zombie" for process in survivors)

    for path in recipe.directory.glob("pairs*.txt"):
        path.unlink()
    recipe.run("--stop_stage", 9)
    pair_counts = Counter()
    for rank in range(2):
        pair_counts.update((recipe.directory / f"pairs{rank}.txt").read_text().split())
    clips = read_prepared_clips(recipe.directory / "data/tiny/development")
    # The resumed run had two of the three epochs left.
    assert pair_counts == {f"{clip.id}-{index}": 2 for clip in clips for index in range(5)}
    experiment = recipe.experiment_directory
    distributed_score = load_json(experiment / "history.json")[-1]["valid_cider_d"]
    single_process_score = load_json(experiment / "decode_validation/scores.json")["cider_d"]
    assert single_process_score > 0
    assert distributed_score == pytest.approx(single_process_score)
