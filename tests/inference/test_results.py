"""The result tuples, and their `confidence` attribute."""

import pickle

from espnet_plugins import Segment
from espnet_plugins.inference.results import ScoredCaption


def test_results_with_confidence_unpack_as_in_earlier_releases():
    start, end, caption = Segment(0, 1, "a dog barks", confidence=0.8)
    text, score = ScoredCaption("a dog barks", 0.3, confidence=0.8)
    assert (start, end, caption, text, score) == (0, 1, "a dog barks", "a dog barks", 0.3)
    assert Segment(0, 1, "a dog barks").confidence is None


def test_segment_copies_keep_confidence():
    segment = Segment(0, 1, "a dog barks", confidence=0.8)
    assert segment._replace(end=2) == (0, 2, "a dog barks")
    assert segment._replace(end=2).confidence == 0.8
    assert pickle.loads(pickle.dumps(segment)).confidence == 0.8
