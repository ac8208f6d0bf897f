"""A minimal encoder for features that are already embeddings, such as a frozen model's output."""

from espnet2.asr.encoder.abs_encoder import AbsEncoder
from torch import Tensor, nn

from espnet_plugins.config.constraints import FractionBelowOne, PositiveInt
from espnet_plugins.nn.padding import apply_to_non_padding, make_length_mask


class ProjectionEncoder(AbsEncoder):
    """Applies layer norm, dropout, a linear layer and ReLU to each frame independently.

    Args:
        input_size: The size of a feature frame.
        output_size: The size of an output frame.
        dropout_rate: The dropout probability of the normalized features.
    """

    supports_static_shapes = True

    def __init__(
        self, input_size: int, output_size: PositiveInt = 512, dropout_rate: FractionBelowOne = 0.2
    ) -> None:
        super().__init__()
        self._output_size = output_size
        self.layers = nn.Sequential(
            nn.LayerNorm(input_size),
            nn.Dropout(dropout_rate),
            nn.Linear(input_size, output_size),
            nn.ReLU(),
        )

    def output_size(self) -> int:
        """Return the size of an output frame."""
        return self._output_size

    def forward(
        self, xs_pad: Tensor, ilens: Tensor, prev_states: Tensor | None = None
    ) -> tuple[Tensor, Tensor, None]:
        """Project features `xs_pad`, (clips, frames, input_size), of lengths `ilens`.

        Returns:
            The output, (clips, frames, output_size), with zeros as padding; `ilens`; and None.
        """
        mask = make_length_mask(ilens.to(xs_pad.device), xs_pad.size(1))
        return apply_to_non_padding(self.layers, xs_pad, mask), ilens, None
