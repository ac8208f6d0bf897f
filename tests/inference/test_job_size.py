"""The default device for captioning depends on the sizes of the job and of the model."""

import os

import numpy as np
import pytest
import soundfile
import torch
from support.devices import simulate_gpus
from support.tone_model import build_tiny_model

from espnet_plugins import Audio2Text
from espnet_plugins.inference.clips import Excerpt
from espnet_plugins.inference.job_size import estimate_seconds
from espnet_plugins.models.frontends.extractor import FeatureExtractor


@pytest.fixture(autouse=True)
def simulated_gpu(monkeypatch):
    simulate_gpus(monkeypatch, 1)


def build_audio2text(device=None, is_tiny=False):
    """Return a captioner whose networks record their moves in `networks.devices`."""
    audio2text = Audio2Text(build_tiny_model(), device)
    networks = audio2text.networks
    networks.devices = []
    networks.to = networks.devices.append
    if not is_tiny:
        networks["unused"] = torch.nn.Linear(1000, 1000, device="meta")
    return audio2text


@pytest.mark.parametrize(
    ("clip_counts", "expected_moves"),
    [([1], []), ([47], []), ([48], ["cuda"]), ([30, 30, 30], ["cuda"])],
)
def test_default_device_with_many_clips_is_gpu(clip_counts, expected_moves):
    audio2text = build_audio2text()
    for clip_count in clip_counts:
        audio2text.caption_features(torch.zeros(1, 1) for _ in range(clip_count))
    assert audio2text.networks.devices == expected_moves
    assert audio2text.device == ("cuda" if expected_moves else "cpu")


@pytest.mark.parametrize(("seconds", "expected_device"), [(899, "cpu"), (900, "cuda")])
def test_default_device_with_long_recording_is_gpu(seconds, expected_device, tmp_path, monkeypatch):
    extractor_devices = []

    def build_cpu_extractor(frontend, device):
        extractor_devices.append(device)
        return FeatureExtractor(frontend)

    monkeypatch.setattr("espnet_plugins.inference.audio2text.FeatureExtractor", build_cpu_extractor)
    soundfile.write(tmp_path / "long.wav", np.zeros(seconds * 1000), 1000)
    audio2text = build_audio2text()
    audio2text.listen([tmp_path / "missing.wav"])
    audio2text.listen([tmp_path / "long.wav"])
    assert audio2text.device == extractor_devices[-1] == expected_device


@pytest.mark.parametrize("arguments", [{"device": "cpu"}, {"is_tiny": True}])
def test_large_job_with_tiny_model_or_requested_cpu_stays_on_cpu(arguments):
    audio2text = build_audio2text(**arguments)
    errors = list(audio2text.listen(f"missing_{index}.wav" for index in range(60)))
    assert audio2text.device == "cpu"
    assert len(errors) == 60
    assert all(f"missing_{index}.wav" in str(error) for index, error in enumerate(errors))


def test_estimate_seconds_does_not_open_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    assert estimate_seconds(Excerpt(tmp_path / "pipe.wav")) == 0
