"""Estimate the joint distribution of a tagger's outputs, without any audio.

Classes that sound alike have similar weights in the tagger's output layer, so those weights give
both the covariance of its logits and its confusions. `tag_noise` samples from the result.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import logit

from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.frontends.ced import CedTagger
from espnet_plugins.models.tag_captioner.augmentation import TagStatistics

_DEFAULT_BACKGROUND_PROBABILITY = 3e-4
_CORRELATED_LOGIT_STD = 1.5
_INDEPENDENT_LOGIT_STD = 0.3
_CONFUSION_EXPONENT = 4  # concentrates the confusions on the most similar classes


def compute_class_correlations(tagger: CedTagger) -> np.ndarray:
    """Return the cosines between the tagger's centered class weights, (classes, classes)."""
    weights = tagger.state_dict()
    class_weights = (weights["outputlayer.1.weight"] * weights["outputlayer.0.weight"]).double()
    # The component that all classes share would let one prominent sound raise every other tag.
    centered = (class_weights - class_weights.mean(0)).numpy()
    return np.corrcoef(centered)


def estimate_tag_statistics(
    correlations: np.ndarray,
    background_probabilities: Mapping[int, float],
    class_totals: np.ndarray,
) -> TagStatistics:
    """Estimate the mean and covariance of the tagger's logits, and its confusion matrix.

    Args:
        correlations: The result of `compute_class_correlations`.
        background_probabilities: The typical output for some absent classes, by class index.
        class_totals: Each class's probability summed over the training clips, (classes,).
    """
    probabilities = np.full(NUM_AUDIOSET_CLASSES, _DEFAULT_BACKGROUND_PROBABILITY)
    probabilities[list(background_probabilities)] = list(background_probabilities.values())
    identity = np.eye(NUM_AUDIOSET_CLASSES)
    similarities = (correlations - identity).clip(min=0) ** _CONFUSION_EXPONENT
    # If rare classes were false positives as often as frequent ones, their tags would be
    # uninformative.
    confusions = similarities * np.sqrt(class_totals + 1)
    return TagStatistics(
        mean=logit(probabilities),
        covariance=_CORRELATED_LOGIT_STD**2 * correlations + _INDEPENDENT_LOGIT_STD**2 * identity,
        mistaken=confusions / confusions.sum(1, keepdims=True),
    )
