"""BLEU (Papineni et al., 2002), from per-clip n-gram counts that a bootstrap can resample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test

from espnet_plugins.metrics.metric import Captions, Metric

# pycocoevalcap adds these to avoid division by zero. They affect the scores of single clips.
_NUMERATOR_EPSILON = 1e-15
_DENOMINATOR_EPSILON = 1e-9


class Bleu1(Metric):
    """BLEU over unigrams. Subclasses raise `order`."""

    label = "BLEU-1"
    order = 1

    def statistics(self, captions: Captions, *parts: Any) -> Sequence[Any]:
        """Count each clip's matched 1- to 4-grams, predicted ones and closest reference length."""
        if parts:  # the higher orders reuse the counts of BLEU-1
            return parts[0]
        rows = []
        for prediction, references in zip(captions.predictions, captions.references, strict=True):
            counts = cook_test(prediction, cook_refs(references), eff="closest")
            rows.append([*counts["correct"], *counts["guess"], counts["reflen"]])
        return rows

    def from_totals(self, totals: np.ndarray, clips: np.ndarray) -> np.ndarray:
        """Compute BLEU, (samples,), from summed counts, (samples, 9)."""
        matched = totals[:, :4] + _NUMERATOR_EPSILON
        predicted = totals[:, 4:8]
        reference_length = totals[:, 8] + _DENOMINATOR_EPSILON
        precisions = matched / (predicted + _DENOMINATOR_EPSILON)
        length_ratio = (predicted[:, 0] + _NUMERATOR_EPSILON) / reference_length
        brevity_penalty = np.exp(np.minimum(0, 1 - 1 / length_ratio))
        return precisions[:, : self.order].prod(axis=1) ** (1 / self.order) * brevity_penalty


class Bleu2(Bleu1):
    """BLEU over 1- and 2-grams."""

    label = "BLEU-2"
    order = 2
    parts = ("bleu_1",)


class Bleu3(Bleu2):
    """BLEU over 1- to 3-grams."""

    label = "BLEU-3"
    order = 3


class Bleu4(Bleu2):
    """BLEU over 1- to 4-grams."""

    label = "BLEU-4"
    order = 4
