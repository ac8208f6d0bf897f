"""Tests of the CED tagger and its frontend."""

import pytest
import torch
from support.batches import run_batch, run_single_clip
from support.paths import load_json

from espnet_plugins import CfsrError
from espnet_plugins.audio.loading import read_audio
from espnet_plugins.models.frontends.ced import SAMPLE_RATE_HZ, CedFrontend

FRAME_SIZE = 192


def test_ced_on_real_clips_matches_probabilities_of_authors_export(real_data):
    frontend = CedFrontend(output="tags")
    expected_by_clip = load_json(real_data / "ced_tiny" / "expected_probabilities.json")
    assert len(expected_by_clip) == 4
    for clip_name, expected in expected_by_clip.items():
        waveform = torch.from_numpy(read_audio(real_data / clip_name, SAMPLE_RATE_HZ))
        # The export is quantized to int8, which moves a probability by up to 0.07.
        actual = run_single_clip(frontend, waveform)
        torch.testing.assert_close(actual, torch.tensor([expected]), atol=0.07, rtol=0)


def test_ced_frontend_at_length_limits_gives_one_frame_per_patch():
    frontend = CedFrontend(output="both", pretrained=False)
    # 161,760 samples are 1,012 mel frames, the most that one window holds.
    clips = [torch.randn(length) / 10 for length in (1, 161_760, 161_761)]
    features = run_batch(frontend, clips)
    assert [tuple(rows.shape) for rows in features] == [
        (frame_count, FRAME_SIZE + 527) for frame_count in (1, 63, 31 + 31)
    ]


def test_ced_frontend_with_corrupt_weights_raises(tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    monkeypatch.setenv("CED_TINY_WEIGHTS", str(tmp_path))
    with pytest.raises(CfsrError, match=r"model\.safetensors: corrupt"):
        CedFrontend()


def test_ced_frontend_with_directory_without_weights_raises(tmp_path, monkeypatch):
    monkeypatch.setenv("CED_TINY_WEIGHTS", str(tmp_path))
    with pytest.raises(CfsrError, match=r"CED_TINY_WEIGHTS: .*model\.safetensors does not exist"):
        CedFrontend()


def test_ced_frontend_offline_names_variable(monkeypatch):
    def raise_connection_error(*args, **kwargs):
        raise ConnectionError("offline")

    monkeypatch.delenv("CED_TINY_WEIGHTS", raising=False)
    monkeypatch.setattr("huggingface_hub.snapshot_download", raise_connection_error)
    with pytest.raises(CfsrError, match=r"(?s)mispeech/ced-tiny.*set CED_TINY_WEIGHTS.*offline"):
        CedFrontend()
