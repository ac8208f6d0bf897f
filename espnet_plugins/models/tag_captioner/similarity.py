"""Compare clips by their tags, to find those that resemble a model's fine-tuning clips."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES

# Chosen on ESC-50's first fold: with four clips for each of four sounds, about 3% of the clips of
# other classes exceed it, with each tagger.
_MIN_ANCHOR_COSINE = 0.785
_MAX_ANCHOR_COUNT = 20_000
_PROBABILITY_EPSILON = 1e-12


def pool_tags(features: Sequence[Tensor]) -> Tensor:
    """Average the rows of each clip's tag features, and return (clips, 527) on the CPU."""
    return torch.stack([rows[:, :NUM_AUDIOSET_CLASSES].float().mean(0) for rows in features]).cpu()


def build_anchors(probabilities: Tensor) -> Tensor:
    """Map the tags of training clips, (clips, 527), to a bounded number of float16 unit vectors."""
    stride = math.ceil(len(probabilities) / _MAX_ANCHOR_COUNT)
    return _embed_clips(probabilities[::stride]).half()


def find_anchored_clips(probabilities: Tensor, anchors: Tensor) -> Tensor:
    """Return whether each row of `probabilities`, (clips, 527), resembles one of `anchors`."""
    return (_embed_clips(probabilities) @ anchors.float().T).amax(1) >= _MIN_ANCHOR_COSINE


def _embed_clips(probabilities: Tensor) -> Tensor:
    """Return the centered log probabilities as unit vectors, (clips, 527).

    The logarithm lets weak tags count, which identify a sound that AudioSet has no class for.
    """
    log_probabilities = (probabilities + _PROBABILITY_EPSILON).log()
    return F.normalize(log_probabilities - log_probabilities.mean(1, keepdim=True), dim=1)
