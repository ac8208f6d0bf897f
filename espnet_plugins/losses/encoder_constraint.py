"""A proxy-space regularizer on the encoder output, which the paper does not have."""

import torch.nn.functional as F
from torch import Tensor, nn

from espnet_plugins.losses.base import Batch, CaptionLoss, Sizes
from espnet_plugins.losses.proxy_constraint import require_centroid_size
from espnet_plugins.nn.padding import pool_mean_plus_max


class EncoderConstraint(CaptionLoss):
    """The cosine distance between a projection of the pooled encoder output and the centroid.

    The decoder can minimize Eq. 7 from its teacher-forced tokens alone, whereas the encoder can
    minimize this loss only from the audio.

    Raises:
        CfsrError: If `sizes.centroid` is None.
    """

    supports_static_shapes = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        centroid_size = require_centroid_size(sizes, type(self).__name__)
        self.projection = nn.Linear(sizes.encoded, centroid_size)

    def forward(self, batch: Batch) -> Tensor | None:
        """Return the distance averaged over clips, or None if `batch` has no centroids."""
        if batch.centroids is None:
            return None
        predictions = self.projection(pool_mean_plus_max(batch.encoded, batch.encoded_lengths))
        # Subtract the batch mean, which the encoder could predict without using the audio.
        targets = batch.centroids - batch.centroids.mean(0)
        return (1 - F.cosine_similarity(predictions, targets)).mean()
