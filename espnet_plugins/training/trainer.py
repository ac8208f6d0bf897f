"""ESPnet's trainer, extended with crash recovery, progress tracking and divergence checks."""

import argparse
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from espnet2.torch_utils.device_funcs import to_device
from espnet2.train.distributed_utils import DistributedOption
from espnet2.train.reporter import SubReporter
from espnet2.train.trainer import Trainer, TrainerOptions
from espnet2.utils.build_dataclass import build_dataclass

from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.precision import disable_tf32
from espnet_plugins.training import checkpoints
from espnet_plugins.training.async_loop import TrainingStep, train_epoch_asynchronously
from espnet_plugins.training.dataset import Batch
from espnet_plugins.training.eta import EtaEstimator
from espnet_plugins.training.initialization import freeze_norm_statistics
from espnet_plugins.training.schedulers import ProgressScheduler, build_progress_scheduler
from espnet_plugins.utils.filesystem import require_disk_space, write_json
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.progress import track_progress

HISTORY_FILE = "history.json"
# An epoch writes the weights twice, and Adam's two moment estimates.
_WEIGHT_COPIES_PER_EPOCH = 4
# torch.save reports a failed write as a RuntimeError that contains one of these strings.
_WRITE_ERROR_MARKERS = ("inline_container", "cannot be opened")
logger = logging.getLogger(__name__)


@dataclass
class ResumableTrainerOptions(TrainerOptions):
    """ESPnet's trainer options, with all task arguments and the state that spans epochs."""

    args: argparse.Namespace
    eta_estimator: EtaEstimator
    step: TrainingStep | None  # None selects ESPnet's training loop


def derive_seed(seed: int) -> int:
    """Hash the configured `seed` to a 31-bit integer.

    ESPnet seeds each epoch with `seed + epoch`, so consecutive seeds would share epoch seeds.
    """
    return int(hash_json(seed), 16) % 2**31


class ResumableTrainer(Trainer):
    """A trainer that can resume after being killed at any point, and stops if training diverges.

    It passes `training_progress`, the completed fraction of `max_epoch`, to the model's `forward`.
    """

    @classmethod
    def build_options(cls, args: argparse.Namespace) -> ResumableTrainerOptions:
        """Build the trainer's options from the task's arguments."""
        all_options = argparse.Namespace(
            **vars(args), args=args, eta_estimator=EtaEstimator(args.max_epoch), step=None
        )
        options = build_dataclass(ResumableTrainerOptions, all_options)
        return replace(options, seed=derive_seed(args.seed))

    @classmethod
    def build_step(
        cls, model: torch.nn.Module, options: ResumableTrainerOptions
    ) -> TrainingStep | None:
        """Return the step for `train_epoch_asynchronously`, or None to use ESPnet's loop."""
        return None

    @classmethod
    def run(
        cls,
        model: torch.nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        schedulers: Sequence[Any],
        trainer_options: ResumableTrainerOptions,
        distributed_option: DistributedOption,
        **kwargs: Any,
    ) -> None:
        """Train from the last complete checkpoint, if there is one, and write `history.json`.

        Raises:
            CfsrError: If a checkpoint cannot be written, or training diverges.
        """
        output_directory = Path(trainer_options.output_dir)
        is_main_process = not distributed_option.dist_rank
        # This fixes MKL's thread count, so that rounding does not depend on the preceding stages.
        torch.set_num_threads(torch.get_num_threads())
        # Resuming overwrites the optimizer's learning rates, so the peak rates are read first.
        schedulers = [
            build_progress_scheduler(trainer_options.args, optimizer) or scheduler
            for optimizer, scheduler in zip(optimizers, schedulers, strict=True)
        ]
        if is_main_process:
            _prepare_output_directory(model, trainer_options)
        if distributed_option.distributed:
            torch.distributed.barrier()
        try:
            with disable_tf32():  # backward passes run outside the model's `use_precision` block
                super().run(
                    model=model,
                    optimizers=optimizers,
                    schedulers=schedulers,
                    trainer_options=replace(
                        trainer_options, step=cls.build_step(model, trainer_options)
                    ),
                    distributed_option=distributed_option,
                    **kwargs,
                )
        except RuntimeError as error:
            if not any(marker in str(error) for marker in _WRITE_ERROR_MARKERS):
                raise
            raise CfsrError(
                f"{output_directory}: a checkpoint could not be written. Is the disk full? "
                "Run the same command again to resume from the last complete checkpoint."
            ) from error
        if is_main_process:
            _finalize_output_directory(trainer_options)

    @classmethod
    def train_one_epoch(
        cls,
        model: torch.nn.Module,
        iterator: Any,
        schedulers: Sequence[Any],
        reporter: SubReporter,
        options: ResumableTrainerOptions,
        distributed_option: DistributedOption,
        **kwargs: Any,
    ) -> bool:
        """Train for one epoch. Return False, which tells ESPnet to continue.

        Raises:
            CfsrError: If the loss of a step, or the gradient of every step, is not finite.
        """
        epoch = reporter.get_epoch()
        is_main_process = not distributed_option.dist_rank
        if is_main_process:
            checkpoints.back_up_checkpoint(Path(options.output_dir))

        # ESPnet's loop has no callbacks, so this generator runs code before and after each step.
        def generate_batches() -> Iterator[Batch]:
            freeze_norm_statistics(model)  # the loop has called `model.train()` by this point
            batches = iterator
            if is_main_process:
                batches = track_progress(iterator, f"Epoch {epoch}/{options.max_epoch}")
            for step, (clip_ids, inputs) in enumerate(batches):
                _log_first_estimate(options.eta_estimator, epoch - 1 + step / len(iterator))
                completed_epochs = epoch - 1 + (step + 0.5) / len(iterator)  # the step's midpoint
                for scheduler in schedulers:
                    if isinstance(scheduler, ProgressScheduler):
                        scheduler.set_progress(completed_epochs, options.max_epoch)
                yield clip_ids, inputs | {"training_progress": completed_epochs / options.max_epoch}
                require_finite_losses(reporter.stats["loss"][-1:])

        def require_finite_losses(losses: Sequence[Any]) -> None:
            if not all(math.isfinite(loss.value) for loss in losses):
                raise _build_divergence_error("the loss is not finite", epoch, options)

        train_epoch = super().train_one_epoch
        if options.step is not None:
            train_epoch = partial(train_epoch_asynchronously, options.step)
        are_all_steps_invalid = train_epoch(
            model=model,
            iterator=generate_batches(),
            schedulers=schedulers,
            reporter=reporter,
            options=options,
            distributed_option=distributed_option,
            **kwargs,
        )
        require_finite_losses(reporter.stats["loss"])
        if are_all_steps_invalid:
            raise _build_divergence_error("the gradients are not finite", epoch, options)
        return False

    @classmethod
    @torch.no_grad()
    def validate_one_epoch(
        cls,
        model: Any,
        iterator: Any,
        reporter: SubReporter,
        options: ResumableTrainerOptions,
        **_: Any,
    ) -> None:
        """Report the mean validation loss. Subclasses report their task's metrics instead."""
        model.eval()
        device = "cuda" if options.ngpu > 0 else "cpu"
        weighted_losses = []
        weights = []
        for _clip_ids, inputs in track_progress(iterator, "Validating"):
            loss, _stats, weight = model(**to_device(inputs, device))
            weighted_losses.append(float(loss) * float(weight))
            weights.append(float(weight))
        cls.report_validation(reporter, options, {"loss": sum(weighted_losses) / sum(weights)})

    @classmethod
    def report_validation(
        cls, reporter: SubReporter, options: ResumableTrainerOptions, stats: Mapping[str, float]
    ) -> None:
        """Register an epoch's validation `stats` for model selection, and log them.

        Raises:
            CfsrError: If a value is not finite.
        """
        if not all(math.isfinite(value) for value in stats.values()):
            raise CfsrError(
                f"{options.output_dir}: the validation loss is not finite: {dict(stats)}; "
                "try a lower learning rate (optim_conf.lr)"
            )
        epoch = reporter.get_epoch()
        # ESPnet would select the first of several epochs that score 0. A tiny positive score makes
        # it select the one with the lowest loss or, if no loss is reported, the last one.
        tie_break_score = checkpoints.MAX_TIE_BREAK_SCORE / (1 + stats.get("loss", 1 / epoch))
        reporter.register(
            {
                name: max(value, tie_break_score) if name in checkpoints.SCORE_NAMES else value
                for name, value in stats.items()
            }
        )
        reporter.next()

        summary = ", ".join(f"{name} {value:.3f}" for name, value in stats.items())
        if epoch < options.max_epoch:
            qualifier = "about" if options.patience is None else "at most"
            remaining_time = options.eta_estimator.format_remaining_time(epoch)
            summary += f"; {qualifier} {remaining_time} remaining"
        logger.info("Epoch %d/%d, validation: %s", epoch, options.max_epoch, summary)


def _prepare_output_directory(model: torch.nn.Module, options: ResumableTrainerOptions) -> None:
    """Repair the files of a killed run, and check that there is space for a checkpoint."""
    directory = Path(options.output_dir)
    if options.resume:
        checkpoints.repair_checkpoint(directory, options.best_model_criterion)
    weight_bytes = sum(tensor.nbytes for tensor in model.state_dict().values())
    require_disk_space(directory, _WEIGHT_COPIES_PER_EPOCH * weight_bytes, "a checkpoint")


def _finalize_output_directory(options: ResumableTrainerOptions) -> None:
    """Write the averaged weights and the history, and delete the backup checkpoint."""
    directory = Path(options.output_dir)
    nbest_count = max(options.keep_nbest_models)
    if nbest_count > 1:
        criteria = options.best_model_criterion
        checkpoints.average_available_checkpoints(directory, criteria, nbest_count)
    write_json(directory / HISTORY_FILE, checkpoints.read_history(directory))
    checkpoints.remove_backup_checkpoint(directory)


def _log_first_estimate(eta_estimator: EtaEstimator, completed_epochs: float) -> None:
    """Log the remaining time when the first estimate becomes available."""
    if remaining_time := eta_estimator.poll_first_estimate(completed_epochs):
        logger.info("Estimated training time remaining: %s, excluding validation", remaining_time)


def _build_divergence_error(cause: str, epoch: int, options: ResumableTrainerOptions) -> CfsrError:
    """Build the error that stops a diverged run."""
    return CfsrError(
        f"{options.output_dir}: {cause} in epoch {epoch}, so training has stopped; "
        "try a lower learning rate (optim_conf.lr)"
    )
