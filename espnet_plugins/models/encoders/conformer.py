"""ESPnet's Conformer encoder, with an inference output that does not depend on padding."""

from typing import Any

import torch.nn.functional as F
from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from torch import Tensor

from espnet_plugins.nn.padding import pad_batch, unpad_batch

_MIN_INPUT_FRAMES = 15  # the minimum of ESPnet's largest subsampling layer, conv2d8


class Conformer(ConformerEncoder):
    """Encodes each clip separately in eval mode, since ESPnet's convolutions include padding.

    Args:
        input_size: The size of a feature frame.
        **conf: The arguments of ESPnet's `ConformerEncoder`.
    """

    # This signature keeps the registry from storing ESPnet's defaults in the config.
    def __init__(self, input_size: int, **conf: Any) -> None:
        super().__init__(input_size, **conf)

    def forward(
        self, xs_pad: Tensor, ilens: Tensor, prev_states: Tensor | None = None
    ) -> tuple[Tensor, Tensor, None]:
        """Encode features `xs_pad`, (clips, frames, input_size), of lengths `ilens`.

        A clip that is too short for subsampling is extended with zeros.

        Returns:
            The output, (clips, subsampled frames, output size), its lengths, (clips,), and None.
        """
        clips = [
            F.pad(clip, (0, 0, 0, max(0, _MIN_INPUT_FRAMES - len(clip))))
            for clip in unpad_batch(xs_pad, ilens)
        ]
        if self.training:
            return super().forward(*pad_batch(clips))
        encoded_clips = []
        for clip in clips:
            encoded, _, _ = super().forward(*pad_batch([clip]))
            encoded_clips.append(encoded[0])
        return *pad_batch(encoded_clips), None
