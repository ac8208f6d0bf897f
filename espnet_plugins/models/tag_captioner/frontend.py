"""AudioSet class probabilities that do not depend on a recording's gain or DC offset."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from espnet_plugins.audio.levels import measure_peak_dbfs, normalize_peak, remove_dc_offset
from espnet_plugins.downloads.pretrained_weights import fetch_pretrained_weights
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.frontends.ced import CedFrontend
from espnet_plugins.models.frontends.efficientat import EfficientAtFrontend
from espnet_plugins.models.frontends.frozen import FrozenFrontend
from espnet_plugins.models.frontends.tagger import TaggerFrontend
from espnet_plugins.models.tag_captioner.windows import TaggedWindow, pool_windows
from espnet_plugins.nn.padding import unpad_batch
from espnet_plugins.utils.hashing import hash_file

AudioSetTaggerName = Literal["ced_tiny", "mn04", "mn10"]

_DEFAULT_TAGGER: AudioSetTaggerName = "ced_tiny"
_TARGET_PEAK_DBFS = -6
_MIN_WINDOW_SECONDS = 3


class AudioSetTagFrontend(FrozenFrontend):
    """Outputs one row of 527 AudioSet probabilities per clip.

    The clip is split into windows of about ten seconds. Each has its DC offset removed, is scaled
    to a peak of -6 dBFS, and is padded to three seconds. `pool_windows` combines their tags.

    Args:
        model: The tagger.
        pretrained: Whether to load the authors' weights. It is false in a trained model, which
            stores the weights.

    Raises:
        CfsrError: If the pretrained weights cannot be loaded.
    """

    backend: TaggerFrontend

    def __init__(
        self, model: AudioSetTaggerName = _DEFAULT_TAGGER, pretrained: bool = True
    ) -> None:
        super().__init__()
        self.model = model
        if model == "ced_tiny":
            self.backend = CedFrontend(model, pretrained=pretrained)
        else:
            self.backend = EfficientAtFrontend(model, pretrained=pretrained)
        self.fs = self.backend.fs

    @classmethod
    def get_identity(cls, conf: Mapping[str, Any]) -> str:
        """Return the hash of the tagger's checkpoint, which is downloaded if necessary."""
        return hash_file(fetch_pretrained_weights(conf.get("model", _DEFAULT_TAGGER)))

    def get_self_contained_conf(self) -> dict[str, Any]:
        """Return the constructor arguments, with `pretrained` set to false."""
        return {"model": self.model, "pretrained": False}

    def output_size(self) -> int:
        """Return the number of AudioSet classes."""
        return NUM_AUDIOSET_CLASSES

    def forward(self, input: Tensor, input_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map waveforms, (clips, samples), to probabilities, (clips, 1, 527), and their lengths."""
        waveforms = [
            clip.detach().float().cpu().numpy() for clip in unpad_batch(input, input_lengths)
        ]
        rows = np.stack([pool_windows(windows) for windows in self.tag_clips(waveforms)])
        return torch.from_numpy(rows)[:, None].to(input.device), torch.ones_like(input_lengths)

    def tag_clips(self, waveforms: Sequence[np.ndarray]) -> list[list[TaggedWindow]]:
        """Return the consecutive windows of each mono float32 waveform, (samples,), at `fs` Hz."""
        clip_windows = [
            [
                remove_dc_offset(window.numpy(), self.fs)
                for window in self.backend.split_windows(torch.from_numpy(waveform))
            ]
            for waveform in waveforms
        ]
        inputs = [self._prepare_window(window) for window in chain.from_iterable(clip_windows)]
        encodings = self.backend.encode_windows(inputs)
        rows = iter(torch.stack([encoding.probabilities for encoding in encodings]).cpu().numpy())
        return [
            self._locate_windows(windows, list(islice(rows, len(windows))))
            for windows in clip_windows
        ]

    def _prepare_window(self, window: np.ndarray) -> Tensor:
        """Scale and pad a window without a DC offset, and move it to the tagger's device."""
        missing_samples = max(0, _MIN_WINDOW_SECONDS * self.fs - len(window))
        padded = np.pad(normalize_peak(window, _TARGET_PEAK_DBFS), (0, missing_samples))
        return torch.from_numpy(padded).to(next(self.parameters()).device)

    def _locate_windows(
        self, windows: Sequence[np.ndarray], rows: Sequence[np.ndarray]
    ) -> list[TaggedWindow]:
        """Pair the consecutive `windows` of one clip with their times and probabilities."""
        times = (np.cumsum([0, *map(len, windows)]) / self.fs).tolist()
        return [
            TaggedWindow(times[index], times[index + 1], rows[index], measure_peak_dbfs(window))
            for index, window in enumerate(windows)
        ]
