"""A fine-tuned tag-based model, which leaves unfamiliar clips to the model that it started from."""

import zipfile
from dataclasses import replace

import pytest
import torch

from espnet_plugins import Audio2Text, CfsrError
from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.inference.loading.archive import pack_model, read_packed_model
from espnet_plugins.inference.loading.resolver import load_model
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.training.fine_tuning import build_fallback


@pytest.fixture(scope="module")
def base_model():
    return load_model("base:tags").with_search(beam_size=2, consensus_samples=0)


@pytest.fixture(scope="module")
def clips():
    """The features of three unrelated sounds."""
    generator = torch.Generator().manual_seed(0)
    return list((3 * torch.randn(3, 1, NUM_AUDIOSET_CLASSES, generator=generator) - 10).sigmoid())


def simulate_fine_tuning(model, clip, prefix):
    """Return a child of `model` for sounds like `clip`, whose words all start with `prefix`."""
    tokens = tuple(prefix + token for token in model.config.token_list)
    config = replace(model.config, token_list=tokens)
    return replace(model, config=config, matcher=None, fallback=build_fallback(model, [clip]))


def caption_clips(model, clips):
    return [nbest[0] for nbest in Audio2Text(model, "cpu").caption_features(clips)]


def test_fallback_captions_only_unfamiliar_clips(base_model, clips):
    tuned_model = simulate_fine_tuning(base_model, clips[1], "1")
    similar_clip = clips[1] ** 1.1
    first, familiar, last = caption_clips(tuned_model, [clips[0], similar_clip, clips[2]])
    expected = caption_clips(base_model, [clips[0], clips[2]])
    assert [first, last] == expected
    assert first.confidence == expected[0].confidence
    assert familiar.caption.startswith("1")
    assert familiar.confidence is None


def test_packed_model_keeps_every_generation_of_fallbacks(base_model, clips, tmp_path):
    child = simulate_fine_tuning(base_model, clips[1], "1")
    pack_model(simulate_fine_tuning(child, clips[2], "2"), tmp_path / "model.zip")
    results = caption_clips(read_packed_model(tmp_path / "model.zip"), clips)
    assert results[0] == caption_clips(base_model, clips[:1])[0]
    assert results[1].caption.startswith("1")
    assert results[2].caption.startswith("21")
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        assert b'"format": 3' in archive.read("model.json")


def test_fallback_receives_style_and_search_options(base_model, clips):
    tuned_model = simulate_fine_tuning(base_model, clips[0], "1")
    config = tuned_model.with_style("audiocaps").with_search(beam_size=5).fallback.model.config
    assert config.encoder.conf["style"] == "audiocaps"
    assert config.search_conf.beam_size == 5


def test_from_pretrained_rejects_external_class_in_fallback(base_model, clips, tmp_path):
    config = replace(base_model.config, decoder=ComponentConfig("other.Decoder"))
    fallback = build_fallback(replace(base_model, config=config), clips)
    pack_model(replace(base_model, fallback=fallback), tmp_path / "model.zip")
    with pytest.raises(CfsrError, match=r"--allow-import other\.Decoder"):
        Audio2Text.from_pretrained(tmp_path / "model.zip")
