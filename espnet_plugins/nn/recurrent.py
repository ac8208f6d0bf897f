"""Layers for a network that runs one time step at a time.

Autograd computes a weight gradient for each step and then sums them. The layers here record each
step's input and output gradient instead, and compute the weight gradient in one matrix product.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.nn.padding import align_row_count
from espnet_plugins.nn.precision import get_compute_dtype

type Layer = Callable[[Tensor], Tensor]
type Gradients = Sequence[Tensor | None]


def compute_tanh(values: Tensor) -> Tensor:
    """Return tanh(values). On a CPU it uses sigmoid, which torch computes four times as fast."""
    if values.is_cpu:
        return 2 * (2 * values).sigmoid() - 1
    return values.tanh()


def compute_lstm_step(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Advance an LSTM by one step.

    Args:
        gates: The gates' pre-activations in the order of `nn.LSTM`, (batch, 4 * hidden_size).
        cell: The previous cell state, (batch, hidden_size).

    Returns:
        The new hidden state and cell state, each (batch, hidden_size).
    """
    input_gate, forget_gate, cell_gate, output_gate = gates.to(cell.dtype).chunk(4, 1)
    cell = torch.addcmul(
        forget_gate.sigmoid() * cell, input_gate.sigmoid(), compute_tanh(cell_gate)
    )
    hidden = output_gate.sigmoid() * compute_tanh(cell)
    return hidden, cell


def defer_gradients(
    compute_gradients: Callable[[], Gradients], *tensors: Tensor
) -> Sequence[Tensor]:
    """Return aliases of `tensors` whose gradients come from a callback.

    Args:
        compute_gradients: Returns one gradient for each tensor. It is called once in each backward
            pass, after the backward passes of all operations that use the aliases.
        tensors: The tensors that several steps share.
    """
    if not torch.is_grad_enabled():
        return tensors
    return _DeferredGradients.apply(compute_gradients, *tensors)


def build_step_linear(weight: Tensor, bias: Tensor | None = None) -> Layer:
    """Build a linear layer for all time steps of one batch. Build a new one for each batch.

    Args:
        weight: (output_size, input_size).
        bias: (output_size,), or None.

    Returns:
        A function from (rows, input_size) to (rows, output_size).
    """
    dtype = get_compute_dtype(weight)
    weight = weight.to(dtype)
    bias = None if bias is None else bias.to(dtype)
    if not torch.is_grad_enabled():
        return partial(F.linear, weight=weight, bias=bias)

    step_inputs: list[Tensor] = []
    step_grad_outputs: list[Tensor] = []

    def record_step(inputs: Tensor, grad_outputs: Tensor) -> None:
        step_inputs.append(inputs)
        step_grad_outputs.append(grad_outputs)

    def compute_gradients() -> Gradients:
        inputs = align_row_count(torch.cat(step_inputs))
        grad_outputs = align_row_count(torch.cat(step_grad_outputs))
        step_inputs.clear()
        step_grad_outputs.clear()
        grad_weight = grad_outputs.T @ inputs
        return [grad_weight] if bias is None else [grad_weight, grad_outputs.sum(0)]

    parameters = [weight] if bias is None else [weight, bias]
    shared_parameters = defer_gradients(compute_gradients, *parameters)
    return lambda inputs: _LinearStep.apply(record_step, inputs.to(dtype), *shared_parameters)


class _DeferredGradients(torch.autograd.Function):
    """The identity function, with gradients that a callback supplies."""

    @staticmethod
    def forward(ctx: Any, compute_gradients: Callable[[], Gradients], *tensors: Tensor) -> Any:
        ctx.compute_gradients = compute_gradients
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        return None, *ctx.compute_gradients()


class _LinearStep(torch.autograd.Function):
    """`F.linear`, with a backward pass that only records the terms of the parameter gradients."""

    @staticmethod
    def forward(
        ctx: Any, record_step: Callable[[Tensor, Tensor], None], inputs: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.record_step = record_step
        ctx.parameter_count = len(parameters)
        ctx.save_for_backward(inputs, parameters[0])
        return F.linear(inputs, *parameters)

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> Any:
        inputs, weight = ctx.saved_tensors
        ctx.record_step(inputs.detach(), grad_outputs)
        grad_inputs = grad_outputs @ weight if ctx.needs_input_grad[1] else None
        grad_parameters = [None] * ctx.parameter_count
        return None, grad_inputs, *grad_parameters
