"""The backbone of an EfficientAT tagger as a trainable encoder."""

from collections.abc import Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar

import torch
from espnet2.asr.encoder.abs_encoder import AbsEncoder
from torch import Tensor

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.efficientat import (
    WIDTH_MULTIPLIERS,
    Backbone,
    Tagger,
    TaggerName,
    split_windows,
)
from espnet_plugins.models.frontends.efficientat_mel import FRAME_RATE_HZ, NUM_MEL_BANDS
from espnet_plugins.nn.padding import pad_batch, unpad_batch


class EfficientAtEncoder(AbsEncoder):
    """Encodes the features of the `efficientat_mel` frontend, and subsamples time by 32.

    A clip is split into windows of about ten seconds. Padding is removed before the first layer.

    Args:
        input_size: The number of mel bands.
        width: The width multiplier: 0.4 for `mn04` and 1.0 for `mn10`. Defaults to that of
            `pretrained`, or else to 0.4.
        pretrained: The tagger whose weights initialize the encoder.
        pretrained_path: Its checkpoint. Defaults to the file that `fetch_pretrained_weights`
            returns.

    Attributes:
        pretrained_frontends: The frontend that each value of `pretrained` requires.
        trunk: The backbone.

    Raises:
        CfsrError: If the arguments contradict `pretrained`, or its checkpoint cannot be loaded.
    """

    pretrained_frontends: ClassVar[Mapping[str, ComponentConfig]] = dict.fromkeys(
        WIDTH_MULTIPLIERS, ComponentConfig("efficientat_mel")
    )

    def __init__(
        self,
        input_size: int = NUM_MEL_BANDS,
        width: float | None = None,
        pretrained: TaggerName | None = None,
        pretrained_path: str | None = None,
    ) -> None:
        super().__init__()
        if pretrained_path and not pretrained:
            raise CfsrError(
                f"pretrained_path requires pretrained; set it to the architecture of "
                f"{pretrained_path}, one of {', '.join(WIDTH_MULTIPLIERS)}"
            )
        default_width = WIDTH_MULTIPLIERS[pretrained or "mn04"]
        if width is None:
            width = default_width
        if pretrained and (input_size != NUM_MEL_BANDS or width != default_width):
            raise CfsrError(
                f"pretrained={pretrained} requires width={default_width} and "
                f"input_size={NUM_MEL_BANDS} (frontend: efficientat_mel), "
                f"got width={width} and input_size={input_size}"
            )
        self.pretrained = pretrained
        self.pretrained_path = pretrained_path
        self.trunk = Backbone(width)
        self.reload_pretrained_parameters()

    @classmethod
    def complete_conf(cls, conf: Mapping[str, Any]) -> dict[str, Any]:
        """Return `conf` with an explicit `width`: a trained model is built without `pretrained`."""
        if conf.get("width") is not None:
            return dict(conf)
        return {**conf, "width": WIDTH_MULTIPLIERS.get(conf.get("pretrained") or "mn04")}

    def reload_pretrained_parameters(self) -> None:
        """Load the pretrained weights, if any. ESPnet calls this after applying `init`."""
        if self.pretrained:
            path = Path(self.pretrained_path) if self.pretrained_path else None
            tagger = Tagger.from_pretrained(self.pretrained, path)
            self.trunk.load_state_dict(tagger.features.state_dict())

    def output_size(self) -> int:
        """Return the size of an output frame."""
        return self.trunk.frame_size

    def forward(
        self, xs_pad: Tensor, ilens: Tensor, prev_states: Tensor | None = None
    ) -> tuple[Tensor, Tensor, None]:
        """Encode log-mel features `xs_pad`, (clips, frames, input_size), of lengths `ilens`.

        Returns:
            The output, (clips, subsampled frames, output size), its lengths, (clips,), and None.
        """
        clip_windows = [split_windows(clip, FRAME_RATE_HZ) for clip in unpad_batch(xs_pad, ilens)]
        all_windows = list(chain.from_iterable(clip_windows))
        # In training, batch norm needs all windows at once. Otherwise, one at a time bounds memory.
        batches = [all_windows] if self.training else [[window] for window in all_windows]
        encoded_windows = chain.from_iterable(map(self.trunk.encode_clips, batches))
        encoded_clips = [
            torch.cat(list(islice(encoded_windows, len(windows)))) for windows in clip_windows
        ]
        return *pad_batch(encoded_clips), None
