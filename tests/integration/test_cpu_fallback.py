"""Each entry point falls back to the CPU if torch counts a GPU that it cannot use."""

import contextlib

import torch
from support.devices import simulate_gpus

from espnet_plugins import Audio2Text
from espnet_plugins.cli.main import main

KERNEL_MESSAGE = "CUDA error: no kernel image is available for execution on the device"
KERNEL_ERROR = torch.AcceleratorError(f"{KERNEL_MESSAGE}\nCompile with `TORCH_USE_CUDA_DSA`")
FALLBACK_WARNING = f"Using the CPU, since this torch cannot use the GPU ({KERNEL_MESSAGE})"


def test_recipe_with_unusable_gpu_warns_once_and_uses_cpu(recipe, monkeypatch, capsys):
    simulate_gpus(monkeypatch, 1, KERNEL_ERROR)
    recipe.update_config(max_epoch=1)
    recipe.run("--stop_stage", 8)
    assert capsys.readouterr().err.count(FALLBACK_WARNING) == 1
    assert "\nngpu: 0\n" in (recipe.experiment_directory / "config.yaml").read_text()


def test_proxy_command_with_unusable_gpu_uses_cpu(completed_recipe, tmp_path, monkeypatch, caplog):
    simulate_gpus(monkeypatch, 1, KERNEL_ERROR)
    options = ["--text", "text", "--utt2clip", "utt2spk", "--config", "../../../conf/proxy.yaml"]
    with contextlib.chdir(completed_recipe.directory / "data/tiny/development"):
        assert main(["proxy", *options, "--output", str(tmp_path / "proxy")]) == 0
    assert FALLBACK_WARNING in caplog.messages
    assert (tmp_path / "proxy/centroids/centroids.scp").exists()


def test_audio2text_with_unusable_gpu_uses_cpu(completed_recipe, monkeypatch, caplog):
    experiment_directory = completed_recipe.experiment_directory
    audio_path = min((completed_recipe.corpus_directory / "evaluation").iterdir())
    expected = Audio2Text.from_pretrained(experiment_directory, device="cpu")(audio_path)
    simulate_gpus(monkeypatch, 1, KERNEL_ERROR)
    # Only a large job for a large model tries the GPU.
    monkeypatch.setattr("espnet_plugins.inference.job_size.MIN_GPU_PARAMETER_COUNT", 1)
    assert Audio2Text.from_pretrained(experiment_directory)([audio_path] * 48) == [expected] * 48
    assert FALLBACK_WARNING in caplog.messages
