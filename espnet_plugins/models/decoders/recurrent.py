"""The base class of the recurrent decoders, which train on packed sequences."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from espnet_plugins.models.decoder import CaptionDecoder, Memory, State, sample_feedback_steps
from espnet_plugins.nn.attention import AdditiveAttention
from espnet_plugins.nn.padding import apply_with_aligned_rows, make_length_mask, scatter_rows
from espnet_plugins.nn.recurrent import Layer
from espnet_plugins.nn.static_shapes import find_rows_to_compute, has_static_shapes


class RecurrentMemory(NamedTuple):
    """The values that a recurrent decoder computes once per batch.

    Attributes:
        attention: The attention over the encoder output.
        initial_state: The state before the first token, with one row per clip.
        step_layers: The linear maps that each step applies, from `build_step_linear`.
        score_bias: An optional offset of the search scores, (clips, vocabulary), which the subclass
            that sets it also applies.
    """

    attention: AdditiveAttention
    initial_state: State
    step_layers: Sequence[Layer]
    score_bias: Tensor | None = None

    def select_clips(self, clip_indices: Tensor) -> "RecurrentMemory":
        """Return a memory whose attention and initial state have the rows `clip_indices`."""
        initial_state = [tensor.index_select(0, clip_indices) for tensor in self.initial_state]
        attention = self.attention.select_clips(clip_indices)
        return self._replace(attention=attention, initial_state=initial_state)


class RecurrentDecoder(CaptionDecoder):
    """A decoder that processes one token at a time.

    A subclass has `embedding` and `dropout` modules, returns a `RecurrentMemory` from `remember`,
    and implements `prepare_step` and `finish_step`.
    """

    embedding: nn.Embedding
    dropout: nn.Module

    def project_inputs(self, embeddings: Tensor, memory: RecurrentMemory) -> Tensor:
        """Apply the part of a step that needs no state to `embeddings`, (rows, size).

        Training calls this once for all teacher-forced tokens. The default is the identity.
        """
        return embeddings

    @abstractmethod
    def prepare_step(self, state: State, memory: RecurrentMemory) -> State:
        """Compute the terms of a step that need no token, each with one row per row of `state`.

        A search calls this once for all hypotheses that extend the same prefix.
        """

    @abstractmethod
    def finish_step(self, inputs: Tensor, terms: State, memory: RecurrentMemory) -> State:
        """Compute the result of `update_state` from the `terms` of `prepare_step`."""

    def update_state(self, inputs: Tensor, state: State, memory: RecurrentMemory) -> State:
        """Return the state after one step, whose first tensor is the hidden state.

        Args:
            inputs: The result of `project_inputs` for this step's tokens, (captions, size).
            state: The previous state, with one row per caption.
            memory: The result of `remember`.
        """
        return self.finish_step(inputs, self.prepare_step(state, memory), memory)

    def project_outputs(self, hidden: Tensor) -> Tensor:
        """Map hidden states, (..., size), to inputs of `output_layer`; by default the identity."""
        return hidden

    def advance(self, tokens: Tensor, state: State, memory: Memory) -> tuple[Tensor, State]:
        """Call `update_state` for each column of `tokens`. See `CaptionDecoder.advance`."""
        assert isinstance(memory, RecurrentMemory)
        if not state:
            initial_state = memory.initial_state
            captions_per_clip = len(tokens) // len(initial_state[0])
            state = [tensor.repeat_interleave(captions_per_clip, 0) for tensor in initial_state]
        outputs = []
        for embeddings in self.dropout(self.embedding(tokens)).unbind(1):
            state = self.update_state(self.project_inputs(embeddings, memory), state, memory)
            outputs.append(state[0])
        return self.project_outputs(torch.stack(outputs, 1)), state

    def compute_hidden_states(
        self,
        encoded: Tensor,
        lengths: Tensor,
        tokens: Tensor,
        teacher_forcing: float | Tensor = 1.0,
        token_counts: Tensor | None = None,
    ) -> Tensor:
        """Compute the states of `CaptionDecoder`, skipping padding unless shapes are static.

        The layout is that of torch's `PackedSequence`. Captions are sorted by descending length,
        so the captions that are active at any step are the first rows of the state.
        """
        caption_count, step_count = tokens.shape
        if token_counts is None:
            token_counts = tokens.new_full((caption_count,), step_count)
        sorted_counts, sorted_indices = token_counts.sort(descending=True, stable=True)
        # For each computed token in step-major order: its step, and its index in flat `tokens`.
        positions = find_rows_to_compute(make_length_mask(sorted_counts, step_count).T)
        token_steps = positions // caption_count
        token_indices = sorted_indices[positions % caption_count] * step_count + token_steps
        batch_sizes = [caption_count] * step_count
        if not has_static_shapes():
            batch_sizes = token_steps.bincount().tolist()

        memory = self._build_memory(encoded, lengths)
        assert isinstance(memory, RecurrentMemory)
        captions_per_clip = caption_count // len(encoded)
        memory = memory.select_clips(sorted_indices // captions_per_clip)

        feedback_steps = sample_feedback_steps(step_count, teacher_forcing, tokens.device)
        forced_indices = [
            indices
            for step, indices in enumerate(token_indices.split(batch_sizes))
            if step not in feedback_steps
        ]
        forced_inputs = self._embed_tokens(tokens, torch.cat(forced_indices), memory)
        forced_step_inputs = iter(forced_inputs.split([len(indices) for indices in forced_indices]))

        state = memory.initial_state
        outputs = []
        for step, batch_size in enumerate(batch_sizes):
            state = [tensor[:batch_size] for tensor in state]
            if step in feedback_steps:
                active_rows = sorted_indices[:batch_size]
                logits = self.output_layer(self.project_outputs(state[0].detach()))
                reference_tokens = tokens[:, step]
                predicted_tokens = reference_tokens.index_copy(
                    0, active_rows, logits.max(1).indices
                )
                # A finished caption keeps its padding token, which mixup passes to another caption.
                uses_feedback = feedback_steps[step] & (token_counts > step)
                step_tokens = torch.where(uses_feedback, predicted_tokens, reference_tokens)
                with _use_sparse_gradient(self.embedding):
                    inputs = self._embed_tokens(step_tokens[:, None], active_rows, memory)
            else:
                inputs = next(forced_step_inputs)
            state = self.update_state(inputs, state, memory)
            outputs.append(state[0])
        return scatter_rows(self.project_outputs(torch.cat(outputs)), token_indices, tokens.shape)

    def _embed_tokens(self, tokens: Tensor, indices: Tensor, memory: RecurrentMemory) -> Tensor:
        """Return the step inputs of the entries `indices` of flattened `tokens`, (indices, size).

        All of `tokens` is embedded before the selection, since mixup's hook on `embedding` requires
        every caption in its original row.
        """
        embeddings = self.embedding(tokens).flatten(0, 1).index_select(0, indices)
        project = partial(self.project_inputs, memory=memory)
        return apply_with_aligned_rows(project, self.dropout(embeddings))


@contextmanager
def _use_sparse_gradient(embedding: nn.Embedding) -> Iterator[None]:
    """Use sparse gradients for `embedding` on a CPU, to avoid zeroing a dense one at each step.

    The optimizer still receives a dense gradient, since autograd adds the sparse ones to that of
    the teacher-forced tokens.
    """
    embedding.sparse = embedding.weight.is_cpu and not has_static_shapes()
    try:
        yield
    finally:
        embedding.sparse = False
