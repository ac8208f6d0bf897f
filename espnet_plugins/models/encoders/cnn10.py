"""The CNN10 encoder of PANN and AT-CNN."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from espnet2.asr.encoder.abs_encoder import AbsEncoder
from msgspec import Meta
from torch import Tensor, nn

from espnet_plugins.config.constraints import FractionBelowOne, PositiveInt
from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.encoders.cnn10_checkpoints import CHECKPOINT_LAYOUTS, load_cnn10_weights
from espnet_plugins.nn.batch_norm import apply_masked_batch_norm, fold_batch_norm
from espnet_plugins.nn.compilation import FusedFunction
from espnet_plugins.nn.packed_batch import PackedBatch
from espnet_plugins.nn.padding import make_length_mask, pad_batch, unpad_batch
from espnet_plugins.nn.static_shapes import get_max_total_frames, has_static_shapes
from espnet_plugins.nn.threads import map_across_cores

_INFERENCE_WINDOW_FRAMES = 1536  # bounds the memory use of a long clip
# On a GPU, inference packs a batch of up to this size, which takes about 6 GB in float32.
_MAX_PACKED_INFERENCE_FRAMES = 128 * 1024
_GPU_FRAME_ALIGNMENT = 4096  # cuDNN plans its convolutions again for each new length

type _FoldedLayer = tuple[Tensor, Tensor]  # a convolution's weight and bias


class Cnn10Encoder(AbsEncoder):
    """Blocks of two 3x3 convolutions and 2x2 average pooling, then a mean over frequency.

    No convolution covers padding or another clip's frames, batch norm excludes padding from its
    statistics, and training convolves the clips concatenated along time, without their padding.

    Args:
        input_size: The number of mel bins.
        channels: The number of channels of each block.
        dropout_rate: The dropout probability after each block and between the layers of `head`.
        pretrained: The pretrained weights to initialize from, `pann` or `atcnn`.
        pretrained_path: The checkpoint file of `pretrained`.
        input_norm: Whether batch norm is applied to each input bin.
        time_pool: The window and stride, in frames, of average pooling before the first block.
        head: The output sizes of linear layers with ReLU after the last block.

    Attributes:
        pretrained_frontends: The frontend that each value of `pretrained` requires.
        subsampling_factor: The factor by which the blocks reduce time; 16 with four blocks.

    Raises:
        CfsrError: If `input_size` is too small for the number of blocks, if only one of
            `pretrained` and `pretrained_path` is set, or if the checkpoint cannot be loaded.
    """

    supports_static_shapes = True
    concatenates_clips = True
    pretrained_frontends: ClassVar = {
        name: ComponentConfig("log_mel", {"preset": name}) for name in CHECKPOINT_LAYOUTS
    }

    def __init__(
        self,
        input_size: int = 64,
        channels: Annotated[Sequence[PositiveInt], Meta(min_length=1)] = (64, 128, 256, 512),
        dropout_rate: FractionBelowOne = 0.2,
        pretrained: str | None = None,
        pretrained_path: str | None = None,
        input_norm: bool = True,
        time_pool: tuple[PositiveInt, PositiveInt] | None = None,
        head: Sequence[PositiveInt] = (),
    ) -> None:
        super().__init__()
        self.subsampling_factor = 2 ** len(channels)
        if input_size < self.subsampling_factor:
            raise CfsrError(
                f"input_size must be at least {self.subsampling_factor} for {len(channels)} "
                f"pooling blocks, got {input_size}; use more mel bins or a shorter channels list"
            )
        if (pretrained is None) != (pretrained_path is None):
            raise CfsrError(
                "pretrained and pretrained_path must be set together, got "
                f"pretrained={pretrained} and pretrained_path={pretrained_path}"
            )
        self.pretrained = pretrained
        self.pretrained_path = pretrained_path
        self.dropout_rate = dropout_rate
        self.time_pool = time_pool
        self._output_size = head[-1] if head else channels[-1]

        conv_channels = [count for count in channels for _ in range(2)]
        self.input_norm = nn.BatchNorm1d(input_size) if input_norm else nn.Identity()
        self.convs = nn.ModuleList(
            nn.Conv2d(input_channels, output_channels, kernel_size=3, padding=1, bias=False)
            for input_channels, output_channels in pairwise([1, *conv_channels])
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(count) for count in conv_channels)
        self.head = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([channels[-1], *head]))
        self.reload_pretrained_parameters()

    def reload_pretrained_parameters(self) -> None:
        """Load the pretrained weights, if any. ESPnet calls this after applying `init`."""
        if self.pretrained and self.pretrained_path:
            load_cnn10_weights(self, self.pretrained, Path(self.pretrained_path))

    def output_size(self) -> int:
        """Return the size of an output frame."""
        return self._output_size

    def forward(
        self, xs_pad: Tensor, ilens: Tensor, prev_states: Tensor | None = None
    ) -> tuple[Tensor, Tensor, None]:
        """Encode log-mel features `xs_pad`, (clips, frames, input_size), of lengths `ilens`.

        Returns:
            The output, (clips, subsampled frames, output size), its lengths, (clips,), and None.
            Every clip has at least one output frame.
        """
        features, lengths = self._pool_time(xs_pad, ilens.to(xs_pad.device))
        is_small_batch = features.shape[:2].numel() <= _MAX_PACKED_INFERENCE_FRAMES
        if self.training or (is_small_batch and not features.is_cpu):
            frames, lengths = self._encode_packed(features, lengths)
        else:
            frames, lengths = self._encode_separately(features, lengths)
        for index, layer in enumerate(self.head):
            # The last block has already applied dropout to the input of the first layer.
            frames = F.dropout(frames, self.dropout_rate, training=self.training and index > 0)
            frames = layer(frames).relu()
        return frames, lengths, None

    def _pool_time(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Apply `time_pool` to a padded batch. A clip shorter than the window gives its mean."""
        if self.time_pool is None:
            return features, lengths
        window_frames, stride = self.time_pool
        features = features.masked_fill(~make_length_mask(lengths, features.size(1))[..., None], 0)
        features = F.pad(features, (0, 0, 0, max(window_frames - features.size(1), 0)))
        pooled = F.avg_pool1d(features.mT, window_frames, stride).mT
        short_clip_scale = window_frames / lengths.clamp(max=window_frames).to(pooled.dtype)
        pooled_lengths = (lengths - window_frames).clamp(min=0) // stride + 1
        return pooled * short_clip_scale[:, None, None], pooled_lengths

    def _encode_packed(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Encode a batch as one feature map, so that batch norm uses statistics of the batch."""
        is_static = has_static_shapes()
        max_total_frames = get_max_total_frames()
        if max_total_frames is not None and self.time_pool is not None:
            max_total_frames = max_total_frames // self.time_pool[1] + len(lengths)
        alignment = 1 if features.is_cpu else _GPU_FRAME_ALIGNMENT
        batch = PackedBatch(lengths, self.subsampling_factor, max_total_frames, alignment)
        activate, activate_and_pool = _FUSED_ACTIVATIONS if is_static else _ACTIVATIONS
        dropout_rate = self.dropout_rate if self.training else 0.0

        mask = batch.build_mask(1)
        frames = batch.pack(features)
        if isinstance(self.input_norm, nn.BatchNorm1d):
            frames = apply_masked_batch_norm(frames, mask, self.input_norm, is_static)
        frames = frames[..., None]
        weights: list[Any] = [conv.weight for conv in self.convs]
        for block_index, index in enumerate(range(0, len(self.convs), 2)):
            pooled_mask = batch.build_mask(2 ** (block_index + 1))
            frames = _convolve(frames, weights[index])
            frames = activate(frames, mask, self.norms[index], is_static)
            frames = _convolve(frames, weights[index + 1])
            frames = activate_and_pool(
                frames, mask, self.norms[index + 1], is_static, pooled_mask, dropout_rate
            )
            mask = pooled_mask
        return batch.unpack(frames.mean(1), features.size(1))

    def _encode_separately(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Encode each clip independently, with batch norm folded into the convolutions."""
        layers = []
        for conv, norm in zip(self.convs, self.norms, strict=True):
            assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            weight, bias = fold_batch_norm(conv, norm)
            layers.append((weight.contiguous(memory_format=torch.channels_last), bias))
        clips = [self.input_norm(clip) for clip in unpad_batch(features, lengths)]
        return pad_batch(map_across_cores(partial(self._encode_in_windows, layers), clips))

    def _encode_in_windows(self, layers: Sequence[_FoldedLayer], clip: Tensor) -> Tensor:
        """Encode `clip` in overlapping windows, which gives the result of a single pass."""
        factor = self.subsampling_factor
        if len(clip) < factor:
            clip = torch.cat([clip, clip[-1:].expand(factor - len(clip), -1)])
        context_frames = 2 * factor  # covers the receptive field on either side
        outputs = []
        for start in range(0, len(clip), _INFERENCE_WINDOW_FRAMES):
            context_start = max(start - context_frames, 0)
            context_stop = start + _INFERENCE_WINDOW_FRAMES + context_frames
            encoded = _apply_folded_layers(clip[context_start:context_stop], layers)
            offset = (start - context_start) // factor
            outputs.append(encoded[offset : offset + _INFERENCE_WINDOW_FRAMES // factor])
        return torch.cat(outputs)


# The functions below take feature maps of shape (time, bins, channels), which are views of torch's
# channels-last format.


def _convolve(frames: Tensor, weight: Tensor) -> Tensor:
    weight = weight.contiguous(memory_format=torch.channels_last)
    feature_map = F.conv2d(frames[None].permute(0, 3, 1, 2), weight, padding=1)
    return feature_map.permute(0, 2, 3, 1).squeeze(0)


def _pool(frames: Tensor) -> Tensor:
    return F.avg_pool2d(frames[None].permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1).squeeze(0)


def _activate(frames: Tensor, mask: Tensor, norm: nn.Module, is_static: bool) -> Tensor:
    """Apply batch norm and ReLU, and zero the gaps between clips."""
    return apply_masked_batch_norm(frames, mask, norm, is_static).relu_()


def _activate_and_pool(
    frames: Tensor,
    mask: Tensor,
    norm: nn.Module,
    is_static: bool,
    pooled_mask: Tensor,
    dropout_rate: float,
) -> Tensor:
    """Apply `_activate`, pooling and dropout."""
    frames = F.dropout(_pool(_activate(frames, mask, norm, is_static)), dropout_rate)
    # Pooling a clip of odd length averages its last frame into the gap.
    return frames.masked_fill(~pooled_mask[:, None, None], 0)


_ACTIVATIONS = (_activate, _activate_and_pool)
_FUSED_ACTIVATIONS = (FusedFunction(_activate), FusedFunction(_activate_and_pool))


def _apply_folded_layers(features: Tensor, layers: Sequence[_FoldedLayer]) -> Tensor:
    """Map (frames, bins) to (subsampled frames, channels), with two of `layers` per block."""
    frames = features[..., None]
    for index, (weight, bias) in enumerate(layers):
        frames = _convolve(frames, weight)
        # Under autocast, adding a float32 bias would convert the feature map twice.
        frames = frames.add_(bias.to(frames.dtype)).relu_()
        if index % 2:
            frames = _pool(frames)
    return frames.mean(1)
