"""Subtitle cues, from synthetic results."""

from itertools import pairwise

import numpy as np
import pytest

from espnet_plugins import Segment
from espnet_plugins.inference.cues import build_cues
from espnet_plugins.models.tag_captioner.windows import TaggedWindow
from espnet_plugins.text.audioset_classes import load_audioset_classes

LABELS = [audioset_class.label for audioset_class in load_audioset_classes()]
RAIN = {"Rain": 0.6, "Water": 0.3}
DOG = {"Animal": 0.9, "Dog": 0.8, "Bark": 0.5, "Rain": 0.05}


def build_windows(*ranges):
    return [
        TaggedWindow(start, end, np.array([tags.get(label, 0.001) for label in LABELS]), -6)
        for start, end, tags in ranges
    ]


def build_tag_cues(*ranges):
    return build_cues([Segment(0, ranges[-1][1], "unused", 0.5)], build_windows(*ranges))


def test_build_cues_names_background_once_and_each_event():
    cues = build_tag_cues(
        (0, 10, RAIN), (10, 14, DOG), (14, 24, RAIN), (24, 28, DOG), (28, 38, RAIN), (38, 48, RAIN)
    )
    assert cues == [(0, 5, "[rain falls]"), (10, 14, "[dog barks]"), (24, 28, "[dog barks]")]


def test_build_cues_gives_simultaneous_sounds_a_line_each_and_omits_acoustics():
    tags = {"Inside, small room": 0.9, "Knock": 0.5} | DOG
    assert build_tag_cues((0, 4, tags)) == [(0, 4, "[dog barks]\n[knocking]")]


def test_build_cues_repeats_a_sound_after_silence():
    cues = build_tag_cues((0, 3, DOG), (10, 13, DOG))
    assert cues == [(0, 3, "[dog barks]"), (10, 13, "[dog barks]")]


def test_build_cues_of_fine_tuned_model_uses_its_captions():
    segments = [Segment(0, 4, "a bittern booms"), Segment(4, 8, "unused", 0.5)]
    cues = build_cues(segments, build_windows((0, 4, {"Owl": 0.5}), (4, 8, DOG)))
    assert cues == [(0, 4, "[bittern booms]"), (4, 8, "[dog barks]")]


def test_build_cues_from_captions_omits_background_that_resumes():
    segments = [Segment(0, 20, "rain"), Segment(20, 24, "a dog"), Segment(24, 60, "rain")]
    assert build_cues(segments, []) == [(0, 5, "[rain]"), (20, 24, "[dog]")]


def test_build_cues_wraps_wide_characters_at_half_the_length():
    (cue,) = build_cues([Segment(0, 10, "\u72d7" * 30)], [])
    assert [len(line) for line in cue.text.splitlines()] == [20, 12]


@pytest.mark.parametrize("seed", range(5))
def test_build_cues_of_random_captions_are_readable(seed):
    rng = np.random.default_rng(seed)
    durations = rng.uniform(0.1, 6, 100)
    words = ["a", " ", "\n", "barks", "loudly", "x" * 50]
    captions = [" ".join(rng.choice(words, rng.integers(20))) for _ in durations]
    times = np.cumsum([0, *durations]).round(3).tolist()
    spans = pairwise(times)
    cues = build_cues([Segment(*next(spans), caption) for caption in captions], [])
    assert len(cues) > 50
    assert all(first.end <= second.start for first, second in pairwise(cues))
    for start, end, text in cues:
        assert 0 <= start < end <= times[-1]
        assert end - start < 5.01
        assert end == times[-1] or end - start > max(1.5, len(text) / 17) - 0.01
        assert len(text.splitlines()) <= 2
        assert max(map(len, text.splitlines())) <= 42


def test_build_cues_omits_background_that_returns_after_louder_sound():
    windows = build_windows((0, 3, RAIN), (3, 8, DOG), (8, 18, RAIN))
    windows[1] = windows[1]._replace(peak_dbfs=0)
    cues = build_cues([Segment(0, 18, "unused", 0.5)], windows)
    assert [cue.text for cue in cues] == ["[rain falls]", "[dog barks]"]


def test_build_cues_names_one_sound_once():
    assert build_tag_cues((0, 4, {"Sheep": 0.8, "Bleat": 0.6})) == [(0, 4, "[sheep bleats]")]
