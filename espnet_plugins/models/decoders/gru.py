"""The paper's GRU decoder, with additive (Bahdanau) attention."""

from collections.abc import Mapping
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from espnet_plugins.config.constraints import FractionBelowOne, PositiveInt
from espnet_plugins.models.decoder import State
from espnet_plugins.models.decoders.recurrent import RecurrentDecoder, RecurrentMemory
from espnet_plugins.nn.attention import AdditiveAttention
from espnet_plugins.nn.padding import apply_to_non_padding
from espnet_plugins.nn.precision import get_compute_dtype
from espnet_plugins.nn.recurrent import Layer, build_step_linear, compute_tanh
from espnet_plugins.text.tokenizer import BLANK_ID, UNKNOWN_ID

_ZIPF_EXPONENT = 1.3


class AttentionGruDecoder(RecurrentDecoder):
    """A one-layer GRU whose input is the token embedding concatenated with an attention context.

    Args:
        vocab_size: The number of tokens.
        encoder_output_size: The size of an encoder frame.
        hidden_size: The size of the GRU state, the token embeddings and the attention keys.
        dropout_rate: The dropout probability of the embeddings.
        tied: Whether the embedding and the output layer share one weight matrix, which makes
            training converge in fewer steps.

    Attributes:
        energy: The vector that reduces `tanh(key + query)` to an attention logit.
        cell: Holds the GRU's weights. `update_state` computes its equations in a faster order.
    """

    supports_static_shapes = True

    def __init__(
        self,
        vocab_size: int,
        encoder_output_size: int,
        hidden_size: PositiveInt = 512,
        dropout_rate: FractionBelowOne = 0.5,
        tied: bool = False,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, hidden_size)
        self.dropout = nn.Dropout(dropout_rate)
        self.key = nn.Linear(encoder_output_size, hidden_size)
        self.query = nn.Linear(hidden_size, hidden_size, bias=False)
        self.energy = nn.Linear(hidden_size, 1, bias=False)
        self.cell = nn.GRUCell(hidden_size + encoder_output_size, hidden_size)
        self.output_layer = nn.Linear(hidden_size, vocab_size)
        self.tied = tied
        self.embedding_scale = 1.0
        if tied:
            nn.init.normal_(self.embedding.weight, std=hidden_size**-0.5)
            # Weights on the scale of an output layer are too small as inputs.
            self.embedding_scale = hidden_size**0.5 / 2
            self.output_layer.weight = self.embedding.weight
            self.output_layer.bias = nn.Parameter(_compute_zipf_logits(vocab_size))
            self.register_load_state_dict_pre_hook(_reject_untied_weights)

    def remember(self, encoded: Tensor, mask: Tensor) -> RecurrentMemory:
        """Compute the attention keys and a zero initial state. See `CaptionDecoder.remember`."""
        keys = apply_to_non_padding(self.key, encoded, mask)
        embedding_layer, context_layer, hidden_layer = self._build_step_layers()
        values = encoded
        if not torch.is_grad_enabled():
            # A search computes more contexts than a clip has frames, so it is cheaper to project
            # the frames once. The layer is linear, so it commutes with the weighted sum.
            values = apply_to_non_padding(context_layer, encoded, mask)
            context_layer = nn.Identity()
        return RecurrentMemory(
            attention=AdditiveAttention(values, keys, mask, self.energy.weight, "tanh"),
            initial_state=[self.cell.weight_hh.new_zeros(len(encoded), self.cell.hidden_size)],
            step_layers=[embedding_layer, context_layer, hidden_layer],
        )

    def project_inputs(self, embeddings: Tensor, memory: RecurrentMemory) -> Tensor:
        """Return the embeddings' contribution to the GRU's gates, (rows, 3 * hidden_size)."""
        embedding_layer = memory.step_layers[0]
        return embedding_layer(embeddings)

    def prepare_step(self, state: State, memory: RecurrentMemory) -> State:
        """Return the hidden state, and its and the context's contributions to the GRU's gates."""
        (hidden,) = state
        _, context_layer, hidden_layer = memory.step_layers
        size = hidden.size(1)
        hidden_gates, hidden_candidate, query = hidden_layer(hidden).split(
            [2 * size, size, size], 1
        )
        return [hidden, hidden_gates, hidden_candidate, context_layer(memory.attention(query))]

    def finish_step(self, inputs: Tensor, terms: State, memory: RecurrentMemory) -> State:
        """Return the next hidden state, (captions, hidden_size), as `nn.GRUCell` computes it."""
        hidden, hidden_gates, hidden_candidate, context_inputs = terms
        size = hidden.size(1)
        input_gates, input_candidate = (inputs + context_inputs).split([2 * size, size], 1)
        reset_gate, update_gate = (input_gates + hidden_gates).sigmoid_().chunk(2, 1)
        candidate = input_candidate.addcmul(reset_gate, hidden_candidate)
        candidate = compute_tanh(candidate.to(hidden.dtype))
        return [candidate.lerp(hidden, update_gate.to(hidden.dtype))]

    def _build_step_layers(self) -> tuple[Layer, Layer, Layer]:
        """Return the linear maps of the embedding, the context and the hidden state.

        The last one also computes the attention query, which saves a matrix product per step.
        """
        cell = self.cell
        context_size = cell.input_size - cell.hidden_size
        embedding_weight, context_weight = cell.weight_ih.split([cell.hidden_size, context_size], 1)
        dtype = get_compute_dtype(embedding_weight)
        hidden_weight = torch.cat([cell.weight_hh.to(dtype), self.query.weight.to(dtype)])
        return (
            build_step_linear(embedding_weight * self.embedding_scale, cell.bias_ih),
            build_step_linear(context_weight),
            build_step_linear(hidden_weight, F.pad(cell.bias_hh, (0, cell.hidden_size))),
        )

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        """Tie the weights again after `to`, which creates separate parameters on some devices."""
        super()._apply(*args, **kwargs)
        if self.tied:
            self.output_layer.weight = self.embedding.weight
        return self


def _compute_zipf_logits(vocab_size: int) -> Tensor:
    """Return zero-mean unigram logits by Zipf's law, for tokens sorted by descending frequency.

    As the initial output bias, they save the tied weights from encoding token frequencies.
    """
    logits = -_ZIPF_EXPONENT * (torch.arange(vocab_size) + 2.0).log()
    logits[[BLANK_ID, UNKNOWN_ID]] = logits.min()
    logits[-1] = logits.max()  # the end token
    return logits - logits.mean()


def _reject_untied_weights(
    decoder: AttentionGruDecoder, state_dict: Mapping[str, Tensor], prefix: str, *_: object
) -> None:
    """Raise a `ValueError` if `state_dict` has two different matrices for the tied weight.

    Torch would silently overwrite one with the other. A partial checkpoint that has only one of
    them is valid: ESPnet fills in the other with the model's current tensor.
    """
    current_weight = decoder.embedding.weight
    embedding_weight = state_dict.get(f"{prefix}embedding.weight", current_weight)
    output_weight = state_dict.get(f"{prefix}output_layer.weight", current_weight)
    if current_weight.data_ptr() in (embedding_weight.data_ptr(), output_weight.data_ptr()):
        return
    if not torch.equal(embedding_weight, output_weight):
        raise ValueError(
            "the checkpoint's embedding and output layer differ, but the decoder has tied=true; "
            "set decoder_conf.tied to false, or load only one of them"
        )
