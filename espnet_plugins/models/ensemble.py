"""The frontend, encoder and decoder of an ensemble, for inference.

Each has the interface of a single model's, so batching and search need no special case. The
members' sequences differ in length and size, and pass between the components as one tensor: see
`concatenate_sequences`.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from espnet2.asr.decoder.abs_decoder import AbsDecoder
from espnet2.asr.encoder.abs_encoder import AbsEncoder
from espnet2.asr.frontend.abs_frontend import AbsFrontend
from torch import Tensor, nn

from espnet_plugins.audio.waveform import resample_blocks
from espnet_plugins.nn.padding import make_length_mask, pad_batch, unpad_batch

# Padded sequences, (clips, frames, size), and their lengths, (clips,).
type PaddedBatch = tuple[Tensor, Tensor]


class EnsembleFrontend(AbsFrontend):
    """Runs different frontends on one waveform, which has the highest of their sample rates."""

    def __init__(self, frontends: Sequence[AbsFrontend]) -> None:
        super().__init__()
        self.members = nn.ModuleList(frontends)
        self._sample_rates: list[int] = [frontend.fs for frontend in frontends]
        self._output_size = sum(frontend.output_size() + 1 for frontend in frontends)
        self.fs = max(self._sample_rates)

    def output_size(self) -> int:
        """Return the size of a concatenated frame."""
        return self._output_size

    def forward(self, input: Tensor, input_lengths: Tensor) -> PaddedBatch:
        """Map waveforms, (clips, samples), to the concatenated features of all frontends."""
        waveforms = unpad_batch(input, input_lengths)
        outputs = []
        for frontend, sample_rate in zip(self.members, self._sample_rates, strict=True):
            resampled = [self._resample(waveform, sample_rate) for waveform in waveforms]
            outputs.append(frontend(*pad_batch(resampled)))
        return concatenate_sequences(outputs)

    def _resample(self, waveform: Tensor, sample_rate: int) -> Tensor:
        if sample_rate == self.fs:
            return waveform
        blocks = resample_blocks([waveform.cpu().numpy()], self.fs, sample_rate)
        return torch.from_numpy(np.concatenate(list(blocks))).to(waveform.device)


class EnsembleEncoder(AbsEncoder):
    """Runs each member's encoder on the features of its frontend, and concatenates the outputs.

    Args:
        encoders: The encoder of each member.
        feature_sizes: The frame size of each distinct frontend. If there are several, the input is
            the output of an `EnsembleFrontend`.
        feature_indices: The index in `feature_sizes` of each member's frontend.
    """

    def __init__(
        self,
        encoders: Sequence[AbsEncoder],
        feature_sizes: Sequence[int],
        feature_indices: Sequence[int],
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(encoders)
        self.member_sizes = [encoder.output_size() for encoder in encoders]
        self._feature_sizes = feature_sizes
        self._feature_indices = feature_indices

    def output_size(self) -> int:
        """Return the size of a concatenated frame."""
        return sum(size + 1 for size in self.member_sizes)

    def forward(
        self, xs_pad: Tensor, ilens: Tensor, prev_states: Tensor | None = None
    ) -> tuple[Tensor, Tensor, None]:
        """Map features, (clips, frames, size), to the concatenated outputs, lengths and None."""
        features = [(xs_pad, ilens)]
        if len(self._feature_sizes) > 1:
            features = split_sequences(xs_pad, self._feature_sizes)
        outputs = [
            encoder(*features[index])[:2]
            for encoder, index in zip(self.members, self._feature_indices, strict=True)
        ]
        return *concatenate_sequences(outputs), None


class EnsembleDecoder(AbsDecoder):
    """Averages the next-token distributions of decoders with the same tokens.

    Args:
        decoders: The decoder of each member.
        encoder_sizes: The `member_sizes` of the `EnsembleEncoder`.
    """

    def __init__(self, decoders: Sequence[AbsDecoder], encoder_sizes: Sequence[int]) -> None:
        super().__init__()
        self.members = nn.ModuleList(decoders)
        self._encoder_sizes = encoder_sizes

    def split_encoded(self, encoded: Tensor) -> list[tuple[nn.Module, PaddedBatch]]:
        """Pair each decoder with its part of `encoded`, the output of the `EnsembleEncoder`."""
        return list(zip(self.members, split_sequences(encoded, self._encoder_sizes), strict=True))

    def forward(
        self, hs_pad: Tensor, hlens: Tensor, ys_in_pad: Tensor, ys_in_lens: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return teacher-forced log probabilities, (captions, steps, vocabulary), and lengths."""
        member_scores = [
            decoder(*memory, ys_in_pad, ys_in_lens)[0].float().log_softmax(-1)
            for decoder, memory in self.split_encoded(hs_pad)
        ]
        return average_distributions(member_scores), ys_in_lens


def average_distributions(log_probabilities: Sequence[Tensor]) -> Tensor:
    """Return the logarithm of the mean probability, with the shape of each input."""
    stacked = torch.stack(list(log_probabilities))
    # Unlike `logsumexp(x) - log(n)`, this returns equal inputs without a rounding error.
    maxima = stacked.amax(0).clamp_(min=torch.finfo(stacked.dtype).min)
    return stacked.sub_(maxima).exp_().mean(0).log_().add_(maxima)


def concatenate_sequences(batches: Sequence[PaddedBatch]) -> PaddedBatch:
    """Concatenate several sequences of the same clips along the last dimension.

    Each sequence is followed by one column that is 1 at its frames and 0 at its padding, so the
    result can be unpadded, regrouped and zero-padded like any other sequence.

    Returns:
        A float32 tensor, (clips, most frames, sum of each size + 1), and each clip's most frames.
    """
    frame_count = max(padded.size(1) for padded, _ in batches)
    columns = []
    all_lengths = []
    for padded, lengths in batches:
        all_lengths.append(lengths.to(padded.device))
        mask = make_length_mask(all_lengths[-1], frame_count)[..., None]
        frames = F.pad(padded.float(), (0, 0, 0, frame_count - padded.size(1)))
        columns += [frames.masked_fill(~mask, 0), mask.float()]
    return torch.cat(columns, 2), torch.stack(all_lengths).amax(0)


def split_sequences(concatenated: Tensor, sizes: Sequence[int]) -> list[PaddedBatch]:
    """Invert `concatenate_sequences`, given the frame size of each sequence."""
    batches = []
    for columns in concatenated.split([size + 1 for size in sizes], 2):
        lengths = columns[..., -1].count_nonzero(1)
        batches.append((columns[:, : int(lengths.max()), :-1].contiguous(), lengths))
    return batches
