"""The proxy-space regularizer of captioner training (Eq. 6 and 7)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from espnet_plugins.config.constraints import PositiveInt, convert_value
from espnet_plugins.errors import CfsrError
from espnet_plugins.losses.base import Batch, CaptionLoss, Sizes
from espnet_plugins.nn.padding import (
    apply_to_non_padding,
    average_where,
    make_length_mask,
    pool_mean_plus_max,
)


class ProxyConstraintLoss(nn.Module):
    """The cosine distance (Eq. 7) between pooled decoder states (Eq. 6) and centroids.

    If the two sizes differ, a learned linear projection precedes pooling, and the optimizer needs
    this module's parameters. Without the sizes, the states must have the size of the centroids.

    Args:
        hidden_size: The size of a decoder state.
        centroid_size: The size of a centroid.

    Raises:
        CfsrError: If only one size is given, or a size is not a positive integer.
    """

    def __init__(self, hidden_size: int | None = None, centroid_size: int | None = None) -> None:
        super().__init__()
        self.projection: nn.Linear | None = None
        if hidden_size is not None or centroid_size is not None:
            self.projection = _build_projection(
                convert_value("hidden_size", hidden_size, PositiveInt),
                convert_value("centroid_size", centroid_size, PositiveInt),
            )

    def forward(
        self, hidden: Tensor, lengths: Tensor, centroids: Tensor, caption_mask: Tensor | None = None
    ) -> Tensor:
        """Return the distance averaged over captions, as a scalar.

        Args:
            hidden: Decoder states, (captions, steps, hidden size).
            lengths: The number of non-padding steps of each caption, (captions,).
            centroids: The centroid of each caption's clip, (captions, centroid size).
            caption_mask: False for a caption to exclude from the average, (captions,).

        Raises:
            CfsrError: If the shapes of `hidden` and `centroids` do not match the loss.
        """
        return _compute_mean_distance(self.projection, hidden, lengths, centroids, caption_mask)


class DecoderConstraint(CaptionLoss):
    """`ProxyConstraintLoss` as a loss of the captioner. Checkpoints store `projection` by name.

    Raises:
        CfsrError: If `sizes.centroid` is None.
    """

    supports_static_shapes = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        centroid_size = require_centroid_size(sizes, type(self).__name__)
        self.projection = _build_projection(sizes.hidden, centroid_size)

    def forward(self, batch: Batch) -> Tensor | None:
        """Return the distance averaged over captions, or None if `batch` has no centroids."""
        if batch.centroids is None:
            return None
        caption_centroids = batch.centroids[batch.clips]
        return self.compute_distance(
            batch.hidden, batch.hidden_lengths, caption_centroids, batch.caption_mask
        )

    def compute_distance(
        self, hidden: Tensor, lengths: Tensor, centroids: Tensor, caption_mask: Tensor | None = None
    ) -> Tensor:
        """Return the mean distance, given the arguments of `ProxyConstraintLoss.forward`."""
        return _compute_mean_distance(self.projection, hidden, lengths, centroids, caption_mask)


def require_centroid_size(sizes: Sizes, loss_name: str) -> int:
    """Return `sizes.centroid`, or raise a `CfsrError` that names `loss_name` if it is None."""
    if sizes.centroid is None:
        raise CfsrError(
            f"{loss_name} requires centroids, but centroid_size is None; "
            "set model_conf.proxy_weight > 0"
        )
    return sizes.centroid


def _build_projection(hidden_size: int, centroid_size: int) -> nn.Linear | None:
    return None if hidden_size == centroid_size else nn.Linear(hidden_size, centroid_size)


def _compute_mean_distance(
    projection: nn.Linear | None,
    hidden: Tensor,
    lengths: Tensor,
    centroids: Tensor,
    caption_mask: Tensor | None,
) -> Tensor:
    """Apply any `projection`, then Eq. 6 and 7 in at least float32."""
    _validate_shapes(projection, hidden, centroids)
    if projection is not None:
        mask = make_length_mask(lengths.to(hidden.device), hidden.size(1))
        hidden = apply_to_non_padding(projection, hidden, mask)
    dtype = torch.promote_types(hidden.dtype, torch.float32)
    pooled = pool_mean_plus_max(hidden.to(dtype), lengths)
    distances = 1 - F.cosine_similarity(pooled, centroids.to(dtype), dim=-1)
    return distances.mean() if caption_mask is None else average_where(distances, caption_mask)


def _validate_shapes(projection: nn.Linear | None, hidden: Tensor, centroids: Tensor) -> None:
    if hidden.dim() != 3 or centroids.dim() != 2 or len(hidden) != len(centroids):
        raise CfsrError(
            "hidden must have shape (captions, steps, size) and centroids (captions, size), "
            f"got {tuple(hidden.shape)} and {tuple(centroids.shape)}"
        )
    hidden_size = hidden.size(2)
    centroid_size = centroids.size(1)
    expected_sizes = (centroid_size, centroid_size)
    if projection is not None:
        expected_sizes = (projection.in_features, projection.out_features)
    if (hidden_size, centroid_size) != expected_sizes:
        raise CfsrError(
            f"the sizes of hidden and centroids must be {expected_sizes}, got "
            f"{(hidden_size, centroid_size)}; create the loss as "
            f"ProxyConstraintLoss(hidden_size={hidden_size}, centroid_size={centroid_size})"
        )
