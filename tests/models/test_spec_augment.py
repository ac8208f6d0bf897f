"""Tests of the masks and the time shift of SpecAugment."""

import pytest
import torch

from espnet_plugins.models.augmentation.spec_augment import ClipSpecAugment
from espnet_plugins.nn.padding import pad_batch, unpad_batch


def test_spec_augment_by_default_masks_a_fifth_of_clips_within_width_limits():
    features = torch.randn(1000, 120, 64)
    lengths = torch.full((1000,), 100)

    is_masked = ClipSpecAugment()(features, lengths)[0] != features

    masked_clip_fraction = is_masked.flatten(1).any(1).float().mean().item()
    masked_frame_counts = is_masked.all(2).sum(1)
    masked_bin_counts = is_masked[:, :100].all(1).sum(1)
    assert masked_clip_fraction == pytest.approx(0.2, abs=0.04)
    assert not is_masked[:, 100:].any()
    assert 45 < masked_frame_counts.max() <= 2 * 29
    assert 20 < masked_bin_counts.max() <= 2 * 14


def test_spec_augment_with_time_shift_rolls_each_clip_within_its_length():
    # Each frame holds its own 1-based position, so the first output frame reveals the offset.
    clips = [torch.arange(1.0, length + 1)[:, None].expand(-1, 4) for length in [7, 3] * 40]

    padded, lengths = ClipSpecAugment(probability=0, time_shift=True)(*pad_batch(clips))

    for clip, shifted in zip(clips, unpad_batch(padded, lengths), strict=True):
        assert torch.equal(shifted, clip.roll(1 - int(shifted[0, 0]), 0))
    assert set(padded[::2, 0, 0].tolist()) == set(range(1, 8))
    assert not padded[1::2, 3:].any()
