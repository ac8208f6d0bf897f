"""A training loop that does not wait for the device.

ESPnet's loop reads every statistic and the gradient norm at each step, which idles a GPU. This one
performs the same updates, and reads the statistics once per `log_interval`.
"""

import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from espnet2.schedulers.abs_scheduler import AbsBatchStepScheduler
from espnet2.torch_utils.add_gradient_noise import add_gradient_noise
from espnet2.train.distributed_utils import DistributedOption
from espnet2.train.reporter import SubReporter
from espnet2.train.trainer import TrainerOptions
from torch import Tensor, nn

from espnet_plugins.training.dataset import Batch

_DEFAULT_LOG_INTERVAL_STEPS = 100
_GRADIENT_NOISE = {"duration": 100, "eta": 1.0, "scale_factor": 0.55}  # as in ESPnet's loop


class TrainingStep(Protocol):
    """The forward and backward passes of one batch."""

    def __call__(self, inputs: Mapping[str, Any], loss_scale: Tensor) -> dict[str, Tensor]:
        """Add the gradient of `loss_scale` times the loss to each parameter's `grad`, in place.

        Args:
            inputs: The model's keyword arguments, on the CPU.
            loss_scale: A scalar on the model's device.

        Returns:
            The statistics to log, each of shape (1,). The next call may overwrite them.
        """


class _StepRecord(NamedTuple):
    """What one step reports. The tensors are still on the device."""

    weighted_stats: Tensor  # this process's statistics, times its fraction of the batch
    caption_count: Tensor  # of all processes
    grad_norm: Tensor | None  # None if the step only accumulated gradients
    host_stats: dict[str, float]


def train_epoch_asynchronously(
    step: TrainingStep,
    *,
    model: nn.Module,
    iterator: Iterable[Batch],
    optimizers: Sequence[torch.optim.Optimizer],
    schedulers: Sequence[Any],
    reporter: SubReporter,
    summary_writer: Any,
    options: TrainerOptions,
    distributed_option: DistributedOption,
    **_: Any,
) -> bool:
    """Train a captioner for one epoch. The keywords are those of ESPnet's `train_one_epoch`.

    All processes must have the same number of batches.

    Returns:
        Whether the gradient of every update was not finite.
    """
    (optimizer,) = optimizers
    (scheduler,) = schedulers
    is_distributed = distributed_option.distributed
    device = next(model.parameters()).device
    log = _DeferredLog(reporter, summary_writer, options, is_distributed)
    previous_step_count = reporter.get_total_count()
    model.train()
    start_time = time.perf_counter()
    for step_number, (_clip_ids, inputs) in enumerate(iterator, 1):
        host_stats = {"iter_time": time.perf_counter() - start_time}
        local_count = int(inputs["captions_lengths"].count_nonzero())
        caption_count = torch.full((), float(local_count), device=device)
        if is_distributed:
            torch.distributed.all_reduce(caption_count)
        batch_fraction = local_count / caption_count
        stats = step(inputs, batch_fraction / options.accum_grad)
        weighted_stats = torch.cat(list(stats.values())) * batch_fraction

        grad_norm = None
        if step_number % options.accum_grad == 0:
            if is_distributed:
                _sum_gradients_across_processes(model)
            if options.grad_noise:
                add_gradient_noise(model, previous_step_count + step_number, **_GRADIENT_NOISE)
            grad_norm = _update_weights(optimizer, options)
            if isinstance(scheduler, AbsBatchStepScheduler):
                scheduler.step()
            for index, group in enumerate(optimizer.param_groups):
                host_stats[f"optim0_lr{index}"] = group["lr"]
        log.append(list(stats), _StepRecord(weighted_stats, caption_count, grad_norm, host_stats))
        start_time = time.perf_counter()
    log.flush()
    return not log.has_finite_gradient


def _sum_gradients_across_processes(model: nn.Module) -> None:
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    flat_gradient = torch.cat([gradient.flatten() for gradient in gradients])
    torch.distributed.all_reduce(flat_gradient)
    sums = flat_gradient.split([gradient.numel() for gradient in gradients])
    for gradient, total in zip(gradients, sums, strict=True):
        gradient.copy_(total.view_as(gradient))


def _update_weights(optimizer: torch.optim.Optimizer, options: TrainerOptions) -> Tensor:
    """Clip the gradient, apply it if it is finite, zero it in place, and return its norm."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    grad_norm = nn.utils.clip_grad_norm_(parameters, options.grad_clip, options.grad_clip_type)
    is_finite = grad_norm.isfinite()
    if optimizer.defaults.get("fused"):
        # A fused optimizer skips the update on the device. `torch.amp.GradScaler` sets this too.
        optimizer.found_inf = (~is_finite).float()  # type: ignore[attr-defined]
        optimizer.step()
    elif is_finite:
        optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    return grad_norm


class _DeferredLog:
    """Collects step records, and registers them with ESPnet's reporter once per `log_interval`."""

    def __init__(
        self,
        reporter: SubReporter,
        summary_writer: Any,
        options: TrainerOptions,
        is_distributed: bool,
    ) -> None:
        self.has_finite_gradient = False
        self._reporter = reporter
        self._summary_writer = summary_writer
        self._options = options
        self._is_distributed = is_distributed
        self._stat_names: Sequence[str] = ()
        self._records: list[_StepRecord] = []

    def append(self, stat_names: Sequence[str], record: _StepRecord) -> None:
        """Add a record whose `weighted_stats` have the names `stat_names`."""
        self._stat_names = stat_names
        self._records.append(record)
        if len(self._records) == (self._options.log_interval or _DEFAULT_LOG_INTERVAL_STEPS):
            self.flush()

    def flush(self) -> None:
        """Read the collected records from the device, and log their averages."""
        if not self._records:
            return
        stats = torch.stack([record.weighted_stats for record in self._records])
        if self._is_distributed:
            torch.distributed.all_reduce(stats)
        for record, values in zip(self._records, stats.tolist(), strict=True):
            step_stats = dict(zip(self._stat_names, values, strict=True))
            self._reporter.register(step_stats, float(record.caption_count))
            self._reporter.register(record.host_stats)
            if record.grad_norm is not None:
                self._register_grad_norm(float(record.grad_norm))
            self._reporter.next()
        start = -len(self._records)
        self._records.clear()
        logging.info(self._reporter.log_message(start))  # the root logger, as in ESPnet
        if self._summary_writer is not None:
            self._reporter.tensorboard_add_scalar(self._summary_writer, start)
        if self._options.use_wandb:
            self._reporter.wandb_log(start)

    def _register_grad_norm(self, grad_norm: float) -> None:
        if not math.isfinite(grad_norm):
            logging.warning("The gradient norm was %s, so an update was skipped", grad_norm)
            return
        self.has_finite_gradient = True
        clipped_percent = 100 * (grad_norm > self._options.grad_clip)
        self._reporter.register({"grad_norm": grad_norm, "clip": clipped_percent})
