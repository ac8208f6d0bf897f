"""The LSTM decoder of the temporal attention model (see docs/comparison-systems.md)."""

from torch import Tensor, nn

from espnet_plugins.config.constraints import FractionBelowOne, PositiveInt
from espnet_plugins.models.decoder import State
from espnet_plugins.models.decoders.recurrent import RecurrentDecoder, RecurrentMemory
from espnet_plugins.nn.attention import AdditiveAttention
from espnet_plugins.nn.padding import apply_to_non_padding, pool_mean
from espnet_plugins.nn.recurrent import build_step_linear, compute_lstm_step


class GatedLstmDecoder(RecurrentDecoder):
    """A one-layer LSTM whose input is the token embedding plus a gated attention context.

    Args:
        vocab_size: The number of tokens.
        encoder_output_size: The size of an encoder frame, and thus of a token embedding.
        hidden_size: The size of the LSTM state and of the attention keys.
        dropout_rate: The dropout probability of the embeddings.
        output_dropout_rate: The dropout probability of the inputs of the output layer.

    Attributes:
        first_state: Maps the mean encoder frame to the initial hidden and cell states.
        energy: The vector that reduces `relu(key + query)` to an attention logit.
    """

    supports_static_shapes = True

    def __init__(
        self,
        vocab_size: int,
        encoder_output_size: int,
        hidden_size: PositiveInt = 512,
        dropout_rate: FractionBelowOne = 0.5,
        output_dropout_rate: FractionBelowOne = 0.25,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, encoder_output_size)
        self.dropout = nn.Dropout(dropout_rate)
        self.output_dropout = nn.Dropout(output_dropout_rate)
        self.first_state = nn.Linear(encoder_output_size, 2 * hidden_size)
        self.key = nn.Linear(encoder_output_size, hidden_size)
        self.query = nn.Linear(hidden_size, hidden_size)
        self.energy = nn.Linear(hidden_size, 1, bias=False)  # the softmax would cancel a bias
        self.gate = nn.Linear(hidden_size, encoder_output_size)
        self.cell = nn.LSTMCell(encoder_output_size, hidden_size)
        self.output_layer = nn.Linear(hidden_size, vocab_size)

    def remember(self, encoded: Tensor, mask: Tensor) -> RecurrentMemory:
        """Compute the attention keys and the initial state. See `CaptionDecoder.remember`."""
        keys = apply_to_non_padding(self.key, encoded, mask)
        attention = AdditiveAttention(encoded, keys, mask, self.energy.weight, "relu")
        # Under autocast, the state keeps the dtype of the weights.
        initial_state = self.first_state(pool_mean(encoded, mask)).to(self.cell.weight_hh)
        step_layers = [
            build_step_linear(self.query.weight, self.query.bias),
            build_step_linear(self.gate.weight, self.gate.bias),
            build_step_linear(self.cell.weight_ih, self.cell.bias_ih),
            build_step_linear(self.cell.weight_hh, self.cell.bias_hh),
        ]
        return RecurrentMemory(attention, initial_state.chunk(2, 1), step_layers)

    def prepare_step(self, state: State, memory: RecurrentMemory) -> State:
        """Return the gated context, the hidden state's contribution to the gates, and the cell."""
        hidden, cell = state
        query_layer, gate_layer, _, hidden_layer = memory.step_layers
        context = gate_layer(hidden).sigmoid() * memory.attention(query_layer(hidden))
        return [context, hidden_layer(hidden), cell]

    def finish_step(self, inputs: Tensor, terms: State, memory: RecurrentMemory) -> State:
        """Return the next hidden and cell states, each (captions, hidden_size)."""
        context, hidden_gates, cell = terms
        _, _, input_layer, _ = memory.step_layers
        return compute_lstm_step(input_layer(inputs + context) + hidden_gates, cell)

    def project_outputs(self, hidden: Tensor) -> Tensor:
        """Apply the output dropout to `hidden`, (..., hidden_size)."""
        return self.output_dropout(hidden)
