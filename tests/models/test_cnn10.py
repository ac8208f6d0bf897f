"""Tests of the CNN10 encoder against direct implementations, and of its checkpoint loading."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from espnet2.torch_utils.initialize import initialize
from hypothesis import given, settings
from hypothesis import strategies as st
from support.batches import run_batch, run_single_clip
from support.paths import REPOSITORY_ROOT
from support.stubs import are_weights_equal, write_stub_cnn10_weights

from espnet_plugins import CfsrError
from espnet_plugins.audio.loading import read_audio
from espnet_plugins.models.encoders.cnn10 import Cnn10Encoder
from espnet_plugins.models.frontends.cnn10 import Cnn10Frontend
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.registry import FRONTENDS
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.nn.state_dicts import read_checkpoint
from espnet_plugins.nn.threads import disable_intra_op_parallelism


@pytest.fixture
def pann_path(real_data):
    return real_data / "pann" / "Cnn10_mAP=0.380.pth"


def compute_pann_frames(weights, waveform):
    """Run PANN's CNN10 from its checkpoint alone, including its STFT kernels and mel filters."""

    def apply_batch_norm(inputs, name):
        keys = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(inputs, *(weights[f"{name}.{key}"] for key in keys))

    padded = F.pad(waveform[None, None], (512, 512), mode="reflect")
    real = F.conv1d(padded, weights["spectrogram_extractor.stft.conv_real.weight"], stride=320)
    imaginary = F.conv1d(padded, weights["spectrogram_extractor.stft.conv_imag.weight"], stride=320)
    mel_power = (real**2 + imaginary**2).mT @ weights["logmel_extractor.melW"]
    log_mel = 10 * mel_power.clamp(min=1e-10).log10()
    feature_map = apply_batch_norm(log_mel.mT, "bn0").mT[:, None]
    for block in ("conv_block1", "conv_block2", "conv_block3", "conv_block4"):
        for layer in (1, 2):
            feature_map = F.conv2d(feature_map, weights[f"{block}.conv{layer}.weight"], padding=1)
            feature_map = apply_batch_norm(feature_map, f"{block}.bn{layer}").relu()
        feature_map = F.avg_pool2d(feature_map, 2)
    return feature_map[0].mean(2).T


def compute_flat_gradient(outputs, module):
    gradients = torch.autograd.grad(outputs.square().sum(), list(module.parameters()))
    return torch.cat([gradient.flatten() for gradient in gradients])


def test_cnn10_with_published_pann_checkpoint_loads_every_weight(pann_path):
    encoder = Cnn10Encoder(pretrained="pann", pretrained_path=pann_path)
    weights = read_checkpoint(pann_path)["model"]

    modules = {"bn0": encoder.input_norm}
    for index in range(8):
        block, layer = divmod(index, 2)
        modules[f"conv_block{block + 1}.conv{layer + 1}"] = encoder.convs[index]
        modules[f"conv_block{block + 1}.bn{layer + 1}"] = encoder.norms[index]
    loaded_weights = {
        f"{name}.{key}": tensor
        for name, module in modules.items()
        for key, tensor in module.state_dict().items()
    }
    unused_prefixes = ("spectrogram_extractor.", "logmel_extractor.", "fc1.", "fc_audioset.")
    expected = {key: weights[key] for key in weights if not key.startswith(unused_prefixes)}
    assert len(loaded_weights) == len(encoder.state_dict())
    assert are_weights_equal(loaded_weights, expected)


@torch.no_grad()
def test_cnn10_with_published_pann_checkpoint_matches_reference_on_real_clip(pann_path, real_data):
    clip_path = real_data / "clotho_mini" / "validation" / "CAR_WASH.wav"
    frontend = FRONTENDS.build_component(Cnn10Encoder.pretrained_frontends["pann"])
    encoder = Cnn10Encoder(pretrained="pann", pretrained_path=pann_path).eval()

    frames = run_single_clip(encoder, FeatureExtractor(frontend).extract_from_file(clip_path))

    waveform = torch.from_numpy(read_audio(clip_path, 32_000))
    expected = compute_pann_frames(read_checkpoint(pann_path)["model"], waveform)
    assert len(expected) > 1536 // 16  # the clip spans more than one inference window
    assert expected.std() > 0.01
    torch.testing.assert_close(frames, expected, atol=1e-4, rtol=0)


def test_cnn10_frontend_in_train_mode_matches_pooled_reference(pann_path, monkeypatch):
    monkeypatch.chdir(REPOSITORY_ROOT / "egs2/clotho_cfsr")
    monkeypatch.setenv("PANN_WEIGHTS", str(pann_path))
    frontend = Cnn10Frontend(pool=2).train()
    weights = read_checkpoint(pann_path)["model"]
    torch.manual_seed(0)
    waveforms = [torch.randn(sample_count) / 10 for sample_count in (16_000, 27_000)]
    for waveform, actual in zip(waveforms, run_batch(frontend, waveforms), strict=True):
        frame_pairs = compute_pann_frames(weights, waveform).split(2)  # the last has one frame
        expected = torch.stack([frames.mean(0) for frames in frame_pairs])
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_cnn10_frontend_from_self_contained_conf_needs_no_checkpoint(tmp_path):
    path = tmp_path / "cnn10.pth"
    write_stub_cnn10_weights("atcnn", path)
    source = Cnn10Frontend("atcnn", pretrained_path=str(path), fs="44.1k", pool=2)
    path.unlink()
    restored = Cnn10Frontend(**source.get_self_contained_conf())
    restored.load_state_dict(source.state_dict())
    waveform = torch.randn(44_100)
    assert torch.equal(run_single_clip(restored, waveform), run_single_clip(source, waveform))


def test_cnn10_frontend_with_another_sample_rate_raises():
    with pytest.raises(CfsrError, match="fs must be 32000 Hz for the pann weights, got 16k"):
        Cnn10Frontend(pretrained=False, fs="16k")


@pytest.mark.parametrize("layout", ["pann", "atcnn"])
@torch.no_grad()
def test_cnn10_with_stub_checkpoint_matches_reference(layout, tmp_path):
    reference = write_stub_cnn10_weights(layout, tmp_path / "cnn10.pth")
    encoder = Cnn10Encoder(pretrained=layout, pretrained_path=tmp_path / "cnn10.pth").eval()
    assert sum(weight.numel() for weight in encoder.parameters()) == 4_686_272
    clips = [torch.randn(length, 64) for length in (16, 77, 1601)]  # the last spans two windows
    for clip, encoded in zip(clips, run_batch(encoder, clips), strict=True):
        torch.testing.assert_close(encoded, reference(clip), atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_cnn10_on_two_threads_matches_one_thread():
    encoder = Cnn10Encoder(16, (32, 32)).eval()
    batch = pad_batch([torch.randn(length, 16) for length in (9, 70, 33)])
    with disable_intra_op_parallelism():
        expected = encoder(*batch)[0]
        torch.set_num_threads(2)
        assert torch.equal(encoder(*batch)[0], expected)
        assert torch.get_num_threads() == 2
        with torch.autocast("cpu", torch.bfloat16):
            assert encoder(*batch)[0].dtype == torch.bfloat16
        with torch.inference_mode():
            assert torch.equal(encoder(*batch)[0], expected)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 70), min_size=1, max_size=4))
def test_cnn10_training_with_frozen_batch_norm_matches_single_clips(lengths):
    torch.manual_seed(0)
    encoder = Cnn10Encoder(16, (32, 32, 8), dropout_rate=0).eval()
    for norm in encoder.norms:
        norm.bias.data.normal_()
    clips = [torch.randn(length, 16) for length in lengths]
    expected = torch.cat([run_single_clip(encoder, clip) for clip in clips])

    encoder.training = True  # selects the training path, and leaves the submodules in eval mode
    encoded = torch.cat(run_batch(encoder, clips, padding_value=torch.nan))

    torch.testing.assert_close(encoded, expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(
        compute_flat_gradient(encoded, encoder),
        compute_flat_gradient(expected, encoder),
        atol=1e-3,
        rtol=1e-3,
    )


@pytest.mark.parametrize("frame_count", [16, 50, 301])
def test_cnn10_training_on_equal_lengths_matches_batched_reference(frame_count):
    encoder = Cnn10Encoder(16, (32, 32, 8), dropout_rate=0)
    reference = copy.deepcopy(encoder)
    clips = torch.randn(3, frame_count, 16)
    feature_map = reference.input_norm(clips.mT).mT[:, None]
    for index, (conv, norm) in enumerate(zip(reference.convs, reference.norms, strict=True)):
        feature_map = norm(conv(feature_map)).relu()
        if index % 2 == 1:
            feature_map = F.avg_pool2d(feature_map, 2)
    expected = feature_map.mean(3).mT

    encoded = encoder(clips, torch.full((3,), frame_count))[0]

    torch.testing.assert_close(encoded, expected, atol=2e-4, rtol=1e-4)
    torch.testing.assert_close(encoder.state_dict(), reference.state_dict(), atol=1e-5, rtol=1e-4)
    gradient = compute_flat_gradient(encoded, encoder)
    expected_gradient = compute_flat_gradient(expected, reference)
    assert (gradient - expected_gradient).norm() < 0.01 * expected_gradient.norm()


@torch.no_grad()
def test_cnn10_with_time_pool_and_head_matches_manual_composition():
    basic_encoder = Cnn10Encoder(8, (4, 4), input_norm=False).eval()
    encoder = Cnn10Encoder(8, (4, 4), input_norm=False, time_pool=(10, 5), head=(6, 3)).eval()
    encoder.load_state_dict(basic_encoder.state_dict(), strict=False)
    clip = torch.randn(63, 8)
    pooled = torch.stack([clip[start : start + 10].mean(0) for start in range(0, 54, 5)])
    expected = run_single_clip(basic_encoder, pooled)
    for layer in encoder.head:
        expected = layer(expected).relu()

    outputs = run_batch(encoder, [clip, torch.randn(200, 8), torch.randn(2, 8)], padding_value=1e3)

    torch.testing.assert_close(outputs[0], expected)


def test_cnn10_with_classifier_in_checkpoint_logs_unused_keys(stub_weights, tmp_path, caplog):
    path = tmp_path / "with_classifier.pth"
    weights = torch.load(stub_weights["ATCNN_WEIGHTS"])
    torch.save(weights | {"outputlayer.weight": torch.ones(527, 512)}, path)
    with caplog.at_level("INFO"):
        encoder = Cnn10Encoder(pretrained="atcnn", pretrained_path=path)
    assert torch.equal(encoder.convs[7].weight, weights["features.9.3.weight"])
    assert "unused keys: embedding.weight, embedding.bias, outputlayer.weight" in caplog.text


def test_cnn10_after_espnet_initialize_keeps_pretrained_weights(stub_weights):
    encoder = Cnn10Encoder(pretrained="pann", pretrained_path=stub_weights["PANN_WEIGHTS"])
    expected = copy.deepcopy(encoder.state_dict())
    initialize(torch.nn.ModuleDict({"encoder": encoder}), "xavier_uniform")
    assert are_weights_equal(encoder.state_dict(), expected)


def test_cnn10_with_invalid_checkpoint_raises_and_runs_no_pickled_code(stub_weights, tmp_path):
    marker_path = tmp_path / "executed"

    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return Path.touch, (marker_path,)

    atcnn_path = Path(stub_weights["ATCNN_WEIGHTS"])
    (tmp_path / "truncated.pth").write_bytes(atcnn_path.read_bytes()[:100_000])
    torch.save({"model": CreatesFileWhenUnpickled()}, tmp_path / "code.pth")
    torch.save(torch.load(atcnn_path) | {"init_bn.bias": torch.ones(3)}, tmp_path / "shape.pth")
    for path, expected_message in [
        (stub_weights["PANN_WEIGHTS"], "init_bn.weight is missing"),
        (tmp_path / "truncated.pth", "corrupt"),
        (tmp_path / "code.pth", "not a weights-only checkpoint"),
        (tmp_path / "shape.pth", r"init_bn.bias has shape \(3,\)"),
        (tmp_path / "missing.pth", "no such file"),
    ]:
        with pytest.raises(CfsrError, match=f"(?s){path}.*{expected_message}"):
            Cnn10Encoder(pretrained="atcnn", pretrained_path=path)
    assert not marker_path.exists()
