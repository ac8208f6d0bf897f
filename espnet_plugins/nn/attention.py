"""Additive (Bahdanau) attention, for a decoder that runs one step at a time.

The backward pass is written by hand so that the gradients of the tensors that all steps share are
accumulated in place, as in `espnet_plugins.nn.recurrent`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espnet_plugins.nn.precision import get_compute_dtype
from espnet_plugins.nn.recurrent import Gradients, defer_gradients


@dataclass(frozen=True)
class AdditiveAttention:
    """Attention over each clip's frames, weighted by `softmax(energy @ activation(key + query))`.

    Attributes:
        values: The frames to average, (clips, frames, value_size).
        keys: The projected frames, (clips, frames, attention_size).
        mask: False at padding, (clips, frames).
        energy: The weight of the scoring layer, with `attention_size` elements.
        activation: The nonlinearity that is applied to `key + query`.
    """

    values: Tensor
    keys: Tensor
    mask: Tensor
    energy: Tensor
    activation: Literal["tanh", "relu"]

    def select_clips(self, clip_indices: Tensor) -> Self:
        """Return the attention over the clips at `clip_indices`, which may repeat."""
        return replace(
            self,
            values=self.values.index_select(0, clip_indices),
            keys=self.keys.index_select(0, clip_indices),
            mask=self.mask.index_select(0, clip_indices),
        )

    def __call__(self, queries: Tensor) -> Tensor:
        """Compute the context vector of each query.

        Args:
            queries: (rows, attention_size). If `rows >= clips`, each clip has `rows // clips`
                consecutive queries. Otherwise, each of the first `rows` clips has one.

        Returns:
            The context vectors, (rows, value_size).
        """
        accumulator, values, keys, energy = self._shared_state
        clip_count = min(len(queries), len(self.values))
        queries = (queries * self._input_scale).to(values.dtype)
        queries = queries.unflatten(0, (clip_count, -1))
        return _AttentionStep.apply(accumulator, queries, values, keys, energy).flatten(0, 1)

    @property
    def _input_scale(self) -> int:
        # tanh(x) is computed as 2 * sigmoid(2 * x) - 1, which is much faster on a CPU. The softmax
        # cancels the constant, so only the factor 2 on the keys, queries and energy remains.
        return 2 if self.activation == "tanh" else 1

    @cached_property
    def _shared_state(self) -> tuple["_GradientAccumulator", Tensor, Tensor, Tensor]:
        """The accumulator, and the scaled and cast values, keys and energy that all steps use."""
        accumulator = _GradientAccumulator(self.mask, uses_sigmoid=self.activation == "tanh")
        dtype = get_compute_dtype(self.values)
        scaled_keys = self.keys * self._input_scale
        scaled_energy = self.energy.flatten() * self._input_scale
        values, keys, energy = defer_gradients(
            accumulator.pop_gradients,
            self.values.to(dtype),
            scaled_keys.to(dtype),
            scaled_energy.to(dtype),
        )
        return accumulator, values, keys, energy


class _GradientAccumulator:
    """Accumulates per-step terms of the gradients of `values`, `keys` and `energy`."""

    # These three are initialized by the first step of each backward pass.
    _energy: Tensor
    _unscaled_grad_keys: Tensor  # the gradient of the keys, before multiplication by the energy
    _grad_energy: Tensor

    def __init__(self, mask: Tensor, uses_sigmoid: bool) -> None:
        self.padding_mask = ~mask[:, None]
        self.uses_sigmoid = uses_sigmoid
        self._step_weights: list[Tensor] = []
        self._step_grad_contexts: list[Tensor] = []

    def add_step(
        self,
        keys: Tensor,
        energy: Tensor,
        weights: Tensor,
        grad_context: Tensor,
        unscaled_grad_keys: Tensor,
        grad_energy: Tensor,
    ) -> None:
        """Add the terms of one step, which may cover only the first clips."""
        if not self._step_weights:
            sum_dtype = torch.promote_types(energy.dtype, torch.float32)
            self._energy = energy
            self._unscaled_grad_keys = torch.zeros_like(keys)
            self._grad_energy = torch.zeros_like(energy, dtype=sum_dtype)
        self._unscaled_grad_keys[: len(weights)] += unscaled_grad_keys
        self._grad_energy += grad_energy
        self._step_weights.append(weights)
        self._step_grad_contexts.append(grad_context)

    def pop_gradients(self) -> Gradients:
        """Return the gradients of `values`, `keys` and `energy`, and reset the accumulator."""
        weights = _concatenate_steps(self._step_weights)
        grad_contexts = _concatenate_steps(self._step_grad_contexts)
        gradients = (
            weights.mT @ grad_contexts,
            self._unscaled_grad_keys.mul_(self._energy),
            self._grad_energy.to(self._energy),
        )
        self._step_weights.clear()
        self._step_grad_contexts.clear()
        del self._energy, self._unscaled_grad_keys, self._grad_energy
        return gradients


def _concatenate_steps(steps: Sequence[Tensor]) -> Tensor:
    """Join (step_clips, queries, size) tensors into a zero-padded (clips, all_queries, size)."""
    return pad_sequence(list(steps), batch_first=True).transpose(0, 1).flatten(1, 2)


class _AttentionStep(torch.autograd.Function):
    """One attention step. Its backward pass returns only the gradient of the queries."""

    @staticmethod
    def forward(
        ctx: Any,
        accumulator: _GradientAccumulator,
        queries: Tensor,
        values: Tensor,
        keys: Tensor,
        energy: Tensor,
    ) -> Tensor:
        clip_count = len(queries)
        hidden = keys[:clip_count, None] + queries[:, :, None]  # (clips, queries, frames, size)
        hidden = hidden.sigmoid_() if accumulator.uses_sigmoid else hidden.relu_()
        scores = (hidden @ energy[:, None])[..., 0]
        scores.masked_fill_(accumulator.padding_mask[:clip_count], -torch.inf)
        weights = scores.softmax(-1).to(values)
        ctx.accumulator = accumulator
        ctx.save_for_backward(hidden, weights, values, keys, energy)
        return weights @ values[:clip_count]

    @staticmethod
    def backward(ctx: Any, grad_context: Tensor) -> Any:
        hidden, weights, values, keys, energy = ctx.saved_tensors
        aten = torch.ops.aten  # the fused derivative kernels that autograd itself calls
        grad_weights = grad_context @ values[: len(hidden)].mT
        grad_scores = aten._softmax_backward_data(grad_weights, weights, -1, weights.dtype)

        # The gradient of `key + query`, unscaled: the factor `energy` is applied after summation.
        expanded_grad_scores = grad_scores[..., None].expand_as(hidden)
        if ctx.accumulator.uses_sigmoid:
            unscaled_grad = aten.sigmoid_backward(expanded_grad_scores, hidden)
        else:
            unscaled_grad = aten.threshold_backward(expanded_grad_scores, hidden, 0)

        has_single_query = unscaled_grad.size(1) == 1
        unscaled_grad_keys = unscaled_grad[:, 0] if has_single_query else unscaled_grad.sum(1)
        grad_energy = (grad_scores.view(1, -1) @ hidden.flatten(0, 2))[0]
        ctx.accumulator.add_step(
            keys, energy, weights, grad_context, unscaled_grad_keys, grad_energy
        )
        grad_queries = unscaled_grad.sum(2) * energy
        return None, grad_queries, None, None, None
