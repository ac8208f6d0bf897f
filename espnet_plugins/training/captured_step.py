"""The captioner's forward and backward passes as CUDA graphs, one for each batch shape.

Launching a step's thousands of small kernels from Python takes several times as long as running
them. The optimizer stays outside the graphs, so any optimizer and scheduler work.
"""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call

from espnet_plugins.models.captioner import Captioner
from espnet_plugins.nn.static_shapes import use_static_shapes
from espnet_plugins.training.batch_shapes import BatchShape, pad_to_shape, select_batch_shape

_MAX_GRAPH_COUNT = 32  # batches of further shapes run eagerly
_MAX_RELATIVE_ERROR = 0.05  # between a replayed and an eager step; bfloat16 sums vary in order
logger = logging.getLogger(__name__)


class _Graph(NamedTuple):
    """A captured step, with the tensors that it reads and writes."""

    cuda_graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    stats: dict[str, Tensor]


class CapturedStep:
    """A `TrainingStep` that replays CUDA graphs. If a capture fails, it runs eagerly from then on.

    Args:
        model: A captioner in training mode whose components all support static shapes.
        max_token_count: The length of the longest training caption.
    """

    def __init__(self, model: Captioner, max_token_count: int) -> None:
        self._model = model
        self._max_token_count = max_token_count
        self._parameters = {
            name: parameter
            for name, parameter in model.named_parameters()
            if parameter.requires_grad
        }
        self._device = next(model.parameters()).device
        self._graphs: dict[BatchShape, _Graph] = {}
        self._has_failed = False

    @property
    def graph_count(self) -> int:
        """The number of batch shapes that have a graph."""
        return len(self._graphs)

    def __call__(self, inputs: Mapping[str, Any], loss_scale: Tensor) -> dict[str, Tensor]:
        """See `TrainingStep`."""
        concatenates_clips = getattr(self._model.encoder, "concatenates_clips", False)
        shape = select_batch_shape(inputs, self._max_token_count, concatenates_clips)
        device_inputs = {
            name: value.to(self._device, non_blocking=True)
            if isinstance(value, Tensor)
            else torch.full((), value, device=self._device)
            for name, value in inputs.items()
        }
        device_inputs["loss_scale"] = loss_scale
        can_capture = not self._has_failed and len(self._graphs) < _MAX_GRAPH_COUNT
        if can_capture and shape not in self._graphs:
            self._try_to_capture(pad_to_shape(device_inputs, shape), shape)
        if shape not in self._graphs:
            return self._accumulate_gradients(device_inputs)
        graph = self._graphs[shape]
        for name, tensor in pad_to_shape(device_inputs, shape).items():
            graph.inputs[name].copy_(tensor)
        graph.cuda_graph.replay()
        return graph.stats

    def _accumulate_gradients(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Run both passes, add to each `grad` in place, and return the statistics."""
        # DistributedDataParallel binds the parameters' autograd nodes to the default stream, which
        # a capture must not use. Aliases of the parameters have nodes of their own.
        aliases = {
            name: parameter.detach().requires_grad_()
            for name, parameter in self._parameters.items()
        }
        model_inputs = {name: tensor for name, tensor in inputs.items() if name != "loss_scale"}
        loss, stats, _ = functional_call(self._model, aliases, kwargs=model_inputs)
        scaled_loss = loss.sum() * inputs["loss_scale"]
        gradients = torch.autograd.grad(scaled_loss, list(aliases.values()), allow_unused=True)
        for parameter, gradient in zip(self._parameters.values(), gradients, strict=True):
            if gradient is None:
                continue
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            parameter.grad.add_(gradient)
        return stats

    def _try_to_capture(self, inputs: Mapping[str, Tensor], shape: BatchShape) -> None:
        """Add the graph of `shape`. On failure, discard all graphs, which frees their memory."""
        try:
            with use_static_shapes(shape.max_total_frames):
                self._graphs[shape] = self._capture(
                    {name: tensor.clone() for name, tensor in inputs.items()}
                )
        except (RuntimeError, AssertionError) as error:
            self._has_failed = True
            self._graphs.clear()
            cause = str(error).strip().partition("\n")[0]
            logger.warning("Training without CUDA graphs, since the capture failed (%s)", cause)

    def _capture(self, inputs: dict[str, Tensor]) -> _Graph:
        """Warm up, capture a graph, and check it. This leaves the training state unchanged.

        Raises:
            RuntimeError: If the step cannot be captured, or its replay gives other gradients.
        """
        main_stream = torch.cuda.current_stream()
        capture_stream = self._capture_stream
        capture_stream.wait_stream(main_stream)
        try:
            with torch.cuda.stream(capture_stream):
                with self._run_trial():  # this compiles kernels and lets cuDNN plan
                    self._accumulate_gradients(inputs)
                # A read is safer to find now: torch may leak memory after an invalid capture.
                with self._run_trial(), _forbid_synchronization():
                    self._accumulate_gradients(inputs)
                    expected_gradient = self._flatten_gradients()
        finally:
            main_stream.wait_stream(capture_stream)

        cuda_graph = torch.cuda.CUDAGraph()
        # Graphs can share memory, since each one's outputs are copied before the next replay.
        pool = next((graph.cuda_graph.pool() for graph in self._graphs.values()), None)
        # The threads of NCCL and of the data loader call CUDA during the capture.
        capture = torch.cuda.graph(cuda_graph, pool, capture_stream, "thread_local")
        with _isolate_generator(self._device), torch.cuda.stream(main_stream), capture:
            stats = self._accumulate_gradients(inputs)

        with self._run_trial():
            cuda_graph.replay()
            gradient = self._flatten_gradients()
        relative_error = float((gradient - expected_gradient).norm() / expected_gradient.norm())
        if relative_error > _MAX_RELATIVE_ERROR:
            raise RuntimeError(f"its gradient differs from the eager one by {relative_error:.1%}")
        return _Graph(cuda_graph, inputs, stats)

    @contextmanager
    def _run_trial(self) -> Iterator[None]:
        """Zero the gradients, and afterwards restore them, the buffers and the random state."""
        saved_gradients = {gradient: gradient.clone() for gradient in self._get_gradients()}
        saved_buffers = {buffer: buffer.clone() for buffer in self._model.buffers()}
        self._model.zero_grad(set_to_none=False)
        try:
            with torch.random.fork_rng([self._device]):
                yield
        finally:
            self._model.zero_grad(set_to_none=False)  # the trial may have allocated gradients
            for tensor, saved_tensor in (saved_gradients | saved_buffers).items():
                tensor.copy_(saved_tensor)

    @cached_property
    def _capture_stream(self) -> torch.cuda.Stream:
        """The stream of all captures, since a memory pool reuses a block only within a stream."""
        return torch.cuda.Stream()

    def _flatten_gradients(self) -> Tensor:
        return torch.cat([gradient.flatten() for gradient in self._get_gradients()])

    def _get_gradients(self) -> Sequence[Tensor]:
        gradients = (parameter.grad for parameter in self._parameters.values())
        return [gradient for gradient in gradients if gradient is not None]


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Make an operation in the block raise a `RuntimeError` if it waits for the device."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


@contextmanager
def _isolate_generator(device: torch.device) -> Iterator[None]:
    """Replace the random generator's state if the block fails, since it stays in capture mode."""
    generator = torch.cuda.default_generators[device.index]
    saved_state = generator.clone_state()
    try:
        yield
    except BaseException:
        generator.graphsafe_set_state(saved_state)
        raise
