"""An augmentation that turns a clip's pseudo-labels into simulated tagger output."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from espnet2.asr.specaug.abs_specaug import AbsSpecAug
from torch import Tensor

from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.tag_captioner.feature_layout import SPEECH_CLASS, VOICE_CLASSES

# Standard deviations of logits.
_CLIP_OFFSET_STD = 0.6  # shared by the labeled classes of a clip
_LABELED_CLASS_STD = 1.2
_SPEECH_STD = 1.1
_FALSE_POSITIVE_STD = 1.2
_OBSERVATION_STD = 0.35
_VOICE_OFFSET_STD = 1.4  # shared by the three voice classes
_VOICE_STD = 1.2

_LABELED_CLASS_COUNT = 10  # a clip rarely has more pseudo-labels
_FALSE_POSITIVE_COUNT = 3
_FALSE_POSITIVE_MEAN_LOGIT = -2.2
# The probability that the tagger misses a labeled class, which falls linearly to 0 for strong ones.
_MAX_MISS_PROBABILITY = 0.5
_NEVER_MISSED_LABEL = 0.7
_MISSED_LOGIT = -10
_MIN_SPEECH_PROBABILITY = 0.025
_IGNORED_OBSERVATION_VARIANCE = 1e6
_SAMPLING_WEIGHT_EPSILON = 1e-9


class TagStatistics(NamedTuple):
    """A model of a tagger's output. The field names are the array names in `relations.npz`.

    Attributes:
        mean: The mean of the prior logits, (527,).
        covariance: The covariance of the prior logits, (527, 527).
        mistaken: The confusion matrix, (527, 527). Entry `[i, j]` is the probability that a false
            positive caused by class `i` is class `j`.
    """

    mean: np.ndarray
    covariance: np.ndarray
    mistaken: np.ndarray


class TagNoise(AbsSpecAug):
    """Samples class probabilities from a Gaussian model of a tagger's logits.

    It first samples target logits for the clip's labeled classes, of which it drops some weak ones,
    and for a few false positives. It then samples all logits from the prior, conditioned on those
    targets as noisy observations.

    Args:
        relations: The path of an .npz file of `TagStatistics`, which is part of the corpus.

    Attributes:
        cholesky_factor: The upper Cholesky factor of `covariance`. The other buffers are the fields
            of `TagStatistics`.
    """

    mean: Tensor
    covariance: Tensor
    mistaken: Tensor
    cholesky_factor: Tensor

    def __init__(self, relations: str) -> None:
        super().__init__()
        with np.load(relations) as archive:
            arrays = {name: archive[name] for name in TagStatistics._fields}
        arrays["cholesky_factor"] = np.linalg.cholesky(arrays["covariance"]).T
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array).float(), persistent=False)

    @torch.autocast("cuda", enabled=False)
    def forward(self, x: Tensor, x_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Replace the first 527 columns of `x`, (clips, rows, size), with sampled probabilities.

        Returns:
            A tensor with the shape of `x`, and `x_lengths`.
        """
        rows = x.flatten(0, 1)
        labels = rows[:, :NUM_AUDIOSET_CLASSES]
        styles = rows[:, NUM_AUDIOSET_CLASSES:]
        class_indices, target_logits = self._sample_targets(labels)
        prior_logits = self.mean + torch.randn_like(labels) @ self.cholesky_factor
        probabilities = self._condition_logits(prior_logits, class_indices, target_logits).sigmoid()

        # The voice classes are sampled as fractions of the speech probability.
        voice_logits = _add_gaussian_noise(labels[:, VOICE_CLASSES].logit(), _VOICE_STD)
        voice_logits += _VOICE_OFFSET_STD * torch.randn_like(labels[:, :1])
        speech_probabilities = probabilities[:, SPEECH_CLASS, None]
        probabilities[:, VOICE_CLASSES] = speech_probabilities * voice_logits.sigmoid()
        return torch.cat([probabilities, styles], 1).view_as(x), x_lengths

    def _sample_targets(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return class indices and their target logits, both (rows, labeled + false positives)."""
        labels = labels.clone()
        labels[:, VOICE_CLASSES] = 0
        labels[:, SPEECH_CLASS].clamp_(min=_MIN_SPEECH_PROBABILITY)
        top_labels, labeled_classes = labels.topk(_LABELED_CLASS_COUNT)
        is_speech = labeled_classes == SPEECH_CLASS

        # A positive offset simulates a clear recording: stronger labels, weaker false positives.
        clip_offsets = _CLIP_OFFSET_STD * torch.randn_like(labels[:, :1])
        stds = torch.where(is_speech, _SPEECH_STD, _LABELED_CLASS_STD)
        labeled_logits = _add_gaussian_noise(top_labels.logit() + clip_offsets, stds)
        miss_probabilities = _MAX_MISS_PROBABILITY * (1 - top_labels / _NEVER_MISSED_LABEL)
        is_missed = (torch.rand_like(top_labels) < miss_probabilities) & ~is_speech
        labeled_logits.masked_fill_(is_missed, _MISSED_LOGIT)

        sampling_weights = _sum_weighted_rows(
            self.mistaken, labeled_classes, top_labels * ~is_speech
        )
        false_classes = torch.multinomial(
            sampling_weights + _SAMPLING_WEIGHT_EPSILON, _FALSE_POSITIVE_COUNT, replacement=True
        )
        false_means = (_FALSE_POSITIVE_MEAN_LOGIT - clip_offsets / 2).expand_as(false_classes)
        false_logits = _add_gaussian_noise(false_means, _FALSE_POSITIVE_STD)
        class_indices = torch.cat([labeled_classes, false_classes], 1)
        return class_indices, torch.cat([labeled_logits, false_logits], 1)

    def _condition_logits(
        self, prior_logits: Tensor, class_indices: Tensor, target_logits: Tensor
    ) -> Tensor:
        """Apply the Gaussian conditioning update for the targets to `prior_logits`, (rows, 527)."""
        residuals = target_logits - prior_logits.gather(1, class_indices)
        # A weak label must not lower its class. Speech is the exception, so that it is detected
        # only in clips that have it.
        is_ignored = (residuals < 0) & (class_indices != SPEECH_CLASS)
        residuals = residuals.masked_fill(is_ignored, 0)
        variances = torch.where(is_ignored, _IGNORED_OBSERVATION_VARIANCE, _OBSERVATION_STD**2)
        target_covariance = self.covariance[class_indices[:, :, None], class_indices[:, None]]
        coefficients = torch.linalg.solve(target_covariance + variances.diag_embed(), residuals)
        return prior_logits + _sum_weighted_rows(self.covariance, class_indices, coefficients)


def _add_gaussian_noise(logits: Tensor, std: float | Tensor) -> Tensor:
    """Return `logits` plus independent zero-mean Gaussian noise."""
    return logits + std * torch.randn_like(logits)


def _sum_weighted_rows(matrix: Tensor, row_indices: Tensor, weights: Tensor) -> Tensor:
    """Return `(weights[..., None] * matrix[row_indices]).sum(1)` without the 3-D intermediate."""
    return F.embedding_bag(row_indices, matrix, mode="sum", per_sample_weights=weights.contiguous())
