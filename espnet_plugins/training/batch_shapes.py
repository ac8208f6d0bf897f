"""The few static shapes to which training batches are padded."""

from collections.abc import Mapping
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.nn.padding import round_up

_TOKEN_ALIGNMENT = 32
# The total frame count is rounded up to a multiple of this fraction of the padded batch.
_TOTAL_FRAME_BUCKETS = 12


class BatchShape(NamedTuple):
    """Everything that determines the tensor shapes of a step under `use_static_shapes`."""

    clip_count: int
    captions_per_clip: int
    frame_count: int
    token_count: int
    max_total_frames: int


def select_batch_shape(
    inputs: Mapping[str, Tensor], max_token_count: int, concatenates_clips: bool
) -> BatchShape:
    """Return the static shape that holds a batch.

    Args:
        inputs: A result of `collate_clips`, on the CPU.
        max_token_count: The length of the longest training caption.
        concatenates_clips: Whether the encoder's cost depends on the total frame count. If not,
            that count is not used to distinguish shapes.
    """
    clip_count, captions_per_clip, batch_token_count = inputs["captions"].shape
    token_count = min(round_up(batch_token_count, _TOKEN_ALIGNMENT), max_token_count)
    frame_count = _round_up_geometrically(inputs["feats"].size(1))
    max_total_frames = clip_count * frame_count
    if concatenates_clips:
        bucket_frames = -(-max_total_frames // _TOTAL_FRAME_BUCKETS)
        max_total_frames = round_up(int(inputs["feats_lengths"].sum()), bucket_frames)
    return BatchShape(
        clip_count=clip_count,
        captions_per_clip=captions_per_clip,
        frame_count=frame_count,
        token_count=max(token_count, batch_token_count),
        max_total_frames=max_total_frames,
    )


def pad_to_shape(inputs: Mapping[str, Tensor], shape: BatchShape) -> dict[str, Tensor]:
    """Return `inputs` with `feats` and `captions` zero-padded to `shape`."""
    features = inputs["feats"]
    captions = inputs["captions"]
    return {
        **inputs,
        "feats": F.pad(features, (0, 0, 0, shape.frame_count - features.size(1))),
        "captions": F.pad(captions, (0, shape.token_count - captions.size(2))),
    }


def _round_up_geometrically(length: int) -> int:
    """Round `length` up to a number of the form 2**n or 3 * 2**n, such as 64, 96, 128 or 192."""
    return round_up(length, 2 ** max(length.bit_length() - 2, 0))
