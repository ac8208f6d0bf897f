"""The base class of caption decoders, and utilities that work on any ESPnet decoder."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from espnet2.asr.decoder.abs_decoder import AbsDecoder
from torch import Tensor, nn

from espnet_plugins.errors import CfsrError
from espnet_plugins.models.espnet_legacy import BatchScorerInterface
from espnet_plugins.nn.padding import make_length_mask
from espnet_plugins.nn.static_shapes import has_static_shapes

# Values derived once from the encoder output, such as attention keys.
type Memory = Sequence[Any]
# The decoder's recurrent state or cache. Each tensor has one row per caption.
type State = Sequence[Tensor]


@dataclass(frozen=True, slots=True)
class HypothesisState:
    """A reference to one row of a batched state, so that beam search copies no tensors."""

    memory: Memory
    batch_state: State
    row_index: int


class CaptionDecoder(AbsDecoder, BatchScorerInterface):
    """The base class of a decoder that supports scheduled sampling and cached beam search.

    A subclass has a linear `output_layer` and implements `remember` and `advance`, on which both
    training and search are built. The captions of a batch are grouped by clip, with the same number
    for each clip, and share their clip's memory.

    Example:
        >>> class MeanContextDecoder(CaptionDecoder):
        ...     def __init__(self, vocab_size, encoder_output_size, hidden_size=256):
        ...         super().__init__()
        ...         self.embedding = nn.Embedding(vocab_size, encoder_output_size)
        ...         self.gru = nn.GRU(encoder_output_size, hidden_size, batch_first=True)
        ...         self.output_layer = nn.Linear(hidden_size, vocab_size)
        ...
        ...     def remember(self, encoded, mask):
        ...         return [encoded.sum(1) / mask.sum(1, keepdim=True)]
        ...
        ...     def advance(self, tokens, state, memory):
        ...         (context,) = memory
        ...         context = context.repeat_interleave(len(tokens) // len(context), 0)
        ...         inputs = self.embedding(tokens) + context[:, None]
        ...         outputs, hidden = self.gru(inputs, state[0][None] if state else None)
        ...         return outputs, [hidden[0]]

        With the class in `my_decoder.py`, a config selects it as follows::

            decoder: my_decoder.MeanContextDecoder
            decoder_conf: {hidden_size: 128}
    """

    output_layer: nn.Linear

    @abstractmethod
    def remember(self, encoded: Tensor, mask: Tensor) -> Memory:
        """Compute the values that every step needs from the encoder output.

        Args:
            encoded: The encoder output, (clips, frames, size), with zeros as padding.
            mask: True at non-padding frames, (clips, frames).

        Returns:
            Any sequence. It is passed unchanged to `advance`.
        """

    @abstractmethod
    def advance(self, tokens: Tensor, state: State, memory: Memory) -> tuple[Tensor, State]:
        """Process the next tokens of each caption.

        Args:
            tokens: Token ids, (captions, steps).
            state: The state that the previous call returned, or an empty sequence at the start.
            memory: The result of `remember`.

        Returns:
            The inputs of `output_layer`, (captions, steps, hidden size), and the new state, whose
            tensors each have one row per caption.
        """

    def compute_hidden_states(
        self,
        encoded: Tensor,
        lengths: Tensor,
        tokens: Tensor,
        teacher_forcing: float | Tensor = 1.0,
        token_counts: Tensor | None = None,
    ) -> Tensor:
        """Run the decoder over complete captions, with scheduled sampling.

        Args:
            encoded: The encoder output, (clips, frames, size).
            lengths: The number of frames of each clip, (clips,).
            tokens: Input token ids, beginning with the start token, (captions, steps).
            teacher_forcing: The probability that a step's input comes from `tokens`. Otherwise it
                is the most likely token of the previous step.
            token_counts: The number of non-padding steps of each caption, (captions,). States
                beyond them are undefined, so a subclass may skip them.

        Returns:
            The inputs of `output_layer`, (captions, steps, hidden size).
        """
        memory = self._build_memory(encoded, lengths)
        step_count = tokens.size(1)
        feedback_steps = sample_feedback_steps(step_count, teacher_forcing, tokens.device)
        outputs: list[Tensor] = []
        state: State = ()
        # Each run of steps starts with one fed-back token, except the first run.
        for start, stop in pairwise([0, *feedback_steps, step_count]):
            inputs = tokens[:, start:stop]
            if outputs:
                predicted_tokens = self.output_layer(outputs[-1][:, -1:].detach()).max(-1).indices
                first_tokens = torch.where(feedback_steps[start], predicted_tokens, inputs[:, :1])
                inputs = torch.cat([first_tokens, inputs[:, 1:]], 1)
            hidden, state = self.advance(inputs, state, memory)
            outputs.append(hidden)
        return torch.cat(outputs, 1)

    def forward(
        self, hs_pad: Tensor, hlens: Tensor, ys_in_pad: Tensor, ys_in_lens: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the teacher-forced logits, (captions, steps, vocabulary), and `ys_in_lens`.

        The arguments have ESPnet's names: the encoder output, (clips, frames, size), its lengths,
        the input token ids, (captions, steps), and their lengths.
        """
        hidden = self.compute_hidden_states(hs_pad, hlens, ys_in_pad)
        return self.output_layer(hidden), ys_in_lens

    def get_score_bias(self, memory: Memory) -> Tensor | None:
        """Return an offset of each clip's log probabilities in a search, (clips, vocabulary).

        `memory` is the result of `remember`. Training ignores the offset. The default is None.
        """
        return None

    def init_state(self, x: Tensor) -> HypothesisState:
        """Return the initial search state for one clip's encoder output `x`, (frames, size)."""
        return self.batch_init_state(x)

    def batch_init_state(self, x: Tensor, xs_lengths: Tensor | None = None) -> HypothesisState:
        """Return the initial search state that all hypotheses share.

        Args:
            x: The encoder output, (clips, frames, size) or (frames, size).
            xs_lengths: The number of frames of each clip, (clips,). Defaults to all frames.
        """
        encoded = x if x.dim() == 3 else x[None]
        if xs_lengths is None:
            xs_lengths = torch.full((len(encoded),), encoded.size(1))
        memory = self._build_memory(encoded, xs_lengths)
        return HypothesisState(memory, batch_state=(), row_index=0)

    def score(self, y: Tensor, state: HypothesisState, x: Tensor) -> tuple[Tensor, HypothesisState]:
        """Score one prefix `y`, (tokens,), as `batch_score` does, and return (vocabulary,)."""
        scores, next_states = self.batch_score(y[None], [state], x[None])
        return scores[0], next_states[0]

    def batch_score(
        self,
        ys: Tensor,
        states: Sequence[HypothesisState],
        xs: Tensor,
        xs_mask: Tensor | None = None,
    ) -> tuple[Tensor, list[HypothesisState]]:
        """Score the next token of each hypothesis, for ESPnet's beam search.

        Args:
            ys: The prefixes, (hypotheses, tokens).
            states: The state of each hypothesis. All must come from the same previous call.
            xs: Unused, since the states hold the memory.
            xs_mask: Unused. ESPnet inspects the signature for it before it passes a padded batch.

        Returns:
            Log probabilities, (hypotheses, vocabulary), and the next state of each hypothesis.
        """
        memory = states[0].memory
        row_indices = torch.tensor([state.row_index for state in states], device=ys.device)
        batch_state: State = [
            tensor.index_select(0, row_indices) for tensor in states[0].batch_state
        ]
        new_tokens = ys[:, -1:] if batch_state else ys
        hidden, batch_state = self.advance(new_tokens, batch_state, memory)
        scores = self.output_layer(hidden[:, -1]).float().log_softmax(-1)
        if (score_bias := self.get_score_bias(memory)) is not None:
            scores += score_bias.repeat_interleave(len(ys) // len(score_bias), 0)
        return scores, [HypothesisState(memory, batch_state, index) for index in range(len(ys))]

    def select_state(
        self, state: Sequence[HypothesisState], i: int, new_id: int | None = None
    ) -> HypothesisState:
        """Return the state of hypothesis `i`, which does not depend on its new token `new_id`."""
        return state[i]

    def _build_memory(self, encoded: Tensor, lengths: Tensor) -> Memory:
        """Zero the padding of `encoded`, and call `remember`."""
        mask = make_length_mask(lengths.to(encoded.device), encoded.size(1))
        return self.remember(encoded.masked_fill(~mask[..., None], 0), mask)


def sample_feedback_steps(
    step_count: int, teacher_forcing: float | Tensor, device: torch.device
) -> dict[int, Tensor]:
    """Sample the steps whose input is the decoder's previous prediction.

    Each step after the first is chosen with probability `1 - teacher_forcing`, for the whole batch.

    Returns:
        For each step that may be chosen, in ascending order, whether it is, as a boolean scalar.
        With static shapes these are all steps after the first. Otherwise they are the chosen ones.
    """
    if not isinstance(teacher_forcing, Tensor) and teacher_forcing == 1:
        return {}
    uses_feedback = torch.rand(step_count - 1, device=device) >= teacher_forcing
    indices = (
        range(step_count - 1) if has_static_shapes() else uses_feedback.nonzero()[:, 0].tolist()
    )
    return {index + 1: uses_feedback[index] for index in indices}


@contextmanager
def capture_output_layer_inputs(decoder: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list that receives the input of each call of `decoder.output_layer` in the block."""
    captured_inputs: list[Tensor] = []

    def capture_input(_module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        captured_inputs.append(inputs[0])

    with decoder.get_submodule("output_layer").register_forward_pre_hook(capture_input):
        yield captured_inputs


def find_token_embedding(decoder: nn.Module) -> tuple[str, nn.Embedding]:
    """Return the qualified name and the module of the first `nn.Embedding` in `decoder`.

    Raises:
        CfsrError: If there is none.
    """
    for name, module in decoder.named_modules():
        if isinstance(module, nn.Embedding):
            return name, module
    raise CfsrError(
        f"mixup and word2vec require a decoder with an nn.Embedding, but {type(decoder).__name__} "
        "has none; set model_conf.mixup_alpha to 0 and remove any word2vec phase"
    )
