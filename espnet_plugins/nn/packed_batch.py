"""A padded batch of clips, concatenated along time for a convolutional network."""

import torch
from torch import Tensor

from espnet_plugins.nn.padding import make_length_mask, round_up


class PackedBatch:
    """The layout of clips that are concatenated along time, each followed by a gap of zeros.

    A gap acts as the zero padding of the convolutions, and aligns the next clip with the pooling
    grid. A clip too short for one output frame is extended with copies of its last frame.

    Args:
        lengths: The number of frames of each clip, (clips,).
        subsampling_factor: The factor by which the network reduces time.
        max_total_frames: An upper bound of `lengths.sum()`. If it is given, it alone determines
            the shapes, and no value is read from `lengths`.
        alignment: Without `max_total_frames`, the packed length is rounded up to a multiple of it.
    """

    def __init__(
        self, lengths: Tensor, subsampling_factor: int, max_total_frames: int | None, alignment: int
    ) -> None:
        self._factor = subsampling_factor
        self._input_lengths = lengths
        self._lengths = lengths.clamp(min=subsampling_factor)
        min_gap_frames = subsampling_factor // 2  # one frame at the last convolution
        slot_lengths = round_up(self._lengths + min_gap_frames, subsampling_factor)
        slot_ends = slot_lengths.cumsum(0)
        self._starts = slot_ends - slot_lengths
        if max_total_frames is None:
            packed_length = round_up(int(slot_ends[-1]), alignment)
        else:
            packed_length = max_total_frames + len(lengths) * 2 * subsampling_factor
        positions = torch.arange(round_up(packed_length, subsampling_factor), device=lengths.device)
        # For each packed frame: its clip, and its index within the clip's slot.
        self._clip_indices = (positions[:, None] >= self._starts).sum(1) - 1
        self._offsets = positions - self._starts[self._clip_indices]

    def build_mask(self, stride: int) -> Tensor:
        """Return a mask that is False in the gaps, after time is subsampled by `stride`."""
        lengths = self._lengths[self._clip_indices[::stride]]
        return self._offsets[::stride] // stride < lengths // stride

    def pack(self, features: Tensor) -> Tensor:
        """Map padded `features`, (clips, frames, size), to (packed frames, size)."""
        last_indices = self._input_lengths[self._clip_indices] - 1
        frames = features[self._clip_indices, torch.minimum(self._offsets, last_indices)]
        return frames.masked_fill(~self.build_mask(1)[:, None], 0)

    def unpack(self, frames: Tensor, max_input_frames: int) -> tuple[Tensor, Tensor]:
        """Map the network's output, (subsampled frames, size), to a padded batch and its lengths.

        `max_input_frames` is the length of the padded batch that was packed.
        """
        lengths = self._lengths // self._factor
        max_length = max(max_input_frames // self._factor, 1)
        offsets = torch.arange(max_length, device=frames.device)
        indices = (self._starts[:, None] // self._factor + offsets).clamp(max=len(frames) - 1)
        padded = frames.index_select(0, indices.flatten()).unflatten(0, indices.shape)
        return padded.masked_fill(~make_length_mask(lengths, max_length)[..., None], 0), lengths
