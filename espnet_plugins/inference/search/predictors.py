"""Adapters that run a decoder or a language model one token at a time, on a batch of clips."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import torch
from espnet2.lm.abs_model import AbsLM
from torch import Tensor, nn

from espnet_plugins.inference.search.ragged_attention import RaggedAttention
from espnet_plugins.inference.search.row_layout import RowLayout
from espnet_plugins.models.decoder import CaptionDecoder, State
from espnet_plugins.models.decoders.recurrent import RecurrentDecoder, RecurrentMemory
from espnet_plugins.models.ensemble import EnsembleDecoder, average_distributions
from espnet_plugins.nn.padding import make_length_mask

if TYPE_CHECKING:
    from espnet_plugins.models.language_model import RnnLanguageModel

# Maps the result of `Predictor.advance` and its layout to scores, (rows, tokens).
type ScoreFunction = Callable[[Tensor, RowLayout], Tensor]

# On a CPU, a recurrent step runs in chunks of about this many rows, which fit in the cache.
_CHUNK_ROW_COUNT = 640


class Predictor(ABC):
    """Predicts the next token of each hypothesis of a batch of clips, and holds their states.

    Attributes:
        prefers_compact_rows: Whether the predictor runs on a CPU and accepts a compact `RowLayout`.
    """

    prefers_compact_rows: bool

    @abstractmethod
    def advance(self, prefixes: Tensor, parent_rows: Tensor | None, layout: RowLayout) -> Tensor:
        """Process the last token of each prefix.

        Args:
            prefixes: Token ids that begin with the start token, (rows, length).
            parent_rows: The row of the previous call that each prefix extends, (rows,). None starts
                a new search.
            layout: The clip of each row.

        Returns:
            The input of `compute_scores`, (rows, size).
        """

    def compute_scores(self, outputs: Tensor, layout: RowLayout) -> Tensor:
        """Convert the result of `advance` to new float32 log probabilities, (rows, vocabulary)."""
        return outputs.to(torch.float32, copy=True)

    def restrict_tokens(self, token_ids: Tensor) -> ScoreFunction:
        """Return a function that scores only each clip's `token_ids`, (clips, tokens).

        Its results equal those of `compute_scores` up to a constant for each row.
        """

        def compute_restricted_scores(outputs: Tensor, layout: RowLayout) -> Tensor:
            return self.compute_scores(outputs, layout).gather(1, token_ids[layout.clip_indices])

        return compute_restricted_scores


class _CaptionDecoderPredictor(Predictor):
    """Runs a `CaptionDecoder`, whose hypotheses share the memory of their clip."""

    def __init__(self, decoder: CaptionDecoder, encoded: Tensor, lengths: Tensor) -> None:
        self.prefers_compact_rows = encoded.is_cpu and len(encoded) == 1
        self._decoder = decoder
        self._memory = decoder.batch_init_state(encoded, lengths).memory
        self._score_bias = decoder.get_score_bias(self._memory)
        self._state: State = ()

    def advance(self, prefixes: Tensor, parent_rows: Tensor | None, layout: RowLayout) -> Tensor:
        state = () if parent_rows is None else _select_rows(self._state, parent_rows)
        new_tokens = prefixes[:, -1:] if state else prefixes
        hidden, self._state = self._decoder.advance(new_tokens, state, self._memory)
        return hidden[:, -1]

    def compute_scores(self, outputs: Tensor, layout: RowLayout) -> Tensor:
        scores = self._decoder.output_layer(outputs).float().log_softmax(1)
        if self._score_bias is not None:
            scores += self._score_bias.index_select(0, layout.clip_indices)
        return scores

    def restrict_tokens(self, token_ids: Tensor) -> ScoreFunction:
        layer = self._decoder.output_layer
        if type(layer) is not nn.Linear or layer.bias is None:
            return super().restrict_tokens(token_ids)
        weights = nn.functional.embedding(token_ids, layer.weight).mT
        biases = layer.bias[token_ids]
        if self._score_bias is not None:
            biases = biases + self._score_bias.gather(1, token_ids)

        def apply_layer(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            return torch.baddbmm(bias, hidden, weight).float()

        return lambda hidden, layout: layout.map_clips(
            apply_layer, hidden, weights, biases[:, None]
        )


class _CpuRecurrentPredictor(_CaptionDecoderPredictor):
    """Runs a `RecurrentDecoder` on any number of hypotheses for each clip.

    Hypotheses that extend the same parent share its `prepare_step`, which is most of a step's cost.
    """

    _decoder: RecurrentDecoder
    _memory: RecurrentMemory

    def __init__(self, decoder: RecurrentDecoder, encoded: Tensor, lengths: Tensor) -> None:
        super().__init__(decoder, encoded, lengths)
        self.prefers_compact_rows = True
        self._attention = RaggedAttention(self._memory.attention)
        self._clip_indices = torch.arange(len(encoded))  # of each row of `_state`
        # The input of `finish_step` for each token, computed when the token first occurs.
        token_count = decoder.embedding.num_embeddings
        no_inputs = self._project_tokens(torch.arange(0))
        self._input_table = no_inputs.new_empty(token_count, no_inputs.size(1))
        self._is_in_table = torch.zeros(token_count, dtype=torch.bool)

    def advance(self, prefixes: Tensor, parent_rows: Tensor | None, layout: RowLayout) -> Tensor:
        clip_count = len(layout.row_counts)
        if parent_rows is None:
            self._state = self._memory.initial_state
            self._clip_indices = torch.arange(clip_count)
            parent_rows = layout.clip_indices
        is_parent = torch.zeros_like(self._clip_indices).index_fill_(0, parent_rows, 1)
        count_tensor = is_parent.new_zeros(clip_count).index_add_(0, self._clip_indices, is_parent)
        is_new_token = self._register_tokens(prefixes[:, -1])
        counts = torch.cat([count_tensor, is_new_token.sum()[None]])
        *parent_counts, new_token_count = counts.tolist()
        new_tokens = is_new_token.nonzero_static(size=new_token_count)[:, 0]
        self._input_table.index_copy_(0, new_tokens, self._project_tokens(new_tokens))
        distinct_parents = is_parent.nonzero_static(size=sum(parent_counts))[:, 0]
        parent_indices = (is_parent.cumsum(0) - 1)[parent_rows]  # in `distinct_parents`

        row_offsets = [0, *accumulate(layout.row_counts)]
        parent_offsets = [0, *accumulate(parent_counts)]
        chunk_states = []
        for clips in _split_clips(layout.row_counts):
            rows = slice(row_offsets[clips.start], row_offsets[clips.stop])
            first_parent = parent_offsets[clips.start]
            parents = distinct_parents[first_parent : parent_offsets[clips.stop]]
            attention: Any = partial(
                self._attention, clips=clips, query_counts=parent_counts[clips]
            )
            memory = self._memory._replace(attention=attention)
            terms = self._decoder.prepare_step(_select_rows(self._state, parents), memory)
            terms = _select_rows(terms, parent_indices[rows] - first_parent)
            inputs = self._input_table.index_select(0, prefixes[rows, -1])
            chunk_states.append(self._decoder.finish_step(inputs, terms, memory))
        self._state = [torch.cat(tensors) for tensors in zip(*chunk_states, strict=True)]
        self._clip_indices = layout.clip_indices
        return self._decoder.project_outputs(self._state[0])

    def _register_tokens(self, tokens: Tensor) -> Tensor:
        """Mark `tokens` as in `_input_table`, and return which ones are new, (vocabulary,)."""
        was_in_table = self._is_in_table
        self._is_in_table = was_in_table.index_fill(0, tokens, True)
        return self._is_in_table ^ was_in_table

    def _project_tokens(self, tokens: Tensor) -> Tensor:
        return self._decoder.project_inputs(self._decoder.embedding(tokens), self._memory)


class _RnnLanguageModelPredictor(Predictor):
    """Runs an `RnnLanguageModel`, without the list of states that its `batch_score` builds."""

    def __init__(self, lm: "RnnLanguageModel", is_cpu: bool) -> None:
        self.prefers_compact_rows = is_cpu
        self._lm = lm
        self._state: Any = None

    def advance(self, prefixes: Tensor, parent_rows: Tensor | None, layout: RowLayout) -> Tensor:
        state = None if parent_rows is None else self._lm.select_rows(self._state, parent_rows)
        logits, self._state = self._lm(prefixes[:, -1:], state)
        return logits[:, 0].float().log_softmax(1)


class _BatchScorerPredictor(Predictor):
    """Runs any ESPnet scorer through `batch_score`. Reordering its states reads from the device."""

    def __init__(self, scorer: Any, encoded: Tensor, lengths: Tensor) -> None:
        self.prefers_compact_rows = encoded.is_cpu and len(encoded) == 1
        self._scorer = scorer
        self._encoded = encoded
        self._lengths = lengths.to(encoded.device)
        self._needs_mask = len(encoded) > 1 and accepts_padding(scorer)
        self._states: Any = None

    def advance(self, prefixes: Tensor, parent_rows: Tensor | None, layout: RowLayout) -> Tensor:
        if parent_rows is None:
            states = [self._build_initial_state()] * len(prefixes)
        else:
            states = [self._scorer.select_state(self._states, row) for row in parent_rows.tolist()]
        width = layout.row_counts[0]
        memory = self._encoded[:, None].expand(-1, width, -1, -1).flatten(0, 1)
        mask_argument = {}
        if self._needs_mask:
            mask = make_length_mask(self._lengths[layout.clip_indices], memory.size(1))
            mask_argument["xs_mask"] = mask[:, None]
        scores, self._states = self._scorer.batch_score(prefixes, states, memory, **mask_argument)
        return scores

    def _build_initial_state(self) -> Any:
        """Call `batch_init_state` as ESPnet's `BatchBeamSearch` does."""
        initialize = self._scorer.batch_init_state
        if _has_parameter(initialize, "xs_lengths"):
            return initialize(self._encoded, xs_lengths=self._lengths)
        return initialize(self._encoded[0] if len(self._encoded) == 1 else self._encoded)


class _EnsemblePredictor(Predictor):
    """Runs each member of an `EnsembleDecoder` with its own predictor, and averages the scores."""

    def __init__(self, decoder: EnsembleDecoder, encoded: Tensor) -> None:
        self._members = [
            build_predictor(member, *memory) for member, memory in decoder.split_encoded(encoded)
        ]
        self.prefers_compact_rows = all(member.prefers_compact_rows for member in self._members)

    def advance(self, prefixes: Tensor, parent_rows: Tensor | None, layout: RowLayout) -> Tensor:
        member_scores = [
            member.compute_scores(member.advance(prefixes, parent_rows, layout), layout)
            for member in self._members
        ]
        return average_distributions(member_scores)


def build_predictor(network: Any, encoded: Tensor, lengths: Tensor) -> Predictor:
    """Build the fastest predictor that honors every method that `network`'s class overrides.

    Args:
        network: A decoder or a language model that implements ESPnet's `BatchScorerInterface`.
        encoded: The encoder output, (clips, frames, size).
        lengths: The frame count of each clip, (clips,).
    """
    if isinstance(network, EnsembleDecoder):
        return _EnsemblePredictor(network, encoded)
    if isinstance(network, AbsLM):
        # Deferred, since it imports typeguard and most models have no language model.
        from espnet_plugins.models.language_model import RnnLanguageModel

        if _inherits_methods(network, RnnLanguageModel, "batch_score", "select_state"):
            return _RnnLanguageModelPredictor(network, encoded.is_cpu)
    if not _inherits_methods(network, CaptionDecoder, "batch_score", "select_state"):
        return _BatchScorerPredictor(network, encoded, lengths)
    if encoded.is_cpu and _inherits_methods(network, RecurrentDecoder, "advance", "update_state"):
        return _CpuRecurrentPredictor(network, encoded, lengths)
    return _CaptionDecoderPredictor(network, encoded, lengths)


def accepts_padding(decoder: Any) -> bool:
    """Return whether `decoder` can mask the padding frames of a batch of clips in a search."""
    if isinstance(decoder, EnsembleDecoder):
        return all(map(accepts_padding, decoder.members))
    return _has_parameter(decoder.batch_score, "xs_mask")


def _select_rows(state: State, rows: Tensor) -> State:
    return [tensor.index_select(0, rows) for tensor in state]


def _split_clips(row_counts: Sequence[int]) -> Iterator[slice]:
    """Yield consecutive ranges of clips, each of about `_CHUNK_ROW_COUNT` rows and never of 0."""
    start = 0
    for stop in range(1, len(row_counts) + 1):
        row_count = sum(row_counts[start:stop])
        if row_count >= _CHUNK_ROW_COUNT or (row_count and stop == len(row_counts)):
            yield slice(start, stop)
            start = stop


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(function).parameters


def _inherits_methods(instance: object, base: type, *names: str) -> bool:
    """Return whether `instance` is a `base` whose class overrides none of the methods `names`."""
    return isinstance(instance, base) and all(
        getattr(type(instance), name) is getattr(base, name) for name in names
    )
