"""The recurrent decoders without their hand-written backward passes, to measure what those gain."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.models.decoders import gated_lstm, gru
from espnet_plugins.nn.attention import AdditiveAttention
from espnet_plugins.nn.recurrent import Layer, compute_tanh


class _PlainAttention(AdditiveAttention):
    """Attention with one query for each of the first clips, as in training."""

    def __call__(self, queries: Tensor) -> Tensor:
        clip_count = len(queries)
        hidden = self.keys[:clip_count] + queries[:, None]
        hidden = compute_tanh(hidden) if self.activation == "tanh" else hidden.relu()
        scores = F.linear(hidden, self.energy).mT
        weights = scores.masked_fill(~self.mask[:clip_count, None], -torch.inf).softmax(-1)
        return (weights @ self.values[:clip_count])[:, 0]


def _build_plain_linear(weight: Tensor, bias: Tensor | None = None) -> Layer:
    return partial(F.linear, weight=weight, bias=bias)


def run_with_plain_autograd(function: Callable[[], object]) -> None:
    """Call `function` while both recurrent decoders leave their gradients to autograd."""
    with ExitStack() as stack:
        for module in (gru, gated_lstm):
            stack.enter_context(patch.object(module, "AdditiveAttention", _PlainAttention))
            stack.enter_context(patch.object(module, "build_step_linear", _build_plain_linear))
        function()
