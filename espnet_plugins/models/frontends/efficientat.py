"""A frozen EfficientAT tagger as the frontend."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from espnet_plugins.config.constraints import PositiveInt
from espnet_plugins.models.efficientat import SUBSAMPLING_FACTOR, Tagger, TaggerName, split_windows
from espnet_plugins.models.frontends.efficientat_mel import SAMPLE_RATE_HZ, EfficientAtMelFrontend
from espnet_plugins.models.frontends.tagger import (
    TaggerFrontend,
    TaggerOutput,
    WindowEncoding,
    unpad_encodings,
)
from espnet_plugins.nn.padding import make_length_mask, pool_mean


class EfficientAtFrontend(TaggerFrontend):
    """Runs an EfficientAT tagger on equal windows of about ten seconds. A frame lasts 0.32 s.

    The sample rate is 32 kHz. The arguments are described in `TaggerFrontend`.
    """

    default_model = "mn04"
    length_step_samples = 5 * SAMPLE_RATE_HZ
    tagger: Tagger

    def __init__(
        self,
        model: TaggerName = "mn04",
        output: TaggerOutput = "frames",
        pretrained: bool = True,
        fs: int | str = SAMPLE_RATE_HZ,
        pool: PositiveInt = 1,
    ) -> None:
        tagger = Tagger.from_pretrained(model) if pretrained else Tagger(model)
        super().__init__(tagger, model, output, pool)
        self.mel = EfficientAtMelFrontend(fs)
        self.fs = self.mel.fs
        self.frame_size = tagger.features.frame_size
        tagger.features.cache_folded_weights()

    def split_windows(self, waveform: Tensor) -> Sequence[Tensor]:
        """Split `waveform`, (samples,), into equal windows of about ten seconds."""
        return split_windows(waveform, self.fs)

    def _encode_window(self, window: Tensor) -> WindowEncoding:
        """Run the tagger on one window, (samples,)."""
        (frames,) = self.tagger.features.encode_clips([self.mel.compute_log_mel(window)])
        return WindowEncoding(frames, self.tagger.compute_probabilities(frames))

    def _encode_batch(self, windows: Sequence[Tensor], sample_count: int) -> list[WindowEncoding]:
        """Run the tagger on `windows`, padded to `sample_count` samples, masking the padding."""
        log_mel, mel_counts = self.mel.compute_padded_log_mel(windows, sample_count)
        mel_lengths = torch.tensor(mel_counts, device=log_mel.device)
        mel_mask = make_length_mask(mel_lengths, log_mel.size(1))
        frames, frame_mask = self.tagger.features.encode_padded(log_mel, mel_mask)
        probabilities = self.tagger.compute_logits(pool_mean(frames, frame_mask)).sigmoid()
        frame_counts = [math.ceil(mel_count / SUBSAMPLING_FACTOR) for mel_count in mel_counts]
        return unpad_encodings(frames, frame_counts, probabilities)
