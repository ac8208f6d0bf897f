import numpy as np

from espnet_plugins.builtin_training.corpus.audioset import AudioSet
from espnet_plugins.text.audioset_classes import list_strongest_tags, load_audioset_classes

LABELS = [audioset_class.label for audioset_class in load_audioset_classes()]


def build_probabilities(probability_by_label):
    return np.array([probability_by_label.get(label, 0.0) for label in LABELS])


def test_list_strongest_tags_count_and_minimum_limit_the_result():
    probabilities = build_probabilities({"Rain": 0.5, "Speech": 0.25, "Dog": 0.75})
    assert list_strongest_tags(probabilities, 2) == [("Dog", 0.75), ("Rain", 0.5)]
    assert list_strongest_tags(probabilities, 5, min_probability=0.6) == [("Dog", 0.75)]


def test_list_strongest_tags_omit_ancestors_keeps_an_ancestor_of_weak_descendants():
    probabilities = build_probabilities({"Animal": 0.9, "Dog": 0.8, "Bark": 0.2})
    tags = list_strongest_tags(probabilities, 5, 0.1, omit_ancestors=True)
    assert [tag.label for tag in tags] == ["Dog", "Bark"]


def test_load_audioset_classes_agrees_with_published_list_and_ontology(real_data):
    directory = real_data / "audiocaps"
    audioset = AudioSet(directory / "class_labels_indices.csv", directory / "ontology.json")
    assert audioset.names == LABELS
    expected = [set(np.flatnonzero(row)) for row in audioset.build_ancestor_matrix()]
    assert [set(ancestors) for _, ancestors, _ in load_audioset_classes()] == expected
