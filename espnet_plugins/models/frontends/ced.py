"""CED, a Transformer for AudioSet tagging (Dinkel et al., 2024), as a frozen frontend.

Submodules have the names that the authors' checkpoints use as keys.
"""

import math
from collections.abc import Sequence
from typing import Literal, Self

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from espnet_plugins.config.constraints import PositiveInt
from espnet_plugins.downloads.pretrained_weights import fetch_pretrained_weights
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.frontends.tagger import (
    TaggerFrontend,
    TaggerOutput,
    WindowEncoding,
    stack_waveforms,
    unpad_encodings,
    validate_fs,
)
from espnet_plugins.nn.padding import make_length_mask, pool_mean
from espnet_plugins.nn.state_dicts import load_weights

CedName = Literal["ced_tiny"]

SAMPLE_RATE_HZ = 16_000

_FFT_SAMPLES = 512
_HOP_SAMPLES = 160
_MEL_BAND_COUNT = 64
_MIN_MEL_POWER = 1e-10
_DYNAMIC_RANGE_DB = 120
_MAX_MEL_FRAMES = 1012
_MAX_WINDOW_SAMPLES = (_MAX_MEL_FRAMES - 1) * _HOP_SAMPLES

_WIDTHS = {"ced_tiny": 192}
_PATCH_SIZE = 16  # in mel bands and in frames
_MIN_WINDOW_SAMPLES = (_PATCH_SIZE - 1) * _HOP_SAMPLES  # gives one column of patches
_BLOCK_COUNT = 12
_HEAD_SIZE = 64
_MLP_EXPANSION_FACTOR = 4
_ENCODER_NORM_EPSILON = 1e-6


class _Block(nn.Module):
    """A pre-norm Transformer block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden_size = _MLP_EXPANSION_FACTOR * width
        self.norm1 = nn.LayerNorm(width, _ENCODER_NORM_EPSILON)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        )
        self.norm2 = nn.LayerNorm(width, _ENCODER_NORM_EPSILON)
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, hidden_size), "fc2": nn.Linear(hidden_size, width)}
        )

    def forward(self, tokens: Tensor, key_mask: Tensor | None) -> Tensor:
        """Transform `tokens`, (windows, tokens, width), attending only where `key_mask` is true."""
        projections = self.attn["qkv"](self.norm1(tokens)).unflatten(2, (3, -1, _HEAD_SIZE))
        queries, keys, values = projections.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(queries, keys, values, key_mask)
        tokens = tokens + self.attn["proj"](attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(tokens))))


class _Encoder(nn.Module):
    """A Transformer over the patches of a log-mel spectrogram."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.init_bn = nn.BatchNorm1d(_MEL_BAND_COUNT)
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(1, width, _PATCH_SIZE, _PATCH_SIZE)})
        self.time_pos_embed = nn.Parameter(torch.zeros(1, width, 1, _MAX_MEL_FRAMES // _PATCH_SIZE))
        self.freq_pos_embed = nn.Parameter(torch.zeros(1, width, _MEL_BAND_COUNT // _PATCH_SIZE, 1))
        self.blocks = nn.ModuleList(_Block(width) for _ in range(_BLOCK_COUNT))
        self.norm = nn.LayerNorm(width, _ENCODER_NORM_EPSILON)

    def forward(self, log_mel: Tensor, frame_mask: Tensor | None = None) -> Tensor:
        """Encode `log_mel`, (windows, mel bands, mel frames), with one frame per 16 mel frames.

        Args:
            log_mel: The spectrograms in decibels.
            frame_mask: (windows, frames), false for output frames that contain padding.

        Returns:
            The mean of each frame's tokens over frequency, (windows, frames, width).
        """
        patches = self.patch_embed["proj"](self.init_bn(log_mel)[:, None])
        _, _, row_count, frame_count = patches.shape
        patches = patches + self.time_pos_embed[..., :frame_count] + self.freq_pos_embed
        tokens = patches.flatten(2).mT.contiguous()
        key_mask = None if frame_mask is None else frame_mask.repeat(1, row_count)[:, None, None]
        for block in self.blocks:
            tokens = block(tokens, key_mask)
        return self.norm(tokens).unflatten(1, (row_count, frame_count)).mean(1)


class CedTagger(nn.Module):
    """A randomly initialized CED. `from_pretrained` loads the authors' weights.

    Attributes:
        encoder: The Transformer.
        outputlayer: The classifier head, from the mean frame to the 527 logits.
    """

    def __init__(self, name: CedName) -> None:
        super().__init__()
        width = _WIDTHS[name]
        self.encoder = _Encoder(width)
        self.outputlayer = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, NUM_AUDIOSET_CLASSES)
        )

    @classmethod
    def from_pretrained(cls, name: CedName) -> Self:
        """Build the tagger `name` and load its pretrained weights.

        Raises:
            CfsrError: If the checkpoint is unavailable, corrupt or of another architecture.
        """
        path = fetch_pretrained_weights(name)
        try:
            weights = safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise CfsrError(f"{path}: corrupt, or not a safetensors file ({error})") from error
        tagger = cls(name)
        load_weights(tagger, weights, f"{path} (read as {name} weights)")
        return tagger


class CedFrontend(TaggerFrontend):
    """Runs CED on equal windows of at most 10.11 s. A frame lasts 0.16 s.

    The sample rate is 16 kHz. The arguments are described in `TaggerFrontend`.
    """

    default_model = "ced_tiny"
    length_step_samples = _MAX_WINDOW_SAMPLES // 2
    tagger: CedTagger
    window: Tensor
    filters: Tensor  # (FFT bins, mel bands)

    def __init__(
        self,
        model: CedName = "ced_tiny",
        output: TaggerOutput = "frames",
        pretrained: bool = True,
        fs: int | str = SAMPLE_RATE_HZ,
        pool: PositiveInt = 1,
    ) -> None:
        tagger = CedTagger.from_pretrained(model) if pretrained else CedTagger(model)
        super().__init__(tagger, model, output, pool)
        self.fs = validate_fs(fs, SAMPLE_RATE_HZ, "CED")
        self.frame_size = _WIDTHS[model]
        filters = melscale_fbanks(
            n_freqs=_FFT_SAMPLES // 2 + 1,
            f_min=0,
            f_max=SAMPLE_RATE_HZ / 2,
            n_mels=_MEL_BAND_COUNT,
            sample_rate=SAMPLE_RATE_HZ,
        )
        self.register_buffer("window", torch.hann_window(_FFT_SAMPLES), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def split_windows(self, waveform: Tensor) -> Sequence[Tensor]:
        """Split `waveform`, (samples,), into the fewest equal windows of at most 10.11 s."""
        return waveform.tensor_split(max(1, math.ceil(len(waveform) / _MAX_WINDOW_SAMPLES)))

    def _encode_window(self, window: Tensor) -> WindowEncoding:
        """Run the tagger on one window, (samples,)."""
        decibels = self._compute_decibels(_pad_edges(window)[None])
        (frames,) = self.tagger.encoder(decibels.clamp(min=decibels.max() - _DYNAMIC_RANGE_DB))
        return WindowEncoding(frames, self.tagger.outputlayer(frames.mean(0)).sigmoid())

    def _encode_batch(self, windows: Sequence[Tensor], sample_count: int) -> list[WindowEncoding]:
        """Run the tagger on `windows`, padded to `sample_count` samples, masking the padding."""
        waveforms = [_pad_edges(window) for window in windows]
        mel_counts = [(len(waveform) - _FFT_SAMPLES) // _HOP_SAMPLES + 1 for waveform in waveforms]
        decibels = self._compute_decibels(stack_waveforms(waveforms, sample_count + _FFT_SAMPLES))
        mel_lengths = torch.tensor(mel_counts, device=decibels.device)
        mel_mask = make_length_mask(mel_lengths, decibels.size(2))
        peaks = decibels.masked_fill(~mel_mask[:, None], -math.inf).amax((1, 2), keepdim=True)

        frame_mask = make_length_mask(mel_lengths // _PATCH_SIZE, decibels.size(2) // _PATCH_SIZE)
        frames = self.tagger.encoder(decibels.clamp(min=peaks - _DYNAMIC_RANGE_DB), frame_mask)
        probabilities = self.tagger.outputlayer(pool_mean(frames, frame_mask)).sigmoid()
        frame_counts = [mel_count // _PATCH_SIZE for mel_count in mel_counts]
        return unpad_encodings(frames, frame_counts, probabilities)

    def _compute_decibels(self, waveforms: Tensor) -> Tensor:
        """Map (windows, samples) from `_pad_edges` to mel power in dB, (windows, bands, frames)."""
        spectra = torch.fft.rfft(waveforms.unfold(1, _FFT_SAMPLES, _HOP_SAMPLES) * self.window)
        power = spectra.real.square() + spectra.imag.square()
        return 10 * (power @ self.filters).clamp(min=_MIN_MEL_POWER).log10().mT


def _pad_edges(window: Tensor) -> Tensor:
    """Extend `window`, (samples,), to the minimum length, and reflect half an FFT at each end."""
    window = F.pad(window, (0, max(0, _MIN_WINDOW_SAMPLES - len(window))))
    return F.pad(window[None], (_FFT_SAMPLES // 2, _FFT_SAMPLES // 2), mode="reflect")[0]
