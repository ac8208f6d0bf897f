"""The corpus of synthetic tags, and the noise that is added to it."""

import csv
import gzip
from itertools import chain

import numpy as np
import pytest
import torch
from support.base_tables import write_small_tables

from espnet_plugins.builtin_training.corpus.audioset import AudioSet
from espnet_plugins.builtin_training.corpus.labeled_clips import (
    LabeledClip,
    build_description,
    read_source_clips,
)
from espnet_plugins.builtin_training.corpus.lexicon import Lexicon
from espnet_plugins.builtin_training.corpus.pseudo_labels import TaggedClip, estimate_tags
from espnet_plugins.builtin_training.corpus.sources import TABLE_URLS, SourceTables
from espnet_plugins.builtin_training.corpus.wording import filter_captions
from espnet_plugins.builtin_training.tag_statistics import (
    compute_class_correlations,
    estimate_tag_statistics,
)
from espnet_plugins.inference.loading.resolver import load_model
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.frontends.ced import CedTagger
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.tag_captioner.augmentation import TagNoise, TagStatistics
from espnet_plugins.models.tag_captioner.frontend import AudioSetTagFrontend


@pytest.fixture(scope="module")
def tables(real_data):
    return SourceTables(*(real_data / name for name in TABLE_URLS))


@pytest.fixture(scope="module")
def audioset(tables):
    return AudioSet(tables.audioset_classes, tables.audioset_ontology)


@pytest.fixture(scope="module")
def lexicon(audioset):
    return Lexicon(audioset)


@pytest.fixture(scope="module")
def correlations(real_data):
    return compute_class_correlations(CedTagger.from_pretrained("ced_tiny"))


def sample_noisy_tags(directory, probabilities, sample_count, tag_statistics):
    """Apply `TagNoise` to copies of one clip, and return the (samples, classes) probabilities."""
    np.savez(directory / "relations.npz", **tag_statistics._asdict())
    tags = np.zeros(NUM_AUDIOSET_CLASSES, np.float32)
    tags[list(probabilities)] = list(probabilities.values())
    clip = TaggedClip("clip", [], tags, "audiocaps")
    features = torch.from_numpy(clip.build_features()).expand(sample_count, 1, -1)
    torch.manual_seed(0)
    tag_noise = TagNoise(str(directory / "relations.npz"))
    noisy_features, _ = tag_noise(features, torch.ones(sample_count))
    style_columns = slice(NUM_AUDIOSET_CLASSES, None)
    assert torch.equal(noisy_features[..., style_columns], features[..., style_columns])
    assert 0 <= noisy_features.min() <= noisy_features.max() <= 1
    return noisy_features[:, 0, :NUM_AUDIOSET_CLASSES]


def test_read_source_clips_excludes_held_out_videos(real_data, audioset, lexicon, tmp_path):
    tables = write_small_tables(real_data, tmp_path)
    with tables.audiocaps_test.open() as file:
        held_out_id = next(csv.DictReader(file))["youtube_id"]
    for video_id, caption in ((held_out_id, "a leaked dog"), ("training_id", "an extra\rdog")):
        with tables.audiocaps_captions.open("a") as file:
            file.write(f"0,{video_id},0,{caption}\n")
        with tables.audioset_segments.open("a") as file:
            file.write(f'{video_id}, 0.000, 10.000, "/m/0bt9lr"\n')
        with gzip.open(tables.wavcaps_captions, "at") as file:
            file.write(f"{video_id}_30000,['Dog'],\"{caption}\"\n")

    sources = read_source_clips(tables, audioset, lexicon)
    assert sources.audiocaps
    for clips in (sources.audiocaps_additions, sources.wavcaps):
        labels_by_caption = {clip.captions[0]: clip.labels for clip in clips}
        assert "a leaked dog" not in labels_by_caption
        assert labels_by_caption["an extra dog"][audioset.get_index("Dog")] == 1


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a bark followed by a meow", ["a bark and a meow"]),
        ("a bark and then a meow", ["a bark and a meow"]),
        ("a bark and a zither", []),
        ("a " * 18 + "bark", []),
    ],
)
def test_filter_captions_removes_order_rare_words_and_long_captions(caption, expected):
    clips = filter_captions([LabeledClip("clip", [caption], None)], {"a", "and", "bark", "meow"})
    assert [caption for clip in clips for caption in clip.captions] == expected


@pytest.mark.parametrize(
    ("caption", "mentioned_name", "unmentioned_name"),
    [
        ("two roosters crowed", "Crowing", "Crow"),
        ("the door is being slammed", "Slam", "Bee"),
        ("babies are loudly crying", "Baby cry", "Speech"),
        ("a woman is speaking far away from an angry man", "Female speech", "Male speech"),
    ],
)
def test_lexicon_finds_classes_by_cues(
    audioset, lexicon, caption, mentioned_name, unmentioned_name
):
    class_indices = lexicon.find_mentioned_classes(caption)
    assert audioset.get_index(mentioned_name) in class_indices
    assert audioset.get_index(unmentioned_name) not in class_indices


def test_base_vocabulary_covers_lexicon_and_has_no_word_of_order(lexicon):
    tokens = set(load_model("base").config.token_list)
    captions = [*lexicon.general_captions, *chain.from_iterable(lexicon.sentences.values())]
    assert {word for caption in captions for word in caption.split()} - tokens == set()
    assert tokens.isdisjoint(["followed", "then", "before", "after", "silence"])


def test_estimate_tags_has_speech_only_if_mentioned_or_labeled(audioset, lexicon):
    captions = ["a person sneezes", "a person sneezes and talks", "a person sneezes"]
    is_labeled = np.zeros((len(captions), NUM_AUDIOSET_CLASSES), bool)
    is_labeled[2, audioset.get_index("Speech")] = True
    tags = estimate_tags(captions, is_labeled, lexicon, load_model("base").matcher)
    absent, mentioned, labeled = tags[:, audioset.get_index("Speech")]
    assert absent == 0
    assert min(mentioned, labeled) > 0.3


def test_ancestor_matrix_omits_ambiguous_parents(audioset):
    ancestors = audioset.build_ancestor_matrix()
    assert ancestors[audioset.get_index("Bark"), audioset.get_index("Animal")]
    assert not ancestors[audioset.get_index("Hiss")].any()


def test_build_description_splits_file_name_and_keywords():
    description = build_description("OldLogsBurning_02.wav", "hearth;embers")
    assert description == "old logs burning hearth embers"


def test_tag_noise_keeps_class_and_raises_related_ones(correlations, audioset, tmp_path):
    bark, dog, piano = map(audioset.get_index, ["Bark", "Dog", "Piano"])
    statistics = estimate_tag_statistics(correlations, {0: 0.04}, np.ones(NUM_AUDIOSET_CLASSES))
    tags = sample_noisy_tags(tmp_path, {bark: 0.4}, 500, statistics)
    medians = tags.median(0).values
    assert medians[bark] > 0.2
    assert medians[dog] > 0.02  # its prior is 0.0003
    assert medians[piano] < 0.002
    assert tags[:, bark].std() > 0.15


def test_tag_noise_misses_only_weak_labels(tmp_path):
    weak, strong, confused = 100, 200, 300  # class indices
    confusion_matrix = np.zeros((NUM_AUDIOSET_CLASSES, NUM_AUDIOSET_CLASSES))
    confusion_matrix[:, confused] = 1
    mean = np.full(NUM_AUDIOSET_CLASSES, -12.0)
    statistics = TagStatistics(mean, np.eye(NUM_AUDIOSET_CLASSES), confusion_matrix)
    tags = sample_noisy_tags(tmp_path, {weak: 0.35, strong: 0.7}, 1000, statistics)
    missed_fractions = (tags < 1e-3).float().mean(0)
    assert missed_fractions[weak] == pytest.approx(0.25, abs=0.05)
    assert missed_fractions[strong] == 0


def test_tag_noise_samples_other_logits_from_conditional_gaussian(tmp_path):
    active, correlated, independent, confused = range(100, 500, 100)  # class indices
    correlation = 0.6
    covariance = 4 * np.eye(NUM_AUDIOSET_CLASSES)
    covariance[[active, correlated], [correlated, active]] = 4 * correlation
    confusion_matrix = np.zeros_like(covariance)
    confusion_matrix[active, confused] = 1
    mean = np.full(NUM_AUDIOSET_CLASSES, -9.0)
    statistics = TagStatistics(mean, covariance, confusion_matrix)

    logits = sample_noisy_tags(tmp_path, {active: 0.7}, 3000, statistics).logit().numpy() - mean
    residuals = logits[:, correlated] - correlation * logits[:, active]
    assert residuals.mean() == pytest.approx(0, abs=0.1)
    assert residuals.std() == pytest.approx(2 * np.sqrt(1 - correlation**2), abs=0.1)
    assert logits[:, independent].mean() == pytest.approx(0, abs=0.1)
    assert logits[:, independent].std() == pytest.approx(2, abs=0.1)
    assert logits[:, active].mean() > 8
    assert logits[:, confused].mean() > 5


def test_class_correlations_resemble_those_of_real_audio(correlations, real_data):
    extractor = FeatureExtractor(AudioSetTagFrontend())
    paths = sorted((real_data / "esc50/audio").iterdir())[:200:8]
    real_logits = torch.cat([extractor.extract_from_file(path) for path in paths]).logit().numpy()
    real_correlations = np.corrcoef((real_logits - real_logits.mean(1, keepdims=True)).T)
    class_pairs = np.triu_indices(NUM_AUDIOSET_CLASSES, 1)
    assert np.corrcoef(correlations[class_pairs], real_correlations[class_pairs])[0, 1] > 0.4
