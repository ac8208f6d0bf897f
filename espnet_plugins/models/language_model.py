"""The recurrent language model for shallow fusion."""

from typing import Literal

from espnet2.lm.seq_rnn_lm import SequentialRNNLM
from torch import Tensor

from espnet_plugins.config.constraints import FractionBelowOne, PositiveInt

# A GRU's hidden state, or an LSTM's hidden and cell states, each (layers, rows, size).
type RnnState = Tensor | tuple[Tensor, ...]


class RnnLanguageModel(SequentialRNNLM):
    """ESPnet's `SequentialRNNLM`, with annotations that the registry validates a config against.

    Args:
        vocab_size: The number of tokens.
        unit: The embedding size and the hidden size.
        nlayers: The number of recurrent layers.
        dropout_rate: The dropout probability.
        rnn_type: The type of the recurrent layers.
    """

    def __init__(
        self,
        vocab_size: int,
        unit: PositiveInt = 650,
        nlayers: PositiveInt = 2,
        dropout_rate: FractionBelowOne = 0.5,
        rnn_type: Literal["lstm", "gru"] = "lstm",
    ) -> None:
        super().__init__(
            vocab_size, unit=unit, nlayers=nlayers, dropout_rate=dropout_rate, rnn_type=rnn_type
        )

    def select_rows(self, state: RnnState, rows: Tensor) -> RnnState:
        """Return the hypotheses `rows`, which may repeat, of a `state` that `forward` returned."""
        if isinstance(state, Tensor):
            return state.index_select(1, rows)
        return tuple(tensor.index_select(1, rows) for tensor in state)
