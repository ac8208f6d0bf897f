"""The frontend that models fine-tuned from earlier versions of `base` were trained on."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.models.efficientat import TaggerName
from espnet_plugins.models.frontends.efficientat import EfficientAtFrontend

_TARGET_PEAK_AMPLITUDE = 0.3  # about -10 dBFS
_NOISE_FLOOR_PEAK_AMPLITUDE = 0.01  # -40 dBFS
_MAX_GAIN_FACTOR = 10  # 20 dB
_MIN_WINDOW_SECONDS = 3


class EfficientAtTagFrontend(EfficientAtFrontend):
    """`EfficientAtFrontend` with `output="tags"`, which preprocesses each window for the tagger.

    A window whose peak is between -40 and -10 dBFS is amplified by up to 20 dB. A window shorter
    than three seconds is padded with zeros. The arguments are those of `EfficientAtFrontend`.

    Stored models depend on these exact features. New models use `AudioSetTagFrontend`.
    """

    def __init__(self, model: TaggerName = "mn04", pretrained: bool = True) -> None:
        super().__init__(model, output="tags", pretrained=pretrained)

    def get_self_contained_conf(self) -> dict[str, Any]:
        """Return the constructor arguments, with `pretrained` set to false."""
        return {"model": self.model, "pretrained": False}

    def split_windows(self, waveform: Tensor) -> Sequence[Tensor]:
        """Split `waveform`, (samples,), into windows, and amplify and pad each of them."""
        return [self._prepare_window(window) for window in super().split_windows(waveform)]

    def _prepare_window(self, window: Tensor) -> Tensor:
        """Amplify and pad one window, (samples,)."""
        peak = float(window.abs().max())
        if _NOISE_FLOOR_PEAK_AMPLITUDE < peak < _TARGET_PEAK_AMPLITUDE:
            window = window * min(_TARGET_PEAK_AMPLITUDE / peak, _MAX_GAIN_FACTOR)
        return F.pad(window, (0, max(0, _MIN_WINDOW_SECONDS * self.fs - len(window))))
