"""CIDEr-D against pycocoevalcap."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from espnet_plugins.metrics.cider import compute_cider_d

WORDS = st.sampled_from(["a", "dog", "barks", "rain", "falls"])
PREDICTIONS = st.lists(WORDS, max_size=12).map(" ".join)
REFERENCES = st.lists(st.lists(WORDS, min_size=1, max_size=12).map(" ".join), min_size=1)


@given(st.lists(st.tuples(PREDICTIONS, REFERENCES), min_size=1, max_size=6))
def test_compute_cider_d_matches_pycocoevalcap(clips):
    predictions, references = zip(*clips, strict=True)
    expected_corpus_score, expected_clip_scores = Cider().compute_score(
        dict(enumerate(references)), {index: [text] for index, text in enumerate(predictions)}
    )
    corpus_score, clip_scores = compute_cider_d(predictions, references)
    assert corpus_score == pytest.approx(expected_corpus_score)
    assert clip_scores == pytest.approx(list(expected_clip_scores))
