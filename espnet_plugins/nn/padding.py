"""Padding, masking and pooling of batches of sequences."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espnet_plugins.nn.precision import get_compute_dtype
from espnet_plugins.nn.static_shapes import has_static_shapes

_ROW_ALIGNMENT = 16


def make_length_mask(lengths: Tensor, max_length: int) -> Tensor:
    """Return a boolean mask, (*lengths.shape, max_length), that is False at padding."""
    return torch.arange(max_length, device=lengths.device) < lengths.unsqueeze(-1)


def pad_batch(sequences: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Zero-pad (length, ...) tensors to (batch, max_length, ...). Return that and the lengths."""
    lengths = torch.tensor([len(sequence) for sequence in sequences], device=sequences[0].device)
    return pad_sequence(list(sequences), batch_first=True), lengths


def unpad_batch(padded: Tensor, lengths: Tensor) -> list[Tensor]:
    """Split (batch, max_length, ...) into one (length, ...) view for each of `lengths`."""
    return [row[:length] for row, length in zip(padded, lengths.tolist(), strict=True)]


def align_row_count(rows: Tensor) -> Tensor:
    """Zero-pad (row_count, size) to a multiple of 16 rows, if it is used in bfloat16 on a CPU.

    There, oneDNN compiles a kernel for each new shape of a matrix product. Alignment limits the
    number of distinct shapes. On other devices and dtypes, `rows` is returned unchanged.
    """
    if rows.is_cpu and get_compute_dtype(rows) == torch.bfloat16:
        return F.pad(rows, (0, 0, 0, -len(rows) % _ROW_ALIGNMENT))
    return rows


def apply_with_aligned_rows(layer: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Apply a row-wise `layer` to (row_count, size), with the padding of `align_row_count`.

    Returns:
        (row_count, output_size), without the padding.
    """
    return layer(align_row_count(rows))[: len(rows)]


def apply_to_non_padding(layer: Callable[[Tensor], Tensor], frames: Tensor, mask: Tensor) -> Tensor:
    """Apply a frame-wise `layer` to the frames that are not padding.

    Args:
        layer: A function from (row_count, size) to (row_count, output_size).
        frames: (batch, time, size).
        mask: False at padding, (batch, time).

    Returns:
        (batch, time, output_size), with zeros at padding.
    """
    if has_static_shapes():
        outputs = layer(frames.flatten(0, 1)).unflatten(0, mask.shape)
        return outputs.masked_fill(~mask[..., None], 0)
    indices = mask.flatten().nonzero()[:, 0]
    outputs = apply_with_aligned_rows(layer, frames.flatten(0, 1).index_select(0, indices))
    return scatter_rows(outputs, indices, mask.shape)


def scatter_rows(rows: Tensor, indices: Tensor, shape: torch.Size) -> Tensor:
    """Copy rows into a tensor of zeros.

    Args:
        rows: (row_count, ...).
        indices: The position of each row in the flattened `shape`, (row_count,).
        shape: The leading dimensions of the result, such as (batch, time).

    Returns:
        (*shape, ...).
    """
    # Unlike `index_copy_`, `index_put_` does not keep `rows` in memory for the backward pass.
    padded = rows.new_zeros(shape.numel(), *rows.shape[1:]).index_put_((indices,), rows)
    # An in-place operation on a view is slow to differentiate, so a needless one is avoided.
    return padded if len(shape) == 1 else padded.unflatten(0, shape)


def pool_mean(states: Tensor, mask: Tensor) -> Tensor:
    """Average (batch, time, size) over the positions where `mask` is True, into (batch, size)."""
    return states.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True)


def pool_mean_plus_max(states: Tensor, lengths: Tensor) -> Tensor:
    """Add the mean and the maximum over time, as in Eq. 2 and Eq. 6 of the paper.

    Args:
        states: (batch, time, size).
        lengths: (batch,). Values above `time` are clamped.

    Returns:
        (batch, size).
    """
    lengths = lengths.to(states.device).clamp(max=states.size(1))
    mask = make_length_mask(lengths, states.size(1))
    maxima = states.masked_fill(~mask[..., None], -torch.inf).max(1).values
    return pool_mean(states, mask) + maxima


def average_where(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of the `values`, (rows,), at which `mask` is True, as a scalar."""
    return values.masked_fill(~mask, 0).sum() / mask.sum()


def round_up[T: (int, Tensor)](value: T, multiple: int) -> T:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return (value + multiple - 1) // multiple * multiple
