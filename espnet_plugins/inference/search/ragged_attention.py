"""Additive attention for a search on a CPU, where each clip has its own number of hypotheses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from espnet_plugins.nn.attention import AdditiveAttention
from espnet_plugins.nn.precision import get_compute_dtype

# Keeps the exponential of a float32 finite and non-zero, so that no product is NaN.
_MAX_EXPONENT = 80


class RaggedAttention:
    """Computes `attention` one clip at a time, over non-padding frames and without gradients.

    With `tanh(key + query) = 1 - 2 / (1 + exp(2 * key) * exp(2 * query))`, only the keys and the
    queries need an exponential, and not each of their pairs. The softmax cancels the constant.
    """

    def __init__(self, attention: AdditiveAttention) -> None:
        self._uses_tanh = attention.activation == "tanh"
        self._energy = attention.energy.flatten() * (-2 if self._uses_tanh else 1)
        self._one = self._energy.new_ones(())
        keys = self._transform(attention.keys)
        values = attention.values.to(get_compute_dtype(attention.values))
        self._keys_and_values = [
            (keys[clip, :length], values[clip, :length])
            for clip, length in enumerate(attention.mask.sum(1).tolist())
        ]

    def __call__(self, queries: Tensor, clips: slice, query_counts: Sequence[int]) -> Tensor:
        """Return the context vectors, (rows, value_size), of `queries`, (rows, attention_size).

        Args:
            queries: The queries, grouped by clip.
            clips: The range of clips that they belong to.
            query_counts: The number of queries of each of those clips.
        """
        groups = self._transform(queries)[:, None].split_with_sizes(query_counts)
        contexts = [
            (self._combine(keys, group) @ self._energy).softmax(1).to(values) @ values
            for (keys, values), group in zip(self._keys_and_values[clips], groups, strict=True)
            if len(group)
        ]
        return torch.cat(contexts)

    def _transform(self, inputs: Tensor) -> Tensor:
        """Convert keys or queries to the operands of `_combine`."""
        inputs = inputs.to(self._energy)
        if self._uses_tanh:
            return (2 * inputs).clamp_(-_MAX_EXPONENT, _MAX_EXPONENT).exp_()
        return inputs

    def _combine(self, keys: Tensor, queries: Tensor) -> Tensor:
        """Map (frames, size) and (rows, 1, size) to the activations, (rows, frames, size)."""
        if self._uses_tanh:
            return self._one.addcmul(keys, queries).reciprocal_()
        return (keys + queries).relu_()
