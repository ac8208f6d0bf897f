"""The base class of the ESPnet tasks that train on `ClipDataset`."""

import argparse
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

import joblib
import torch
from espnet2.iterators.sequence_iter_factory import SequenceIterFactory
from espnet2.tasks.abs_task import AbsTask
from espnet2.train.distributed_utils import DistributedOption

from espnet_plugins.config.registry import call_factory
from espnet_plugins.config.schema import TrainerSettings
from espnet_plugins.config.serialization import to_dict
from espnet_plugins.errors import CfsrError
from espnet_plugins.training.config import SCHEDULER_CLASSES
from espnet_plugins.training.dataset import ClipDataset
from espnet_plugins.training.schedulers import WorkerArguments
from espnet_plugins.training.trainer import derive_seed

# Arguments that a config cannot set. They replace or extend ESPnet's defaults.
_DEFAULT_ARGUMENTS = {
    "resume": True,
    "num_att_plot": 0,
    "distributed": False,
    "earlier_phases": [],
    "min_iters_per_epoch": 1,
}
_LOGGING_PACKAGES = ("matplotlib", "tensorboard", "wandb")
_FUSED_OPTIMIZERS = ("adam", "adamw")
_MAX_GPU_LOADER_WORKERS = 6


class ClipTask(AbsTask):
    """An ESPnet task that is configured by validated settings, and not by a command line.

    "Derived arguments" are the arguments that the earlier stages and the hardware determine, such
    as `output_dir`, `ngpu` and `train_data_path_and_name_and_type`.
    """

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        """Add no arguments, since the settings are parsed before ESPnet receives them."""

    @classmethod
    def build_arguments(
        cls, settings: TrainerSettings, **derived_arguments: Any
    ) -> argparse.Namespace:
        """Combine ESPnet's defaults, `settings` and `derived_arguments`, in rising precedence."""
        espnet_defaults = vars(cls.get_parser().parse_args([]))
        arguments = espnet_defaults | _DEFAULT_ARGUMENTS | to_dict(settings)
        # ESPnet's default is torch's current setting. If the caller disabled cuDNN, it stays off.
        arguments["cudnn_enabled"] = settings.cudnn_enabled and espnet_defaults["cudnn_enabled"]
        return argparse.Namespace(**(arguments | derived_arguments))

    @classmethod
    def train(cls, settings: TrainerSettings, **derived_arguments: Any) -> None:
        """Train in this process only, ignoring the environment variables of any job scheduler."""
        cls.main_worker(cls.build_arguments(settings, **derived_arguments))

    @classmethod
    def main_worker(cls, args: argparse.Namespace) -> None:
        """Run ESPnet's training procedure, with support for this package's schedulers."""
        super().main_worker(WorkerArguments(args))

    @classmethod
    def validate_trainer_settings(cls, settings: TrainerSettings) -> None:
        """Build the optimizer and scheduler for a placeholder model, to report errors early.

        Raises:
            CfsrError: If either rejects its arguments, or a required package is not installed.
        """
        args = argparse.Namespace(**to_dict(settings), sharded_ddp=False)
        (optimizer,) = cls.build_optimizers(args, torch.nn.Linear(1, 1))
        if settings.scheduler is not None:
            build_scheduler = partial(SCHEDULER_CLASSES[settings.scheduler.name], optimizer)
            call_factory(build_scheduler, "scheduler_conf", **settings.scheduler.conf)
        for package in _LOGGING_PACKAGES:
            if getattr(settings, f"use_{package}") and not find_spec(package):
                raise CfsrError(
                    f"use_{package} requires the package {package}: pip install {package}"
                )

    @classmethod
    def build_optimizers(cls, args: argparse.Namespace, model: torch.nn.Module) -> list[Any]:
        """Build the optimizer. Adam and AdamW use their fused implementation by default.

        Raises:
            CfsrError: If the optimizer rejects `optim_conf`.
        """
        defaults = {"fused": True} if args.optim in _FUSED_OPTIMIZERS else {}
        optimizer_args = argparse.Namespace(**vars(args))
        optimizer_args.optim_conf = defaults | args.optim_conf
        return call_factory(partial(super().build_optimizers, optimizer_args, model), "optim_conf")

    @classmethod
    def build_preprocess_fn(cls, args: argparse.Namespace, train: bool) -> None:
        """Return no preprocessor, since the collate function tokenizes the captions."""

    @classmethod
    @abstractmethod
    def build_batches(
        cls,
        args: argparse.Namespace,
        caption_counts: Mapping[str, int],
        train: bool,
        rank: int,
        world_size: int,
    ) -> Any:
        """Return this process's batches of `SampleKey`s, as a sequence or an `AbsSampler`.

        Args:
            args: The task's arguments.
            caption_counts: The number of captions of each clip.
            train: True for training, and False for validation.
            rank: The index of this process.
            world_size: The number of processes.
        """

    @classmethod
    def build_iter_factory(
        cls, args: argparse.Namespace, distributed_option: DistributedOption, mode: str
    ) -> SequenceIterFactory:
        """Build the factory of data loaders for `mode`, which is "train" or "valid".

        Raises:
            CfsrError: If a clip is missing an input, or `accum_grad` is longer than an epoch.
        """
        is_training = mode == "train"
        dataset = ClipDataset(getattr(args, f"{mode}_data_path_and_name_and_type"))
        cls.check_task_requirements(dataset, args.allow_variable_data_keys, is_training)
        rank = distributed_option.dist_rank or 0
        world_size = distributed_option.dist_world_size or 1
        batches = cls.build_batches(args, dataset.count_captions(), is_training, rank, world_size)

        batch_count = len(batches)
        step_count = args.num_iters_per_epoch or max(batch_count, args.min_iters_per_epoch)
        if is_training and args.accum_grad > step_count:
            raise CfsrError(
                f"accum_grad {args.accum_grad} exceeds the {step_count} batches of an epoch, so "
                f"the weights would never be updated; set accum_grad to {step_count} or less"
            )
        return SequenceIterFactory(
            dataset,
            batches,
            num_iters_per_epoch=step_count if is_training and step_count != batch_count else None,
            seed=derive_seed(args.seed),
            num_workers=_select_worker_count(args),
            collate_fn=cls.build_collate_fn(args, is_training),
            pin_memory=args.ngpu > 0,
        )


def _select_worker_count(args: argparse.Namespace) -> int:
    """Return `num_workers` or, by default, enough loader processes to keep a GPU busy."""
    if args.num_workers is not None:
        return args.num_workers
    if args.ngpu == 0 or "feats" not in (
        name for _, name, _ in args.train_data_path_and_name_and_type
    ):
        return 0
    return min(joblib.cpu_count() // 2, _MAX_GPU_LOADER_WORKERS)
