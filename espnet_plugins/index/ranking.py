"""Score moments against a query, by their tags and by the words of their captions.

The constants were chosen on the validation data of `python -m benchmarks.quality.search`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from espnet_plugins.index.moments import MAX_LEVEL, MIN_LOG_PROBABILITY, load_matcher
from espnet_plugins.models.tag_captioner.matching import extract_terms
from espnet_plugins.text.normalizer import normalize_caption
from espnet_plugins.text.stemming import strip_inflection

MIN_GOOD_SCORE = 0.5

_QUERY_CLASS_COUNT = 32
# The log ratio of a moment's tags to the query's that gives `MIN_GOOD_SCORE`.
_GOOD_LOG_RATIO = -2.0
# A query fully counts as naming a sound if it raises a class this much over its prior.
_FULL_EVIDENCE_PROBABILITY = 0.2
_STOP_WORDS = frozenset(
    """a an the and or but with without of to from in into on onto at by for as while then that
    this these those which who it its their his her is are was were be been being has have there
    some very followed someone something sound sounds noise noises recording audio""".split()  # noqa: SIM905
)


class MomentScores(NamedTuple):
    """The score of each moment, (moments,), and the query's words that had no effect on them."""

    scores: np.ndarray
    unknown_words: list[str]


class Query:
    """A text to search for, as weighted AudioSet classes and as word stems.

    Attributes:
        classes: The indices of the classes that the text implies, (classes,).
    """

    def __init__(self, text: str) -> None:
        matcher = load_matcher()
        normalized_text = normalize_caption(text)
        self._word_by_stem = {
            strip_inflection(word): word
            for word in normalized_text.split()
            if word not in _STOP_WORDS
        }
        self._is_known = np.array([stem in matcher.id_by_term for stem in self._word_by_stem], bool)
        probabilities = matcher.predict_tags(extract_terms(normalized_text))
        excess = probabilities - matcher.predict_tags([])
        classes = np.argsort(-excess, kind="stable")[:_QUERY_CLASS_COUNT]
        self.classes = classes[excess[classes] > 0]
        self._weights = excess[self.classes] / excess[self.classes].sum()
        self._log_probability = float(self._weights @ np.log(probabilities[self.classes]))
        evidence = float(excess.max()) if self._is_known.any() else 0
        self._tag_weight = min(max(evidence / _FULL_EVIDENCE_PROBABILITY, 0), 1)

    def compare_tags(self, levels: np.ndarray) -> np.ndarray:
        """Return the log ratio, (moments,), of `levels`, (moments, classes), to the query's tags.

        It compares geometric means over the query's classes. Unlike a cosine, it is low unless
        every sound of the query is present, and sounds that the query omits do not lower it.
        """
        mean_levels = levels.astype(np.float32) @ self._weights
        return MIN_LOG_PROBABILITY * (1 - mean_levels / MAX_LEVEL) - self._log_probability

    def score_moments(self, log_ratios: np.ndarray, stem_lines: Sequence[str]) -> MomentScores:
        """Combine the results of `compare_tags` with the words of the captions.

        The tags count less, and the captions more, to the extent that the query names no AudioSet
        class or has words that only the captions know, as those of a custom model.

        Args:
            log_ratios: (moments,), for the entire index.
            stem_lines: Each moment's line from `encode_moments`.
        """
        padded_stems = [f" {stem} " for stem in self._word_by_stem]
        has_stem = np.zeros((len(padded_stems), len(stem_lines)), bool)
        for row, stem in zip(has_stem, padded_stems, strict=True):
            row[:] = [stem in line for line in stem_lines]
        moment_counts = has_stem.sum(1)
        is_usable = self._is_known | (moment_counts > 0)
        unknown_words = np.array(list(self._word_by_stem.values()))[~is_usable].tolist()
        if not is_usable.any():
            return MomentScores(np.zeros(len(stem_lines)), unknown_words)

        idf = is_usable * np.log1p((len(stem_lines) + 1) / (moment_counts + 1))
        word_weights = idf / idf.sum()
        coverages = sum(weight * row for weight, row in zip(word_weights, has_stem, strict=True))
        tag_scores = 1 / (1 + np.exp(_GOOD_LOG_RATIO - log_ratios - coverages))
        tag_weight = self._tag_weight * word_weights[self._is_known].sum()
        scores = tag_weight * tag_scores + (1 - tag_weight) * coverages
        # A query of mostly unknown words has no good match.
        return MomentScores(scores * np.sqrt(is_usable.mean()), unknown_words)
