"""Tests of the wrapper of ESPnet's Conformer encoder."""

import torch
from support.batches import run_batch, run_single_clip

from espnet_plugins.models.encoders.conformer import Conformer


@torch.no_grad()
def test_conformer_in_padded_batch_matches_single_clips():
    encoder = Conformer(16, output_size=8, linear_units=8, num_blocks=1, rel_pos_type="latest")
    encoder.eval()
    clips = [torch.randn(length, 16) for length in (40, 90, 2)]
    for clip, encoded in zip(clips, run_batch(encoder, clips, padding_value=1e3), strict=True):
        torch.testing.assert_close(encoded, run_single_clip(encoder, clip))
