"""Tests of EfficientAT's taggers, and of the frontends and the encoder that use them."""

import copy
import csv

import pytest
import torch
import torch.nn.functional as F
from support.batches import pad_with_value, run_batch, run_single_clip
from support.paths import load_json
from support.stubs import are_weights_equal

from espnet_plugins import CfsrError
from espnet_plugins.audio.loading import read_audio
from espnet_plugins.models.efficientat import Tagger
from espnet_plugins.models.encoders.efficientat import EfficientAtEncoder
from espnet_plugins.models.frontends.efficientat import EfficientAtFrontend
from espnet_plugins.models.frontends.efficientat_mel import EfficientAtMelFrontend
from espnet_plugins.models.frontends.efficientat_tags import EfficientAtTagFrontend
from espnet_plugins.nn.padding import pad_batch

SAMPLE_RATE_HZ = 32_000
MN04_FRAME_SIZE = 384
AUDIOSET_CLASS_BY_ESC10_LABEL = {
    "Baby cry": "Baby cry, infant cry",
    "Chainsaw": "Chainsaw",
    "Clock tick": "Tick-tock",
    "Dog bark": "Dog",
    "Fire crackling": "Fire",
    "Helicopter": "Helicopter",
    "Person sneeze": "Sneeze",
    "Rain": "Rain",
    "Rooster": "Chicken, rooster",
    "Sea waves": "Waves, surf",
}


@pytest.fixture
def mn04_path(real_data, monkeypatch):
    path = real_data / "efficientat" / "mn04_as_mAP_432.pt"
    monkeypatch.setenv("MN04_WEIGHTS", str(path))
    return path


@pytest.fixture
def mn10_path(real_data, monkeypatch):
    path = real_data / "efficientat" / "mn10_as_mAP_471.pt"
    monkeypatch.setenv("MN10_WEIGHTS", str(path))
    return path


def generate_noise(*shape):
    return torch.randn(*shape) / 10


def read_waveform(path):
    return torch.from_numpy(read_audio(path, SAMPLE_RATE_HZ))


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_mn04_on_real_clips_matches_probabilities_of_authors_code(mn04_path, real_data):
    frontend = EfficientAtFrontend(output="tags")
    expected_by_clip = load_json(mn04_path.with_name("expected_probabilities.json"))
    assert len(expected_by_clip) == 4
    for clip_name, expected in expected_by_clip.items():
        probabilities = run_single_clip(frontend, read_waveform(real_data / clip_name))
        torch.testing.assert_close(probabilities, torch.tensor([expected]), atol=1e-3, rtol=0)


def test_mn10_with_published_checkpoint_loads_every_weight(mn10_path):
    tagger = Tagger.from_pretrained("mn10")
    assert are_weights_equal(tagger.state_dict(), torch.load(mn10_path, map_location="cpu"))


def test_mn10_on_first_clip_of_each_esc10_class_predicts_that_class(mn10_path, real_data):
    frontend = EfficientAtFrontend("mn10", output="tags")
    esc10_rows = read_csv_rows(real_data / "esc10" / "labels.csv")
    class_rows = read_csv_rows(real_data / "audiocaps" / "class_labels_indices.csv")
    class_names = [row["display_name"] for row in class_rows]
    predicted_classes = {}
    for label in AUDIOSET_CLASS_BY_ESC10_LABEL:
        file_name = next(row["file_name"] for row in esc10_rows if row["label"] == label)
        waveform = read_waveform(real_data / "esc10" / "development" / file_name)
        (probabilities,) = run_single_clip(frontend, waveform)
        assert probabilities.median() < 0.01
        probability_by_class = dict(zip(class_names, probabilities.tolist(), strict=True))
        candidates = AUDIOSET_CLASS_BY_ESC10_LABEL.values()
        predicted_classes[label] = max(candidates, key=probability_by_class.__getitem__)
    assert predicted_classes == AUDIOSET_CLASS_BY_ESC10_LABEL


@pytest.mark.parametrize(("name", "expected_millions"), [("mn04", 0.98), ("mn10", 4.88)])
def test_tagger_parameter_count_matches_published_count(name, expected_millions):
    parameter_count = sum(parameter.numel() for parameter in Tagger(name).parameters())
    assert round(parameter_count / 1e6, 2) == expected_millions


@pytest.mark.parametrize("output", ["frames", "tags", "both"])
def test_frontend_in_batch_under_autocast_matches_single_clips(mn04_path, output):
    frontend = EfficientAtFrontend(output=output)
    clips = [generate_noise(length) for length in (1, 700, 2 * SAMPLE_RATE_HZ, 16 * SAMPLE_RATE_HZ)]
    with torch.autocast("cpu", torch.bfloat16):
        batch_features = run_batch(frontend.train(), clips)
    for clip, features in zip(clips, batch_features, strict=True):
        assert features.size(1) == frontend.output_size()
        assert torch.equal(features, run_single_clip(frontend, clip))


def test_frontend_on_long_clip_processes_equal_windows(mn04_path):
    frames_frontend = EfficientAtFrontend(output="frames")
    tags_frontend = EfficientAtFrontend(output="tags")
    clip = generate_noise(27 * SAMPLE_RATE_HZ)
    windows = clip.chunk(3)
    window_tags = [run_single_clip(tags_frontend, window) for window in windows]
    assert torch.equal(run_single_clip(tags_frontend, clip), torch.cat(window_tags))

    last_rows = run_single_clip(EfficientAtFrontend(output="both"), clip).chunk(3)[2]
    assert torch.equal(last_rows[:, :MN04_FRAME_SIZE], run_single_clip(frames_frontend, windows[2]))
    assert torch.equal(last_rows[:, MN04_FRAME_SIZE:], window_tags[2].expand(len(last_rows), -1))


def test_frontend_with_pool_averages_frames_within_each_window(mn04_path):
    clip = generate_noise(16 * SAMPLE_RATE_HZ)
    windows = run_single_clip(EfficientAtFrontend(output="both"), clip).chunk(2)
    assert len(windows[0]) % 4 != 0  # pooling across windows would give another result
    expected = torch.stack([frames.mean(0) for window in windows for frames in window.split(4)])
    pooled = run_single_clip(EfficientAtFrontend(output="both", pool=4), clip)
    torch.testing.assert_close(pooled, expected)


@pytest.mark.parametrize(
    ("input_peak", "expected_peak"), [(0.9, 0.9), (0.1, 0.3), (0.02, 0.2), (0.005, 0.005)]
)
def test_tag_frontend_on_quiet_short_clip_amplifies_and_pads(mn04_path, input_peak, expected_peak):
    clip = generate_noise(SAMPLE_RATE_HZ)
    clip /= clip.abs().max()
    padded_clip = F.pad(clip, (0, 2 * SAMPLE_RATE_HZ))
    expected = run_single_clip(EfficientAtFrontend(output="tags"), expected_peak * padded_clip)
    probabilities = run_single_clip(EfficientAtTagFrontend(), input_peak * clip)
    torch.testing.assert_close(probabilities, expected)


def test_frontend_from_self_contained_conf_needs_no_checkpoint(mn04_path, monkeypatch):
    frontend = EfficientAtFrontend(output="both")
    monkeypatch.setenv("MN04_WEIGHTS", "missing.pt")
    rebuilt_frontend = EfficientAtFrontend(**frontend.get_self_contained_conf())
    rebuilt_frontend.load_state_dict(frontend.state_dict())
    clip = generate_noise(SAMPLE_RATE_HZ)
    assert torch.equal(run_single_clip(rebuilt_frontend, clip), run_single_clip(frontend, clip))


def test_frontend_with_checkpoint_of_other_tagger_raises(mn04_path, monkeypatch):
    monkeypatch.setenv("MN10_WEIGHTS", str(mn04_path))
    with pytest.raises(CfsrError, match=r"read as mn10 weights\): \d+ weight\(s\) do not match"):
        EfficientAtFrontend("mn10")


def test_mel_frontend_on_noise_matches_torch_stft():
    frontend = EfficientAtMelFrontend()
    clip = generate_noise(3 * SAMPLE_RATE_HZ + 17)
    emphasized = clip[1:] - 0.97 * clip[:-1]
    window = torch.hann_window(800, periodic=False)
    spectrum = torch.stft(emphasized, 1024, 320, 800, window, return_complex=True)
    mel_power = spectrum.abs().square().T @ F.pad(frontend.filters, (0, 0, 0, 1))
    expected = (torch.log(mel_power + 1e-5) + 4.5) / 5
    torch.testing.assert_close(run_single_clip(frontend, clip), expected, atol=1e-4, rtol=0)


def test_encoder_with_pretrained_weights_matches_frozen_frontend(mn04_path):
    conf = {"pretrained": "mn04", "pretrained_path": str(mn04_path)}
    encoder = EfficientAtEncoder(128, **EfficientAtEncoder.complete_conf(conf)).eval()
    clip = generate_noise(3 * SAMPLE_RATE_HZ)
    encoded = run_single_clip(encoder, run_single_clip(EfficientAtMelFrontend(), clip))
    torch.testing.assert_close(encoded, run_single_clip(EfficientAtFrontend(), clip))


def test_encoder_rebuilt_without_pretrained_keeps_width():
    conf = EfficientAtEncoder.complete_conf({"pretrained": "mn10"})
    assert EfficientAtEncoder(128, **conf | {"pretrained": None}).output_size() == 960


def test_encoder_in_training_ignores_padding():
    initial_encoder = EfficientAtEncoder().train()
    clips = [generate_noise(length, 128) for length in (70, 33, 1601)]

    def run_training_step(features, lengths):
        encoder = copy.deepcopy(initial_encoder)
        encoded, encoded_lengths, _ = encoder(features, lengths)
        assert encoded_lengths.tolist() == [3, 2, 26 + 25]
        encoded.square().sum().backward()
        gradients = [parameter.grad for parameter in encoder.parameters()]
        return [encoded, *encoder.buffers(), *gradients]

    expected = run_training_step(*pad_batch(clips))
    features, lengths = pad_with_value(clips, 9)
    results = run_training_step(F.pad(features, (0, 0, 0, 50), value=9), lengths)
    torch.testing.assert_close(results, expected, atol=0, rtol=0)


def test_encoder_training_with_frozen_batch_norm_matches_single_clips(mn04_path):
    encoder = EfficientAtEncoder(pretrained="mn04").train()
    for module in encoder.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    clips = [generate_noise(length, 128) for length in (70, 33, 129)]
    for clip, encoded in zip(clips, run_batch(encoder, clips), strict=True):
        torch.testing.assert_close(encoded, run_single_clip(encoder, clip), atol=1e-3, rtol=1e-3)
