"""The behavior of the built-in model, `base`."""

import csv
import re
import zipfile

import numpy as np
import pytest
import torch
from support.paths import load_json

from espnet_plugins import Audio2Text, CfsrError
from espnet_plugins.builtin_training.corpus.audioset import AudioSet
from espnet_plugins.inference.loading.builtin import BASE_ARCHIVE_PATH
from espnet_plugins.inference.loading.resolver import load_model
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES, Tagger

STYLES = ["clotho", "audiocaps"]


@pytest.fixture(autouse=True)
def missing_tagger(monkeypatch):
    """Prevent downloads, and show that `base:tags` needs no tagger."""
    monkeypatch.setenv("MN04_WEIGHTS", "missing.pt")


@pytest.fixture(scope="module")
def build_tags(real_data):
    """A function from probabilities by class name to a tagger's output."""
    directory = real_data / "audiocaps"
    audioset = AudioSet(directory / "class_labels_indices.csv", directory / "ontology.json")

    def build(probability_by_name):
        probabilities = np.full(NUM_AUDIOSET_CLASSES, 1e-4, np.float32)
        for name, probability in probability_by_name.items():
            probabilities[audioset.get_index(name)] = probability
        return probabilities

    return build


def test_base_archive_is_small_and_omits_tagger():
    assert BASE_ARCHIVE_PATH.stat().st_size < 15e6
    with zipfile.ZipFile(BASE_ARCHIVE_PATH) as archive:
        assert set(archive.namelist()) - {"README.md"} == {
            "model.json",
            "model.safetensors",
        }


@pytest.mark.parametrize("style", STYLES)
def test_base_names_rare_sounds_from_tags(build_tags, style):
    tags_by_pattern = {
        "rooster": {"Chicken": 0.8, "Crowing": 0.8, "Fowl": 0.7},
        "piano": {"Music": 0.8, "Piano": 0.7, "Keyboard (musical)": 0.5},
        "cow": {"Moo": 0.7, "Cattle": 0.7, "Livestock": 0.5},
        "vacuum": {"Vacuum cleaner": 0.8},
        "firework": {"Fireworks": 0.8, "Firecracker": 0.2},
        "knock": {"Knock": 0.79, "Tap": 0.05},
        "shatter|break|broken": {"Breaking": 0.73, "Glass": 0.41},
        "pig|oink": {"Oink": 0.38, "Animal": 0.2},
    }
    audio2text = Audio2Text.from_pretrained("base:tags", style=style)
    captions = audio2text([build_tags(tags) for tags in tags_by_pattern.values()])
    for pattern, caption in zip(tags_by_pattern, captions, strict=True):
        assert re.search(pattern, caption)


def test_base_names_both_of_two_unrelated_sounds(build_tags):
    tags = build_tags({"Dog": 0.7, "Bark": 0.6, "Church bell": 0.7, "Bell": 0.5})
    caption = Audio2Text.from_pretrained("base:tags")(tags)
    assert "dog" in caption
    assert "bell" in caption


def test_base_writes_general_captions_for_unclear_recordings(real_data):
    expected_by_name = {
        "1-19872-B.opus": "a machine is running",  # a vacuum cleaner, tagged as a vehicle
        "1-41615-A.opus": "something is hitting a surface",  # a can, which has no class
    }
    paths = [real_data / "esc50/audio" / name for name in expected_by_name]
    assert Audio2Text.from_pretrained("base")(paths) == list(expected_by_name.values())


def test_base_confidence_is_high_for_clear_tags_and_low_for_weak_ones(build_tags):
    clear_tags = build_tags({"Toilet flush": 0.9, "Water": 0.5})
    weak_tags = build_tags({"Chop": 0.08, "Scrape": 0.07, "Fart": 0.06, "Engine": 0.06})
    (clear,), (weak,) = Audio2Text.from_pretrained("base:tags").nbest([clear_tags, weak_tags], 1)
    assert 0.8 < clear.confidence < 1
    assert 0 < weak.confidence < 0.4


def test_base_matcher_penalizes_omitted_and_added_sounds(build_tags):
    matcher = load_model("base").matcher
    tags = torch.from_numpy(build_tags({"Rain": 0.7, "Dog": 0.7, "Bark": 0.5}))
    captions = ["rain falls and a dog barks", "rain falls", "rain falls on a train and a dog barks"]
    text_vectors = matcher.embed_tags(matcher.predict_tags(captions))
    exact, *others = text_vectors @ matcher.embed_tags(tags)
    assert all(exact > other for other in others)


def test_base_prefers_specific_class_to_general_one(build_tags):
    tags = build_tags({"Vehicle": 0.58, "Helicopter": 0.35, "Motorcycle": 0.25})
    assert "helicopter" in Audio2Text.from_pretrained("base:tags")(tags)


@pytest.mark.parametrize("style", STYLES)
def test_base_rarely_mentions_undetected_common_sounds(build_tags, style):
    class_names = ["Pulleys", "Crack", "Cowbell", "Rain", "Sneeze", "Wild animals"]
    audio2text = Audio2Text.from_pretrained("base:tags", style=style)
    clips = [build_tags({name: 0.6, "Speech": 0.03, "Music": 0.02}) for name in class_names]
    common_sound = re.compile(r"\b(speak|talk|music|bird|dog|car\b|wind|thunder)")
    assert len(list(filter(common_sound.search, audio2text(clips)))) <= 1
    assert "bird" in audio2text(build_tags({"Rain": 0.6, "Chirp": 0.5, "Bird vocalization": 0.5}))


@pytest.mark.parametrize("style", STYLES)
def test_base_mentions_speech_only_if_detected(build_tags, style):
    sounds = [
        {"Cat": 0.8, "Meow": 0.7, "Animal": 0.8, "Domestic animals": 0.7},
        {"Baby cry": 0.8, "Crying": 0.5},
        {"Bee": 0.6, "Insect": 0.7, "Fly": 0.5},
    ]
    audio2text = Audio2Text.from_pretrained("base:tags", style=style)
    for speech_probability, expected in ((0.02, False), (0.9, True)):
        captions = audio2text(
            [build_tags({**tags, "Speech": speech_probability}) for tags in sounds]
        )
        assert [bool(re.search("speak|talk", caption)) for caption in captions] == [expected] * 3


def test_base_defaults_to_clotho_style():
    assert load_model("base").config.encoder.conf["style"] == "clotho"


def test_base_styles_word_most_captions_differently(build_tags):
    clips = [build_tags({name: 0.7}) for name in ("Rain", "Train", "Bird", "Door", "Applause")]
    clotho_captions = Audio2Text.from_pretrained("base:tags", style="clotho")(clips)
    audiocaps_captions = Audio2Text.from_pretrained("base:tags", style="audiocaps")(clips)
    assert len(set(clotho_captions) - set(audiocaps_captions)) > len(clips) / 2


def test_base_rejects_logits():
    with pytest.raises(CfsrError, match="tags must be probabilities from 0 to 1"):
        Audio2Text.from_pretrained("base:tags")(np.linspace(-9, 2, NUM_AUDIOSET_CLASSES))


def test_base_rejects_unknown_style():
    with pytest.raises(CfsrError, match="style must be one of audiocaps, clotho, got 'haiku'"):
        Audio2Text.from_pretrained("base:tags", style="haiku")


def test_base_caption_is_independent_of_batch(build_tags):
    two_frame_clip = np.stack([build_tags({"Rain": 0.5}), build_tags({"Thunder": 0.6})])
    clips = [two_frame_clip, build_tags({"Bark": 0.4})]
    audio2text = Audio2Text.from_pretrained("base:tags")
    assert audio2text(clips) == [audio2text(clip) for clip in clips]


def test_base_names_class_of_esc10_clips(real_data, monkeypatch):
    monkeypatch.setenv("MN04_WEIGHTS", str(real_data / "efficientat/mn04_as_mAP_432.pt"))
    directory = real_data / "esc10"
    pattern_by_class = load_json(directory / "class_patterns.json")
    with (directory / "labels.csv").open() as file:
        class_by_file = {row["file_name"]: row["label"] for row in csv.DictReader(file)}
    paths = sorted((directory / "validation").iterdir())
    captions = Audio2Text.from_pretrained("base")(paths)

    correct_count = 0
    for path, caption in zip(paths, captions, strict=True):
        named_classes = [
            name for name, pattern in pattern_by_class.items() if re.search(pattern, caption)
        ]
        correct_count += named_classes == [class_by_file[path.name]]
    # 68 of the 80 clips (85%) are correct. Rounding on other hardware may change two captions.
    assert len(paths) == 80
    assert correct_count >= 66


def test_base_mn10_uses_mn10_weights(build_tags, tmp_path, monkeypatch):
    # A stub tagger that detects a cat in any input.
    weights = Tagger("mn10").state_dict()
    weights["classifier.5.weight"].zero_()
    weights["classifier.5.bias"] = torch.from_numpy(build_tags({"Cat": 0.8, "Meow": 0.8})).logit()
    torch.save(weights, tmp_path / "mn10.pt")
    monkeypatch.setenv("MN10_WEIGHTS", str(tmp_path / "mn10.pt"))
    noise = np.random.default_rng(0).normal(0, 0.1, 16_000)
    assert "cat" in Audio2Text.from_pretrained("base:mn10")(noise, 16_000)
