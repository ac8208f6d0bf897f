"""The mapping between a search's grid of hypotheses and the rows that the networks compute."""

from collections.abc import Callable

import torch
from torch import Tensor


class RowLayout:
    """Assigns rows to the slots of a (clips, width) grid, for one step of a search.

    A compact layout has a row for each active slot only, which saves arithmetic on a CPU. Otherwise
    every slot has a row, so that all clips share each kernel. Rows are grouped by clip. Building a
    layout reads one tensor from the device.

    Args:
        is_active: Whether each slot holds a hypothesis to extend, (clips, width).
        is_compact: Whether to omit the inactive slots.
        active_counts: `is_active.sum(1)`, if the caller has already read it.

    Attributes:
        is_empty: Whether no slot is active.
        row_counts: The number of rows of each clip.
        slots: The index of each row in the flattened grid, (rows,).
        clip_indices: The clip of each row, (rows,).
        row_by_slot: The row of each slot, (clips, width). An omitted slot has an arbitrary row.
    """

    def __init__(
        self, is_active: Tensor, is_compact: bool, active_counts: list[int] | None = None
    ) -> None:
        clip_count, width = is_active.shape
        if active_counts is None:
            active_counts = is_active.sum(1).tolist()
        self.is_active = is_active
        self.is_compact = is_compact
        self.is_empty = not any(active_counts)
        if is_compact:
            self.row_counts = active_counts
            self.slots = is_active.flatten().nonzero_static(size=sum(active_counts))[:, 0]
            rows = (is_active.flatten().cumsum(0) - 1).clamp(min=0)
        else:
            self.row_counts = [width] * clip_count
            self.slots = torch.arange(is_active.numel(), device=is_active.device)
            rows = self.slots
        self.clip_indices = self.slots // width
        self.row_by_slot = rows.view(clip_count, width)

    def select_rows(self, grid: Tensor) -> Tensor:
        """Convert `grid`, (clips, width, ...), to (rows, ...)."""
        return grid.flatten(0, 1).index_select(0, self.slots)

    def map_clips(
        self, function: Callable[..., Tensor], rows: Tensor, *clip_tensors: Tensor
    ) -> Tensor:
        """Apply a batched `function` to the rows of each clip, with that clip's own arguments.

        Args:
            function: Maps (clips, width, size) and `clip_tensors` to (clips, width, output_size).
            rows: (rows, size).
            clip_tensors: Tensors whose first dimension is the clips.

        Returns:
            (rows, output_size).
        """
        if not self.is_compact:
            return function(rows.unflatten(0, self.is_active.shape), *clip_tensors).flatten(0, 1)
        outputs = [
            function(clip_rows[None], *(tensor[index, None] for tensor in clip_tensors))[0]
            for index, clip_rows in enumerate(rows.split(self.row_counts))
            if len(clip_rows)
        ]
        return torch.cat(outputs)

    def compute_clip_maxima(self, rows: Tensor) -> Tensor:
        """Reduce (rows, size) to each clip's maximum over its active slots, (clips, size)."""
        if not self.is_compact:
            grid = rows.unflatten(0, self.is_active.shape)
            return grid.masked_fill(~self.is_active[..., None], -torch.inf).amax(1)
        no_maximum = torch.full_like(rows[0], -torch.inf)
        return torch.stack(
            [part.amax(0) if len(part) else no_maximum for part in rows.split(self.row_counts)]
        )
