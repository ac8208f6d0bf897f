"""A log-mel frontend, with presets for the features that PANN and AT-CNN were trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from espnet2.asr.frontend.abs_frontend import AbsFrontend
from torch import Tensor
from torchaudio.functional import melscale_fbanks

from espnet_plugins.config.constraints import (
    FractionBelowOne,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)
from espnet_plugins.config.serialization import parse_settings, to_dict
from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.padding import pad_batch, unpad_batch

_FFT_CHUNK_FRAMES = 256  # keeps the spectra of a long clip in the CPU cache
_MIN_PEAK_AMPLITUDE = 1e-10
_DECIBEL_POWER_FLOOR = 1e-10  # -100 dB


@dataclass(frozen=True)
class LogMelSettings:
    """The parameters of a log-mel spectrogram. The field names are keys of `frontend_conf`.

    Attributes:
        fs: The sample rate in Hz.
        n_fft: The FFT size in samples.
        win_length: The length of the Hann window in samples.
        hop_length: The frame shift in samples.
        fmin: The lower edge of the lowest mel filter in Hz.
        fmax: The upper edge of the highest mel filter in Hz.
        decibels: Whether the output is in decibels instead of natural logarithms.
        n_mels: The number of mel filters.
        min_power: A floor on the mel power, which keeps digital silence from becoming an outlier.
        magnitudes: Whether the filters apply to the magnitude spectrum instead of the power.
        peak_normalise: Whether each waveform is first scaled to a peak amplitude of 1.
        crop_window: Whether `win_length` may exceed `n_fft`, as it could in format 1. The window
            is then cropped at both ends.
    """

    fs: PositiveInt
    n_fft: PositiveInt
    win_length: PositiveInt
    hop_length: PositiveInt
    fmin: NonNegativeFloat
    fmax: PositiveFloat
    decibels: bool
    n_mels: PositiveInt = 64
    min_power: FractionBelowOne = 0.0
    magnitudes: bool = False
    peak_normalise: bool = False
    crop_window: bool = False


PRESETS = {
    "pann": LogMelSettings(
        fs=32_000, n_fft=1024, win_length=1024, hop_length=320, fmin=50, fmax=14_000, decibels=True
    ),
    "atcnn": LogMelSettings(
        fs=44_100, n_fft=2048, win_length=1764, hop_length=882, fmin=0, fmax=8_000, decibels=False
    ),
}


class LogMelFrontend(AbsFrontend):
    """Computes log-mel spectrograms with Slaney's mel scale and filter normalization.

    Args:
        **conf: `preset`, a key of `PRESETS` that defaults to `pann`, and any fields of
            `LogMelSettings`, which override the preset's.

    Raises:
        CfsrError: If a key is unknown or a value is invalid.
    """

    window: Tensor
    filters: Tensor  # (FFT bins up to fmax, n_mels)

    def __init__(self, **conf: Any) -> None:
        super().__init__()
        settings = _resolve_settings(**conf)
        self.settings = settings
        self.fs = settings.fs
        # Center the window in the FFT frame. With `crop_window`, the padding can be negative.
        total_padding = settings.n_fft - settings.win_length
        left_padding = total_padding // 2
        window = torch.hann_window(settings.win_length)
        window = F.pad(window, (left_padding, total_padding - left_padding))
        filters = melscale_fbanks(
            settings.n_fft // 2 + 1,
            settings.fmin,
            settings.fmax,
            settings.n_mels,
            settings.fs,
            norm="slaney",
            mel_scale="slaney",
        )
        used_bin_count = int(filters.any(1).nonzero().max()) + 1
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", filters[:used_bin_count].clone(), persistent=False)

    @classmethod
    def complete_conf(cls, conf: Mapping[str, Any]) -> dict[str, Any]:
        """Return every field of `LogMelSettings`, with the preset of `conf` expanded."""
        return to_dict(_resolve_settings(**conf))

    def output_size(self) -> int:
        """Return the number of mel filters."""
        return self.settings.n_mels

    def forward(self, input: Tensor, input_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map waveforms, (clips, samples), to float32 (clips, frames, n_mels) and its lengths."""
        # Each waveform is processed separately, so that reflection starts at its own end.
        waveforms = unpad_batch(input, input_lengths)
        with torch.autocast(input.device.type, enabled=False):
            return pad_batch([self._compute_log_mel(waveform) for waveform in waveforms])

    def _compute_log_mel(self, waveform: Tensor) -> Tensor:
        """Return the features, (frames, n_mels), of one waveform, (samples,)."""
        settings = self.settings
        if settings.peak_normalise:
            waveform = waveform / waveform.abs().max().clamp(min=_MIN_PEAK_AMPLITUDE)
        padding = settings.n_fft // 2
        if len(waveform) <= padding:  # too short to reflect
            waveform = F.pad(waveform, (0, padding + 1 - len(waveform)))
        padded = F.pad(waveform[None].float(), (padding, padding), mode="reflect")[0]
        chunks = padded.unfold(0, settings.n_fft, settings.hop_length).split(_FFT_CHUNK_FRAMES)
        mel_power = torch.cat([self._compute_mel_power(chunk) for chunk in chunks])
        mel_power = mel_power.clamp(min=settings.min_power)
        if settings.decibels:
            return 10 * mel_power.clamp(min=_DECIBEL_POWER_FLOOR).log10()
        return (mel_power + torch.finfo(torch.float64).eps).log()

    def _compute_mel_power(self, frames: Tensor) -> Tensor:
        """Map frames of samples, (frames, n_fft), to mel power or magnitude, (frames, n_mels)."""
        spectrum = torch.fft.rfft(frames * self.window)[:, : len(self.filters)]
        power = spectrum.real.square() + spectrum.imag.square()
        return (power.sqrt_() if self.settings.magnitudes else power) @ self.filters


def _resolve_settings(preset: str = "pann", **overrides: Any) -> LogMelSettings:
    """Apply `overrides` to a preset, and validate the result."""
    preset_names = list(PRESETS)  # a config can give an unhashable value, such as a list
    if preset not in preset_names:
        raise CfsrError(f"preset must be one of {', '.join(preset_names)}, got {preset!r}")
    if isinstance(fs := overrides.get("fs"), str):  # ESPnet's asr.sh passes rates such as "32k"
        overrides["fs"] = fs.lower().replace("k", "e3")
    settings = parse_settings(LogMelSettings, to_dict(PRESETS[preset]) | overrides)
    if not settings.fmin < settings.fmax <= settings.fs / 2:
        raise CfsrError(
            f"fmax must be greater than fmin ({settings.fmin:g}) and at most half of fs "
            f"({settings.fs}), got {settings.fmax:g}"
        )
    if settings.win_length > settings.n_fft and not settings.crop_window:
        raise CfsrError(
            f"win_length must be at most n_fft ({settings.n_fft}), got {settings.win_length}; "
            "set win_length as well"
        )
    return settings
