"""CIDEr-D (Vedantam et al., 2015): a faster implementation that matches pycocoevalcap."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from espnet_plugins.metrics.metric import Captions, Metric
from espnet_plugins.text.ngrams import count_ngrams

_NGRAM_ORDERS = range(1, 5)
_LENGTH_SIGMA_WORDS = 6.0

type _Ngram = tuple[str, ...]


class Idf(NamedTuple):
    """The IDF weights of a corpus's n-grams of one order, and the weight of any other n-gram."""

    weights: dict[_Ngram, float]
    maximum: float


class CiderD(Metric):
    """The clipped TF-IDF cosine similarity of n-grams, with a Gaussian length penalty."""

    label = "CIDEr-D"

    def objection(self, references: Sequence[Sequence[str]]) -> str | None:
        """Reject a corpus of one clip, in which every IDF weight is zero."""
        if len(references) == 1:
            return "CIDEr-D needs at least 2 clips to estimate its IDF weights, got 1"
        return None

    def statistics(self, captions: Captions, *parts: Any) -> list[float]:
        """Compute each clip's CIDEr-D."""
        _, scores = compute_cider_d(captions.predictions, captions.references, self._training_idf)
        return scores

    @cached_property
    def _training_idf(self) -> dict[int, Idf] | None:
        """The IDF weights of `training_references` by n-gram order, if the metric is a reward."""
        if self.training_references is None:
            return None
        return {
            order: _estimate_idf(_count_reference_ngrams(self.training_references, order))
            for order in _NGRAM_ORDERS
        }


def compute_cider_d(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    idf_by_order: dict[int, Idf] | None = None,
) -> tuple[float, list[float]]:
    """Compute CIDEr-D.

    Args:
        predictions: One caption per clip, with tokens separated by spaces.
        references: Each clip's reference captions, tokenized in the same way.
        idf_by_order: The IDF weights. By default they are estimated from `references`.

    Returns:
        The corpus score and each clip's score. A corpus of one clip scores 0.
    """
    prediction_words = [prediction.split() for prediction in predictions]
    reference_lengths = [[len(caption.split()) for caption in clip] for clip in references]
    scores = [0.0] * len(predictions)
    for order in _NGRAM_ORDERS:
        ngram_counts = _count_reference_ngrams(references, order)
        idf, max_idf = idf_by_order[order] if idf_by_order else _estimate_idf(ngram_counts)
        clips = zip(prediction_words, reference_lengths, ngram_counts, strict=True)
        for clip_index, (prediction, clip_lengths, clip_counts) in enumerate(clips):
            weights = {
                ngram: count * idf.get(ngram, max_idf)
                for ngram, count in count_ngrams(prediction, order).items()
            }
            scores[clip_index] += fmean(
                _compute_clipped_cosine(weights, counts, idf)
                * _compute_length_penalty(len(prediction), length)
                for counts, length in zip(clip_counts, clip_lengths, strict=True)
            )
    scores = [10 * score / len(_NGRAM_ORDERS) for score in scores]
    return fmean(scores), scores


def _count_reference_ngrams(
    references: Sequence[Sequence[str]], order: int
) -> list[list[Counter[_Ngram]]]:
    """Count the n-grams of each clip's references, once for a caption that recurs."""
    captions = {caption for clip in references for caption in clip}
    counts = {caption: count_ngrams(caption.split(), order) for caption in captions}
    return [[counts[caption] for caption in clip] for clip in references]


def _estimate_idf(ngram_counts: Sequence[Sequence[Counter[_Ngram]]]) -> Idf:
    """Estimate the IDF weights, with the references of each clip as one document."""
    document_counts = Counter(ngram for clip in ngram_counts for ngram in set().union(*clip))
    max_idf = math.log(len(ngram_counts))
    weights = {ngram: max_idf - math.log(count) for ngram, count in document_counts.items()}
    return Idf(weights, max_idf)


def _compute_clipped_cosine(
    weights: dict[_Ngram, float], reference_counts: Counter[_Ngram], idf: dict[_Ngram, float]
) -> float:
    """Return the TF-IDF cosine, with the prediction's `weights` clipped to the reference's."""
    dot_product = 0.0
    for ngram, weight in weights.items():
        if ngram in reference_counts:
            reference_weight = reference_counts[ngram] * idf[ngram]
            dot_product += min(weight, reference_weight) * reference_weight
    if not dot_product:
        return 0.0
    reference_norm = math.hypot(*[count * idf[ngram] for ngram, count in reference_counts.items()])
    return dot_product / (math.hypot(*weights.values()) * reference_norm)


def _compute_length_penalty(prediction_length: int, reference_length: int) -> float:
    """Return the Gaussian penalty on the difference of two lengths in words."""
    return math.exp(-((prediction_length - reference_length) ** 2) / (2 * _LENGTH_SIGMA_WORDS**2))
