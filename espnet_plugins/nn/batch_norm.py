"""Batch normalization that excludes padding, and its folding into a convolution."""

import torch
from torch import Tensor, nn

from espnet_plugins.nn.padding import scatter_rows


def apply_masked_batch_norm(
    frames: Tensor, mask: Tensor, norm: nn.Module, is_static: bool
) -> Tensor:
    """Apply `norm` to the non-padding frames. Padding affects no statistic, and becomes 0.

    Args:
        frames: (time, channels) for an `nn.BatchNorm1d`, or (time, bins, channels) for an
            `nn.BatchNorm2d`.
        mask: False at padding, (time,).
        norm: An affine batch norm, whose running statistics are updated in training mode.
        is_static: Whether to compute padding and mask it, so that no shape depends on `mask`.

    Returns:
        A tensor like `frames`.
    """
    if is_static:
        return _normalize_with_mask(frames, mask, norm)
    indices = mask.nonzero()[:, 0]
    selected = frames.index_select(0, indices)
    if selected.dim() == 2:
        normalized = norm(selected)
    else:
        normalized = norm(selected[None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(0)
    return scatter_rows(normalized, indices, mask.shape)


def _normalize_with_mask(frames: Tensor, mask: Tensor, norm: nn.Module) -> Tensor:
    """Compute the equations of batch norm with masked sums, in the dtype of `norm`."""
    assert isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d)
    assert norm.running_mean is not None and norm.running_var is not None
    reduced_dimensions = tuple(range(frames.dim() - 1))
    is_padding = ~mask.view(-1, *[1] * (frames.dim() - 1))
    values = frames.to(norm.weight.dtype)
    mean = norm.running_mean
    variance = norm.running_var
    if norm.training:
        count = mask.sum() * (frames.size(1) if frames.dim() == 3 else 1)
        mean = values.masked_fill(is_padding, 0).sum(reduced_dimensions) / count
        deviations = (values - mean).masked_fill(is_padding, 0)
        variance = deviations.square().sum(reduced_dimensions) / count
        with torch.no_grad():
            assert norm.momentum is not None and norm.num_batches_tracked is not None
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
            norm.num_batches_tracked.add_(1)
    normalized = (values - mean) * (norm.weight * (variance + norm.eps).rsqrt()) + norm.bias
    return normalized.masked_fill(is_padding, 0).to(frames.dtype)


def fold_batch_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """Compute the parameters of one convolution that equals `norm(conv(x))` in eval mode.

    Args:
        conv: A convolution without a bias.
        norm: The affine batch norm that follows it. It must track running statistics.

    Returns:
        The weight, shaped like `conv.weight`, and the bias, (out_channels,).
    """
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight = conv.weight * scale.view(-1, 1, 1, 1)
    bias = norm.bias - norm.running_mean * scale
    return weight, bias
