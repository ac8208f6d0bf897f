"""Feature extraction, shared by stage 2 and inference so that their features are identical."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from espnet2.asr.frontend.abs_frontend import AbsFrontend
from torch import Tensor

from espnet_plugins.audio.loading import Span, convert_samples, read_audio
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.frontends.tagger import TaggerFrontend
from espnet_plugins.models.tag_captioner.frontend import AudioSetTagFrontend
from espnet_plugins.models.tag_captioner.windows import TaggedWindow
from espnet_plugins.nn.padding import pad_batch, unpad_batch
from espnet_plugins.nn.precision import use_precision
from espnet_plugins.nn.threads import map_across_cores


class FeatureExtractor:
    """Runs a frontend in float32 without gradients, and returns features on the CPU.

    Args:
        frontend: A frontend with its sample rate in Hz as the attribute `fs`. It is moved to
            `device` and put in eval mode.
        device: The device to compute on.

    Attributes:
        has_tags: Whether a waveform's features are one row of AudioSet probabilities.

    Raises:
        CfsrError: If `frontend` has no attribute `fs`.
    """

    def __init__(self, frontend: AbsFrontend, device: str | torch.device = "cpu") -> None:
        if not hasattr(frontend, "fs"):
            raise CfsrError(
                f"frontend: {type(frontend).__name__} has no attribute fs; "
                "set self.fs to its sample rate in Hz"
            )
        self.frontend = frontend.to(device).eval()
        self.device = torch.device(device)
        self.has_tags = isinstance(frontend, AudioSetTagFrontend)

    def extract_from_file(self, path: Path, span: Span | None = None) -> Tensor:
        """Return the features, (frames, size), of an audio file or of its time range `span`.

        Raises:
            CfsrError: If the file cannot be read as audio.
        """
        waveform = read_audio(path, self.frontend.fs, span=span)
        return self.extract_batch([waveform])[0]

    def extract_from_samples(self, samples: np.ndarray, sample_rate: float) -> Tensor:
        """Downmix and resample `samples`, and return their features, (frames, size).

        Raises:
            CfsrError: If `samples` or `sample_rate` is invalid.
        """
        waveform = convert_samples(samples, sample_rate, self.frontend.fs)
        return self.extract_batch([waveform])[0]

    @torch.no_grad()
    def extract_batch(self, waveforms: Sequence[np.ndarray]) -> list[Tensor]:
        """Return the features, (frames, size), of each mono waveform at the frontend's rate.

        A waveform's features do not depend on the other waveforms.
        """
        if not waveforms:
            return []
        tensors = [torch.from_numpy(waveform).to(self.device) for waveform in waveforms]
        # This also disables TF32, so that features from a GPU match those from a CPU.
        with use_precision("float32", self.device):
            if isinstance(self.frontend, TaggerFrontend) and self.device.type != "cpu":
                features, lengths = self.frontend(*pad_batch(tensors))
                return list(unpad_batch(features.cpu(), lengths))
            return map_across_cores(self._run_frontend, tensors)

    @torch.no_grad()
    def extract_tags(self, waveforms: Sequence[np.ndarray]) -> list[list[TaggedWindow]]:
        """Return the tagged windows of each waveform. It requires `has_tags`."""
        frontend = self.frontend
        assert isinstance(frontend, AudioSetTagFrontend)
        if not waveforms:
            return []
        with use_precision("float32", self.device):
            if self.device.type != "cpu":
                return frontend.tag_clips(waveforms)
            tensors = [torch.from_numpy(waveform) for waveform in waveforms]
            return map_across_cores(lambda tensor: frontend.tag_clips([tensor.numpy()])[0], tensors)

    def _run_frontend(self, waveform: Tensor) -> Tensor:
        """Map one waveform, (samples,), to its features, (frames, size)."""
        features, _ = self.frontend(waveform[None], torch.tensor([len(waveform)]))
        return features[0].cpu()
