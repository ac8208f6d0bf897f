"""Learning rate schedulers that are defined in epochs, so that they suit any corpus size."""

import argparse
from abc import abstractmethod
from typing import Any

from espnet2.schedulers.abs_scheduler import AbsScheduler
from torch.optim import Optimizer

from espnet_plugins.config.constraints import FractionBelowOne, NonNegativeFloat, PositiveFloat
from espnet_plugins.errors import CfsrError


class ProgressScheduler(AbsScheduler):
    """A stateless scheduler whose learning rate is a function of the training progress.

    `ResumableTrainer` calls `set_progress` before each step. The optimizer's initial learning
    rates are the peak rates.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.peak_lrs = [group["lr"] for group in optimizer.param_groups]

    @abstractmethod
    def compute_lr(self, peak_lr: float, completed_epochs: float, max_epoch: int) -> float:
        """Return the learning rate after a fractional number of `completed_epochs`."""

    def set_progress(self, completed_epochs: float, max_epoch: int) -> None:
        """Set the learning rate of each parameter group of the optimizer."""
        for group, peak_lr in zip(self.optimizer.param_groups, self.peak_lrs, strict=True):
            group["lr"] = self.compute_lr(peak_lr, completed_epochs, max_epoch)

    def step(self, epoch: int | None = None) -> None:
        """Do nothing. ESPnet steps only its per-batch and per-epoch scheduler types."""

    def state_dict(self) -> dict[str, Any]:
        """Return an empty state."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Do nothing, since there is no state."""


class WarmupExponentialDecay(ProgressScheduler):
    """Linear warm-up, followed by exponential decay until the end of training.

    Args:
        optimizer: The optimizer to control.
        warmup_share: The length of the warm-up, as a fraction of `max_epoch`.
        final_lr: The learning rate at the end of training.

    Raises:
        CfsrError: If `final_lr` is above the optimizer's learning rate.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        warmup_share: FractionBelowOne = 0.2,
        final_lr: PositiveFloat = 5e-7,
    ) -> None:
        super().__init__(optimizer)
        peak_lr = min(self.peak_lrs)
        if final_lr > peak_lr:
            raise CfsrError(
                f"final_lr {final_lr:g} is above the peak learning rate, lr {peak_lr:g}; "
                "lower final_lr"
            )
        self.warmup_fraction = warmup_share
        self.final_lr = final_lr

    def compute_lr(self, peak_lr: float, completed_epochs: float, max_epoch: int) -> float:
        training_progress = completed_epochs / max_epoch
        if training_progress < self.warmup_fraction:
            return peak_lr * training_progress / self.warmup_fraction
        decay_progress = (training_progress - self.warmup_fraction) / (1 - self.warmup_fraction)
        return peak_lr * (self.final_lr / peak_lr) ** decay_progress


class WarmupStepDecay(ProgressScheduler):
    """Linear warm-up, combined with step decay.

    The decay intervals are counted from the start of training, whereas ESPnet's `WarmupStepLR`
    counts them from the end of the warm-up.

    Args:
        optimizer: The optimizer to control.
        warmup_epochs: The length of the warm-up.
        step_epochs: The interval between two decays.
        gamma: The factor by which each decay multiplies the learning rate.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        warmup_epochs: NonNegativeFloat = 5,
        step_epochs: PositiveFloat = 10,
        gamma: PositiveFloat = 0.1,
    ) -> None:
        super().__init__(optimizer)
        self.warmup_epochs = warmup_epochs
        self.step_epochs = step_epochs
        self.gamma = gamma

    def compute_lr(self, peak_lr: float, completed_epochs: float, max_epoch: int) -> float:
        is_warming_up = completed_epochs < self.warmup_epochs
        warmup_factor = completed_epochs / self.warmup_epochs if is_warming_up else 1
        decay_count = completed_epochs // self.step_epochs
        return peak_lr * warmup_factor * self.gamma**decay_count


PROGRESS_SCHEDULERS: dict[str, type[ProgressScheduler]] = {
    "warmup_exponential": WarmupExponentialDecay,
    "warmup_step": WarmupStepDecay,
}


class WorkerArguments(argparse.Namespace):
    """Task arguments that leave the construction of a `ProgressScheduler` to the trainer.

    `AbsTask.main_worker` looks up `args.scheduler` in a fixed table, and offers no hook for other
    classes. That attribute is therefore None for the names in `PROGRESS_SCHEDULERS`. `vars(args)`,
    which ESPnet saves as `config.yaml`, still has the configured name.
    """

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        vars(self).update(vars(args))

    @property
    def scheduler(self) -> str | None:
        """The name of the scheduler that ESPnet builds, if any."""
        name = vars(self)["scheduler"]
        return None if name in PROGRESS_SCHEDULERS else name


def build_progress_scheduler(
    args: argparse.Namespace, optimizer: Optimizer
) -> ProgressScheduler | None:
    """Build the scheduler that `args` names, or return None if it is not a `ProgressScheduler`."""
    scheduler_class = PROGRESS_SCHEDULERS.get(vars(args)["scheduler"])
    return None if scheduler_class is None else scheduler_class(optimizer, **args.scheduler_conf)
