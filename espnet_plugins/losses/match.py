"""The audio-text matching loss of CL4AC."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from espnet_plugins.losses.base import Batch, CaptionLoss, Sizes
from espnet_plugins.nn.padding import average_where


class MatchLoss(CaptionLoss):
    """Binary classification, from the final decoder state, of whether a caption matches its clip.

    Each (clip, caption) pair is a positive example. Its negative example is the same clip with a
    caption sampled from the other clips of the batch. A batch of one clip has no negatives.
    """

    supports_static_shapes = True

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        self.head = nn.Linear(sizes.hidden, 2)

    def forward(self, batch: Batch) -> Tensor:
        """Return the cross-entropy averaged over the positive and negative examples."""
        is_candidate = (batch.recordings[:, None] != batch.recordings) & batch.caption_mask
        priorities = torch.rand(is_candidate.shape, device=is_candidate.device)
        negative_indices = priorities.masked_fill(~is_candidate, -1).argmax(1)
        positive_states = _select_final_states(batch.hidden, batch.hidden_lengths)
        negative_states = _select_final_states(
            batch.reread(negative_indices), batch.hidden_lengths[negative_indices]
        )
        logits = self.head(torch.cat([positive_states, negative_states]))
        is_positive = torch.arange(len(logits), device=logits.device) < len(positive_states)
        losses = F.cross_entropy(logits, is_positive.long(), reduction="none")
        has_negative = batch.caption_mask & is_candidate.any(1)
        return average_where(losses, torch.cat([batch.caption_mask, has_negative]))


def _select_final_states(hidden: Tensor, lengths: Tensor) -> Tensor:
    """Return the last non-padding step of each row of `hidden`, (captions, size)."""
    return hidden.take_along_dim(lengths[:, None, None] - 1, 1).squeeze(1)
