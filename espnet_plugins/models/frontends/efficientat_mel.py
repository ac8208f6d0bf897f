"""The log-mel features that EfficientAT's taggers were trained on."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from espnet2.asr.frontend.abs_frontend import AbsFrontend
from torch import Tensor
from torchaudio.compliance.kaldi import get_mel_banks

from espnet_plugins.models.frontends.tagger import stack_waveforms, validate_fs
from espnet_plugins.nn.padding import pad_batch, unpad_batch

SAMPLE_RATE_HZ = 32_000
FRAME_RATE_HZ = 100
NUM_MEL_BANDS = 128

_FFT_SAMPLES = 1024
_WINDOW_SAMPLES = 800
_HOP_SAMPLES = SAMPLE_RATE_HZ // FRAME_RATE_HZ
_MAX_FREQUENCY_HZ = 15_000
_PRE_EMPHASIS_COEFFICIENT = 0.97
# EfficientAT's fixed normalization is (log(power + epsilon) - mean) / std.
_POWER_EPSILON = 1e-5
_LOG_MEL_MEAN = -4.5
_LOG_MEL_STD = 5
_FFT_CHUNK_FRAMES = 256  # keeps the spectra of a long clip in the CPU cache
_BANDS_PER_BLOCK = 32


class EfficientAtMelFrontend(AbsFrontend):
    """Computes normalized log-mel spectrograms with pre-emphasis and Kaldi's mel filters.

    Args:
        fs: The sample rate, which must be 32000, or "32k" as ESPnet's asr.sh passes it.

    Raises:
        CfsrError: If `fs` is another rate.
    """

    window: Tensor
    filters: Tensor  # (FFT bins without the Nyquist bin, mel bands)

    def __init__(self, fs: int | str = SAMPLE_RATE_HZ) -> None:
        super().__init__()
        self.fs = validate_fs(fs, SAMPLE_RATE_HZ, "EfficientAT")
        window_padding = (_FFT_SAMPLES - _WINDOW_SAMPLES) // 2
        window = torch.hann_window(_WINDOW_SAMPLES, periodic=False)
        window = F.pad(window, (window_padding, window_padding))
        filters, _ = get_mel_banks(
            num_bins=NUM_MEL_BANDS,
            window_length_padded=_FFT_SAMPLES,
            sample_freq=SAMPLE_RATE_HZ,
            low_freq=0,
            high_freq=_MAX_FREQUENCY_HZ,
            vtln_low=100,
            vtln_high=-500,
            vtln_warp_factor=1,  # disables warping, so the two cutoffs above have no effect
        )
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", filters.T.contiguous(), persistent=False)
        self._filter_blocks = _find_nonzero_blocks(self.filters)

    def output_size(self) -> int:
        """Return the number of mel bands."""
        return NUM_MEL_BANDS

    def forward(self, input: Tensor, input_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map waveforms, (clips, samples), to features, (clips, frames, 128), and their lengths."""
        waveforms = unpad_batch(input, input_lengths)
        return pad_batch([self.compute_log_mel(waveform) for waveform in waveforms])

    def compute_log_mel(self, waveform: Tensor) -> Tensor:
        """Return the float32 features, (frames, 128), of one waveform, (samples,)."""
        frames = _prepare_waveform(waveform).unfold(0, _FFT_SAMPLES, _HOP_SAMPLES)
        chunks = frames.split(_FFT_CHUNK_FRAMES)
        with torch.autocast(waveform.device.type, enabled=False):
            mel_power = torch.cat([self._compute_mel_power(chunk) for chunk in chunks])
        return _normalize_power(mel_power)

    def compute_padded_log_mel(
        self, waveforms: Sequence[Tensor], sample_count: int
    ) -> tuple[Tensor, list[int]]:
        """Compute the features of `waveforms`, each (samples,), in shapes set by `sample_count`.

        Returns:
            The padded features, (waveforms, frames, 128), and each waveform's number of frames.
        """
        prepared = [_prepare_waveform(waveform) for waveform in waveforms]
        frame_counts = [(len(samples) - _FFT_SAMPLES) // _HOP_SAMPLES + 1 for samples in prepared]
        batch = stack_waveforms(prepared, sample_count + _FFT_SAMPLES)
        mel_power = self._compute_mel_power(batch.unfold(1, _FFT_SAMPLES, _HOP_SAMPLES))
        return _normalize_power(mel_power), frame_counts

    def _compute_mel_power(self, frames: Tensor) -> Tensor:
        """Map frames of samples, (..., FFT size), to mel power, (..., mel bands)."""
        squares = torch.view_as_real(torch.fft.rfft(frames * self.window)).square()
        power = squares[..., :-1, 0] + squares[..., :-1, 1]
        block_powers = [
            power[..., bins] @ self.filters[bins, bands] for bins, bands in self._filter_blocks
        ]
        return torch.cat(block_powers, -1)


def _find_nonzero_blocks(filters: Tensor) -> list[tuple[slice, slice]]:
    """Return the (bins, bands) of blocks that cover the nonzero weights, a quarter of `filters`."""
    blocks = []
    for first_band in range(0, NUM_MEL_BANDS, _BANDS_PER_BLOCK):
        bands = slice(first_band, first_band + _BANDS_PER_BLOCK)
        bin_indices = filters[:, bands].any(1).nonzero()
        blocks.append((slice(int(bin_indices[0]), int(bin_indices[-1]) + 1), bands))
    return blocks


def _prepare_waveform(waveform: Tensor) -> Tensor:
    """Apply pre-emphasis to `waveform`, (samples,), and reflect half an FFT at each end."""
    padding = _FFT_SAMPLES // 2
    # Reflection needs `padding + 1` samples, and pre-emphasis removes one.
    missing_samples = max(0, padding + 2 - len(waveform))
    waveform = F.pad(waveform.float(), (0, missing_samples))
    emphasized = waveform[1:].sub(waveform[:-1], alpha=_PRE_EMPHASIS_COEFFICIENT)
    return F.pad(emphasized[None], (padding, padding), mode="reflect")[0]


def _normalize_power(mel_power: Tensor) -> Tensor:
    """Apply the logarithm and EfficientAT's fixed normalization."""
    return ((mel_power + _POWER_EPSILON).log() - _LOG_MEL_MEAN) / _LOG_MEL_STD
