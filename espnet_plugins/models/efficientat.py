"""EfficientAT's MobileNetV3 AudioSet taggers (Schmid, Koutini and Widmer, 2023).

Submodules have the names that the authors' checkpoints use as keys, including the numeric ones.

A training batch is packed: its clips are concatenated along time, without padding. Batch norm and
pointwise convolutions process the packed tensor at once, and layers that span time process each
clip separately. Inference on a GPU uses padded batches instead, which have fixed shapes.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from espnet_plugins.downloads.pretrained_weights import fetch_pretrained_weights
from espnet_plugins.nn.batch_norm import fold_batch_norm
from espnet_plugins.nn.state_dicts import load_weights, read_checkpoint

TaggerName = Literal["mn04", "mn10"]

NUM_AUDIOSET_CLASSES = 527
SUBSAMPLING_FACTOR = 32  # mel frames per output frame
WIDTH_MULTIPLIERS = {"mn04": 0.4, "mn10": 1.0}

_WINDOW_SECONDS = 10  # the duration of the AudioSet clips that the taggers were trained on
# Layer sizes at a width multiplier of 1.
_STEM_CHANNELS = 16
_CLASSIFIER_HIDDEN_SIZE = 1280
_FINAL_EXPANSION_FACTOR = 6


class _BlockConfig(NamedTuple):
    """A row of Table 1 in "Searching for MobileNetV3" (Howard et al., 2019)."""

    kernel_size: int
    expanded_channels: int
    output_channels: int
    has_squeeze_excitation: bool
    activation: type[nn.ReLU] | type[nn.Hardswish]
    stride: int = 1


_BLOCK_CONFIGS = (
    _BlockConfig(3, 16, 16, False, nn.ReLU),
    _BlockConfig(3, 64, 24, False, nn.ReLU, stride=2),
    _BlockConfig(3, 72, 24, False, nn.ReLU),
    _BlockConfig(5, 72, 40, True, nn.ReLU, stride=2),
    _BlockConfig(5, 120, 40, True, nn.ReLU),
    _BlockConfig(5, 120, 40, True, nn.ReLU),
    _BlockConfig(3, 240, 80, False, nn.Hardswish, stride=2),
    _BlockConfig(3, 200, 80, False, nn.Hardswish),
    _BlockConfig(3, 184, 80, False, nn.Hardswish),
    _BlockConfig(3, 184, 80, False, nn.Hardswish),
    _BlockConfig(3, 480, 112, True, nn.Hardswish),
    _BlockConfig(3, 672, 112, True, nn.Hardswish),
    _BlockConfig(5, 672, 160, True, nn.Hardswish, stride=2),
    _BlockConfig(5, 960, 160, True, nn.Hardswish),
    _BlockConfig(5, 960, 160, True, nn.Hardswish),
)


class _PackedBatch(NamedTuple):
    """The feature maps of several clips, concatenated along time."""

    feature_map: Tensor  # (1, channels, total frames, mel bands)
    lengths: list[int]  # the number of frames of each clip

    @classmethod
    def from_clips(cls, clips: Sequence[Tensor]) -> Self:
        """Pack feature maps of shape (1, channels, frames, mel bands)."""
        feature_map = torch.cat(list(clips), 2) if len(clips) > 1 else clips[0]
        return cls(feature_map, [clip.size(2) for clip in clips])

    def split_clips(self) -> Sequence[Tensor]:
        """Return a view of each clip's feature map."""
        return self.feature_map.split(self.lengths, 2)

    def convolve_clips(self, convolve: Callable[[Tensor], Tensor], stride: int) -> Self:
        """Apply `convolve`, which spans time and subsamples it by `stride`, within each clip."""
        return self.from_clips([convolve(clip) for clip in self.split_clips()])

    def compute_channel_means(self) -> Tensor:
        """Return the mean of each clip's channels, (clips, channels)."""
        return torch.cat([clip.mean((2, 3)) for clip in self.split_clips()])

    def scale_channels(self, scales: Tensor) -> Self:
        """Multiply each clip's channels by `scales`, (clips, channels)."""
        pairs = zip(self.split_clips(), scales, strict=True)
        return self.from_clips([clip * scale[:, None, None] for clip, scale in pairs])


class _PaddedBatch(NamedTuple):
    """The feature maps of several clips, padded to one length. The methods are `_PackedBatch`'s."""

    feature_map: Tensor  # (clips, channels, frames, mel bands)
    mask: Tensor  # (clips, 1, frames, 1), false for padding

    def convolve_clips(self, convolve: Callable[[Tensor], Tensor], stride: int) -> "_PaddedBatch":
        # Zeroed padding is what the convolution would add at the end of an unpadded clip.
        return _PaddedBatch(convolve(self.feature_map * self.mask), self.mask[:, :, ::stride])

    def compute_channel_means(self) -> Tensor:
        return (self.feature_map * self.mask).mean(3).sum(2) / self.mask.sum((2, 3))

    def scale_channels(self, scales: Tensor) -> Self:
        return self._replace(feature_map=self.feature_map * scales[:, :, None, None])


type _Batch = _PackedBatch | _PaddedBatch


class _ConvNormActivation(nn.Module):
    """A pointwise or depthwise convolution, followed by batch norm and an activation."""

    folded_weight: Tensor | None
    folded_bias: Tensor | None

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        activation: type[nn.Module],
        kernel_size: int = 1,
        stride: int = 1,
    ) -> None:
        super().__init__()
        conv = nn.Conv2d(
            input_channels,
            output_channels,
            kernel_size,
            stride,
            padding=kernel_size // 2,
            groups=input_channels if kernel_size > 1 else 1,
            bias=False,
        )
        self.add_module("0", conv)
        self.add_module("1", nn.BatchNorm2d(output_channels, eps=1e-3, momentum=0.01))
        self.add_module("2", activation(inplace=True))
        self.register_buffer("folded_weight", None, persistent=False)
        self.register_buffer("folded_bias", None, persistent=False)

    def cache_folded_weights(self) -> None:
        """Store the convolution's parameters with batch norm folded in, for use in eval mode."""
        conv, norm, _ = self.children()
        assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        self.folded_weight, self.folded_bias = fold_batch_norm(conv, norm)

    def forward(self, batch: _Batch) -> _Batch:
        """Apply the three layers. In eval mode, batch norm is folded into the convolution."""
        conv, norm, activation = self.children()
        assert isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
        weight: Tensor
        if norm.training:
            weight, bias = conv.weight, None
        elif self.folded_weight is not None:
            weight, bias = self.folded_weight, self.folded_bias
        else:
            weight, bias = fold_batch_norm(conv, norm)

        def convolve(feature_map: Tensor) -> Tensor:
            kernel = weight.mT  # checkpoints store kernels as (mel bands, time)
            return F.conv2d(feature_map, kernel, bias, conv.stride, conv.padding, 1, conv.groups)

        if conv.kernel_size == (1, 1):
            batch = batch._replace(feature_map=F.conv2d(batch.feature_map, weight, bias))
        else:
            batch = batch.convolve_clips(convolve, conv.stride[0])
        feature_map = batch.feature_map.contiguous(memory_format=torch.channels_last)
        if norm.training:
            feature_map = norm(feature_map)
        return batch._replace(feature_map=activation(feature_map))


class _SqueezeExcitation(nn.Module):
    """Scales each clip's channels by a learned function of their means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed_channels = _round_channels(channels // 4)
        layers = {
            "fc1": nn.Linear(channels, squeezed_channels),
            "fc2": nn.Linear(squeezed_channels, channels),
        }
        self.conc_se_layers = nn.ModuleList([nn.ModuleDict(layers)])

    def forward(self, batch: _Batch) -> _Batch:
        """Return `batch` with its channels rescaled."""
        squeeze, excite = self.conc_se_layers[0].children()
        return batch.scale_channels(excite(squeeze(batch.compute_channel_means()).relu()).sigmoid())


class _InvertedResidual(nn.Module):
    """MobileNetV3's block: expansion, depthwise convolution, squeeze-excitation and projection."""

    def __init__(self, input_channels: int, config: _BlockConfig, width_multiplier: float) -> None:
        super().__init__()
        channels = _round_channels(config.expanded_channels * width_multiplier)
        self.output_channels = _round_channels(config.output_channels * width_multiplier)
        self.has_residual = config.stride == 1 and input_channels == self.output_channels
        self.block = nn.Sequential()
        if channels != input_channels:
            self.block.append(_ConvNormActivation(input_channels, channels, config.activation))
        self.block.append(
            _ConvNormActivation(
                channels, channels, config.activation, config.kernel_size, config.stride
            )
        )
        if config.has_squeeze_excitation:
            self.block.append(_SqueezeExcitation(channels))
        self.block.append(_ConvNormActivation(channels, self.output_channels, nn.Identity))

    def forward(self, batch: _Batch) -> _Batch:
        """Apply the block, and add the input if the shapes allow it."""
        output = self.block(batch)
        if self.has_residual:
            return output._replace(feature_map=output.feature_map + batch.feature_map)
        return output


class Backbone(nn.Sequential):
    """The convolutional layers of a tagger, which subsample time by 32.

    Args:
        width_multiplier: The factor on MobileNetV3's channel counts.

    Attributes:
        frame_size: The size of an output frame.
    """

    def __init__(self, width_multiplier: float) -> None:
        channels = _round_channels(_STEM_CHANNELS * width_multiplier)
        super().__init__(_ConvNormActivation(1, channels, nn.Hardswish, kernel_size=3, stride=2))
        for config in _BLOCK_CONFIGS:
            block = _InvertedResidual(channels, config, width_multiplier)
            self.append(block)
            channels = block.output_channels
        self.frame_size = _FINAL_EXPANSION_FACTOR * channels
        self.append(_ConvNormActivation(channels, self.frame_size, nn.Hardswish))

    def encode_clips(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Map each log-mel spectrogram, (frames, mel bands), to (ceil(frames / 32), frame_size).

        It always computes in float32, since bfloat16 changes the class probabilities noticeably.
        """
        with torch.autocast(clips[0].device.type, enabled=False):
            batch = self(_PackedBatch.from_clips([clip.float()[None, None] for clip in clips]))
        frames = batch.feature_map[0].mean(2).T
        return list(frames.split(batch.lengths))

    def encode_padded(self, log_mel: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Encode padded spectrograms in eval mode, with the results of `encode_clips`.

        Args:
            log_mel: (clips, frames, mel bands).
            mask: (clips, frames), false for padding.

        Returns:
            The output, (clips, ceil(frames / 32), frame_size), and its mask.
        """
        batch = self(_PaddedBatch(log_mel[:, None], mask[:, None, :, None]))
        return batch.feature_map.mean(3).mT, batch.mask[:, 0, :, 0]

    def cache_folded_weights(self) -> None:
        """Fold batch norm now and after each `load_state_dict`. The weights must be frozen."""
        _fold_layers(self)
        self.register_load_state_dict_post_hook(_fold_layers)


class Tagger(nn.Module):
    """A randomly initialized AudioSet tagger. `from_pretrained` loads the authors' weights.

    Attributes:
        features: The convolutional backbone.
        classifier: The hidden layer ("2") and the output layer ("5") of the classifier head.
    """

    def __init__(self, name: TaggerName) -> None:
        super().__init__()
        self.features = Backbone(WIDTH_MULTIPLIERS[name])
        hidden_size = _round_channels(_CLASSIFIER_HIDDEN_SIZE * WIDTH_MULTIPLIERS[name])
        self.classifier = nn.ModuleDict(
            {
                "2": nn.Linear(self.features.frame_size, hidden_size),
                "5": nn.Linear(hidden_size, NUM_AUDIOSET_CLASSES),
            }
        )

    @classmethod
    def from_pretrained(cls, name: TaggerName, path: Path | None = None) -> Self:
        """Build the tagger `name` and load its pretrained weights.

        Args:
            name: The architecture.
            path: The checkpoint. Defaults to the file that `fetch_pretrained_weights` returns.

        Raises:
            CfsrError: If the checkpoint is unavailable or does not match the architecture.
        """
        tagger = cls(name)

        def load_checkpoint(checkpoint_path: Path) -> None:
            source = f"{checkpoint_path} (read as {name} weights)"
            load_weights(tagger, read_checkpoint(checkpoint_path), source)

        load_checkpoint(path or fetch_pretrained_weights(name, validate=load_checkpoint))
        return tagger

    def compute_probabilities(self, frames: Tensor) -> Tensor:
        """Return the class probabilities, (527,), of backbone output, (frames, frame_size)."""
        with torch.autocast(frames.device.type, enabled=False):
            return self.compute_logits(frames.mean(0)).sigmoid()

    def compute_logits(self, embeddings: Tensor) -> Tensor:
        """Apply the classifier head to `embeddings`, (..., frame_size), and return (..., 527)."""
        hidden = F.hardswish(self.classifier["2"](embeddings))
        return self.classifier["5"](hidden)


def split_windows(clip: Tensor, rate_hz: int) -> Sequence[Tensor]:
    """Split `clip` along its first axis into equal windows of about ten seconds.

    Args:
        clip: A waveform, (samples,), or a spectrogram, (frames, mel bands).
        rate_hz: The number of samples or frames per second.
    """
    window_count = max(1, round(len(clip) / (_WINDOW_SECONDS * rate_hz)))
    return clip.tensor_split(window_count)


def _fold_layers(backbone: nn.Module, incompatible_keys: object = None) -> None:
    """Update the folded weights of all layers. It has the signature of a state-dict hook."""
    for layer in backbone.modules():
        if isinstance(layer, _ConvNormActivation):
            layer.cache_folded_weights()


def _round_channels(channels: float) -> int:
    """Round to the nearest multiple of 8, or upwards if that would lose over 10% of `channels`."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest
