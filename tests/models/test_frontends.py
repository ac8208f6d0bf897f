"""Tests of the log-mel frontend against librosa, and of the Hugging Face frontend."""

import librosa
import numpy as np
import pytest
import torch
from support.batches import run_batch, run_single_clip
from support.stubs import write_tiny_ast

from espnet_plugins import CfsrError
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.frontends.huggingface import PretrainedFrontend
from espnet_plugins.models.frontends.log_mel import LogMelFrontend

AST_WINDOW_SAMPLES = 16_960  # of the tiny AST


@pytest.fixture(scope="module")
def tiny_ast_directory(tmp_path_factory):
    return str(write_tiny_ast(tmp_path_factory.mktemp("ast")))


def generate_noise(sample_count, trailing_zero_count=0):
    noise = np.random.default_rng(0).normal(0, 0.1, sample_count).astype(np.float32)
    return np.pad(noise, (0, trailing_zero_count))


def extract_features(frontend, waveform):
    return FeatureExtractor(frontend).extract_from_samples(waveform, frontend.fs)


def compute_librosa_mel(waveform, **options):
    return librosa.feature.melspectrogram(y=waveform, n_mels=64, pad_mode="reflect", **options).T


def test_log_mel_with_pann_preset_matches_librosa():
    waveform = generate_noise(100_000, trailing_zero_count=5000)
    mel = compute_librosa_mel(waveform, sr=32000, n_fft=1024, hop_length=320, fmin=50, fmax=14000)
    expected = librosa.power_to_db(mel, amin=1e-10, top_db=None)
    features = extract_features(LogMelFrontend(preset="pann"), waveform)
    np.testing.assert_allclose(features, expected, atol=2e-3)


def test_log_mel_with_atcnn_preset_matches_librosa():
    waveform = generate_noise(300_000, trailing_zero_count=5000)
    mel = compute_librosa_mel(
        waveform, sr=44100, n_fft=2048, win_length=1764, hop_length=882, fmax=8000
    )
    features = extract_features(LogMelFrontend(preset="atcnn"), waveform)
    np.testing.assert_allclose(features, np.log(mel + np.spacing(1.0)), atol=1e-3)


def test_log_mel_with_magnitudes_and_peak_normalization_matches_librosa():
    waveform = generate_noise(9000) / 10
    options = {"n_fft": 1024, "hop_length": 512, "fmin": 0, "fmax": 22050}
    mel = compute_librosa_mel(waveform / abs(waveform).max(), sr=44100, power=1, **options)
    frontend = LogMelFrontend(
        fs=44100, magnitudes=True, peak_normalise=True, decibels=False, **options
    )
    np.testing.assert_allclose(extract_features(frontend, waveform), np.log(mel), atol=1e-3)


def test_log_mel_with_min_power_changes_only_values_below_it():
    waveform = generate_noise(30_000, trailing_zero_count=9000)
    unclamped = extract_features(LogMelFrontend(preset="atcnn"), waveform)
    clamped = extract_features(LogMelFrontend(preset="atcnn", min_power=1e-5), waveform)
    assert unclamped.min() < -30
    np.testing.assert_allclose(clamped, unclamped.clamp(min=np.log(1e-5)), atol=1e-5)


def test_log_mel_in_padded_batch_matches_single_clips():
    frontend = LogMelFrontend(preset="pann")
    clips = [torch.from_numpy(generate_noise(length)) for length in (9000, 1, 4321)]
    for clip, features in zip(clips, run_batch(frontend, clips), strict=True):
        assert torch.equal(features, run_single_clip(frontend, clip))


def test_ast_frontend_across_windows_orders_frames_by_time(tiny_ast_directory):
    # The tiny AST has no attention layers, so a frame depends only on its own patches.
    frontend = PretrainedFrontend(tiny_ast_directory)
    waveform = generate_noise(3 * AST_WINDOW_SAMPLES)
    burst_start = AST_WINDOW_SAMPLES + 9_200  # 0.58 s into the second window
    waveform_with_burst = waveform.copy()
    waveform_with_burst[burst_start : burst_start + 300] *= 20

    features = extract_features(frontend, waveform)
    differences = extract_features(frontend, waveform_with_burst) - features

    assert features.shape == (30, 16)
    assert differences.abs().amax(1).nonzero().flatten().tolist() == [15]
    assert len(extract_features(frontend, waveform[: AST_WINDOW_SAMPLES // 2])) == 5
    assert len(extract_features(frontend, waveform[:20])) == 1


def test_ast_frontend_from_self_contained_conf_gives_same_features(tiny_ast_directory):
    frontend = PretrainedFrontend(tiny_ast_directory, pool=3)
    conf = frontend.get_self_contained_conf()
    assert tiny_ast_directory not in str(conf)
    rebuilt_frontend = PretrainedFrontend(**conf)
    rebuilt_frontend.load_state_dict(frontend.state_dict())
    waveform = generate_noise(20_000)
    expected = extract_features(frontend, waveform)
    assert torch.equal(extract_features(rebuilt_frontend, waveform), expected)


def test_pretrained_frontend_with_text_model_raises(stub_weights):
    with pytest.raises(CfsrError, match="got 'bert'"):
        PretrainedFrontend(stub_weights["BERT"])
