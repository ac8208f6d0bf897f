"""Oversized input is rejected under memory and CPU limits that processing it would exceed."""

import struct
import subprocess
import sys
import zipfile

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

# The limits apply after the imports: 200 MiB of additional address space and 10 s of CPU time.
LIMITED_MAIN_SCRIPT = """
import resource
import sys
import time

import psutil

from espnet_plugins.cli.main import main

if sys.argv[1] == "caption":
    import torch

    import espnet_plugins.audio.backends.selection
    import espnet_plugins.cli.caption_runner

    torch.set_num_threads(1)
    torch.cuda.is_available()  # The CUDA driver reserves address space.
else:
    import espnet_plugins.scoring.scorer

max_bytes = psutil.Process().memory_info().vms + 200 * 2**20
max_seconds = int(time.process_time()) + 10
resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
resource.setrlimit(resource.RLIMIT_CPU, (max_seconds, max_seconds))
sys.exit(main(sys.argv[1:]))
"""


def get_error_under_limits(*arguments):
    """Run `cfsr` under the limits, check that it fails without a traceback, and return stderr."""
    command = [sys.executable, "-c", LIMITED_MAIN_SCRIPT, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process.stderr


def write_sparse_wav(path, seconds):
    """Write 16-bit mono silence at 8 kHz as a sparse file."""
    sample_rate = 8000
    bytes_per_sample = 2
    data_size = seconds * sample_rate * bytes_per_sample
    # The fields are the PCM format tag, channels, sample rate, byte rate, block size and bit depth.
    format_chunk = struct.pack(
        "<HHIIHH", 1, 1, sample_rate, sample_rate * bytes_per_sample, bytes_per_sample, 16
    )
    with path.open("wb") as file:
        file.write(b"RIFF" + struct.pack("<I", data_size + 36) + b"WAVE")
        file.write(b"fmt " + struct.pack("<I", len(format_chunk)) + format_chunk)
        file.write(b"data" + struct.pack("<I", data_size))
        file.truncate(file.tell() + data_size)


def test_caption_rejects_recording_over_duration_limit(completed_recipe, tmp_path):
    write_sparse_wav(tmp_path / "long.wav", seconds=25 * 3600)
    model_path = completed_recipe.experiment_directory / "model.zip"
    stderr = get_error_under_limits("caption", model_path, tmp_path / "long.wav", "--device", "cpu")
    assert "long.wav: lasts 90000 s, over the limit of 86400 s" in stderr


def test_caption_rejects_packed_model_over_size_limit(tmp_path):
    model_path = tmp_path / "large.zip"
    with (
        zipfile.ZipFile(model_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("model.json", "w") as member,
    ):
        for _ in range(300):
            member.write(bytes(2**20))
    assert "over the limit" in get_error_under_limits("caption", model_path, "a.wav")


def test_score_rejects_reference_over_length_limit(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(f"file_name,caption_1,caption_predicted\na.wav,{'a ' * 50_000},b\n")
    stderr = get_error_under_limits("score", "--references", path, "--predictions", path)
    assert "a.csv" in stderr
    assert "200 words" in stderr
