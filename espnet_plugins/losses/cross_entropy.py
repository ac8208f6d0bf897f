"""The cross-entropy term of Eq. 8."""

import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.config.constraints import FractionBelowOne
from espnet_plugins.losses.base import Batch, CaptionLoss, Sizes


class CrossEntropy(CaptionLoss):
    """Token-level cross-entropy.

    Args:
        sizes: The dimensions of the model.
        label_smoothing: The target probability mass that is distributed uniformly over all tokens.
    """

    supports_static_shapes = True

    def __init__(self, sizes: Sizes, label_smoothing: FractionBelowOne = 0.0) -> None:
        super().__init__(sizes)
        self.label_smoothing = label_smoothing

    def forward(self, batch: Batch) -> Tensor:
        """Return the cross-entropy averaged over all tokens of `batch`, as a scalar."""
        return F.cross_entropy(batch.logits, batch.targets, label_smoothing=self.label_smoothing)
