"""SpecAugment as in the paper's recipe, which masks only a random subset of the clips."""

import torch
from espnet2.asr.specaug.abs_specaug import AbsSpecAug
from torch import Tensor

from espnet_plugins.config.constraints import NonNegativeInt, Probability
from espnet_plugins.nn.padding import make_length_mask


class ClipSpecAugment(AbsSpecAug):
    """Fills random time and frequency ranges of a clip with the clip's mean.

    Args:
        probability: The probability that a clip is masked.
        time_masks: The number of time masks of a masked clip.
        time_width: The exclusive upper bound of a time mask's width, in frames.
        frequency_masks: The number of frequency masks of a masked clip.
        frequency_width: The exclusive upper bound of a frequency mask's width, in bins.
        time_shift: Whether every clip is first shifted circularly by a random number of frames.
    """

    supports_static_shapes = True

    def __init__(
        self,
        probability: Probability = 0.2,
        time_masks: NonNegativeInt = 2,
        time_width: NonNegativeInt = 30,
        frequency_masks: NonNegativeInt = 2,
        frequency_width: NonNegativeInt = 15,
        time_shift: bool = False,
    ) -> None:
        super().__init__()
        self.probability = probability
        self.time_masks = time_masks
        self.time_width = time_width
        self.frequency_masks = frequency_masks
        self.frequency_width = frequency_width
        self.time_shift = time_shift

    def forward(self, x: Tensor, x_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return an augmented copy of `x`, (clips, frames, bins), and `x_lengths`, (clips,)."""
        clip_count, frame_count, bin_count = x.shape
        if self.time_shift:
            x = _apply_circular_shift(x, x_lengths)
        time_mask = _sample_mask(x_lengths, frame_count, self.time_masks, self.time_width)
        bin_counts = torch.full_like(x_lengths, bin_count)
        frequency_mask = _sample_mask(
            bin_counts, bin_count, self.frequency_masks, self.frequency_width
        )
        is_selected = torch.rand(clip_count, 1, 1, device=x.device) < self.probability
        non_padding = make_length_mask(x_lengths, frame_count)[..., None]
        mask = is_selected & non_padding & (time_mask[:, :, None] | frequency_mask[:, None, :])
        # The fill value is the mean, since 0 dB would be a high level.
        clip_means = x.masked_fill(~non_padding, 0).sum((1, 2)) / (x_lengths * bin_count)
        return torch.where(mask, clip_means[:, None, None], x), x_lengths


def _apply_circular_shift(features: Tensor, lengths: Tensor) -> Tensor:
    """Roll the non-padding frames of each clip by a random offset."""
    frame_indices = torch.arange(features.size(1), device=features.device)
    lengths = lengths[:, None]
    offsets = (torch.rand(lengths.shape, device=features.device) * lengths).long()
    shifted_indices = (frame_indices + offsets) % lengths
    source_indices = torch.where(frame_indices < lengths, shifted_indices, frame_indices)
    return features.take_along_dim(source_indices[..., None], 1)


def _sample_mask(lengths: Tensor, axis_size: int, range_count: int, width_limit: int) -> Tensor:
    """Return the union of `range_count` random ranges within each length, (clips, axis_size)."""
    uniform_samples = torch.rand(2, len(lengths), range_count, device=lengths.device)
    widths = (uniform_samples[0] * lengths.clamp(max=width_limit)[:, None]).long()
    starts = (uniform_samples[1] * (lengths[:, None] - widths + 1)).long()
    ranges = make_length_mask(starts + widths, axis_size) & ~make_length_mask(starts, axis_size)
    return ranges.any(1)
