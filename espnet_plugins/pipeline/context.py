"""The state that all stages of a run share: settings, paths and the corpus."""

import os
import shlex
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import torch

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.corpora.splits import TRAIN, VALID
from espnet_plugins.downloads.resources import Resource, locate_weights
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.registry import get_pretrained_name
from espnet_plugins.nn.devices import select_gpu_count
from espnet_plugins.pipeline.config_resolution import resolve_config
from espnet_plugins.pipeline.corpus import Corpus, find_proxy_data_error
from espnet_plugins.pipeline.experiments.saved_run import SavedRun
from espnet_plugins.pipeline.options import CAPTIONER_STAGE, RunOptions
from espnet_plugins.utils.subprocess_call import call_in_subprocess


class RunContext:
    """The inputs of one `run.sh` command.

    Attributes:
        options: The command-line options, with those that `--tag` restored.
        experiment_directory: `exp/<tag>`.
        launcher: The command prefix from cmd.sh that starts worker processes, or an empty list.
        gpu_count: The number of GPUs to use on this machine.
        device: "cuda" or "cpu".
        config: The resolved configs.
        settings: The captioner's settings, `config.captioner`.
        corpus: The corpus.
    """

    def __init__(self, options: RunOptions, saved_run: SavedRun) -> None:
        self.options = options
        self.experiment_directory = options.experiment_directory
        self.launcher = _get_launcher()
        self.gpu_count = self.call_on_device(select_gpu_count, options.ngpu)
        self.device = "cuda" if self.gpu_count else "cpu"
        self.config = resolve_config(options, saved_run)
        self.settings = self.config.captioner
        self.corpus = Corpus(options)

    @property
    def uses_workers(self) -> bool:
        """Whether stage 7 trains in other processes: through the launcher, or on several GPUs."""
        return requires_workers(self.options)

    @property
    def reserves_gpus(self) -> bool:
        """Whether workers may need this machine's GPUs, so that this process must not use them yet.

        A CUDA context lasts until its process exits. It takes memory from a worker, and locks the
        worker out of a GPU that is in exclusive mode.
        """
        will_train = CAPTIONER_STAGE in self.options.stage_numbers
        has_gpus = self.options.ngpu != 0 and torch.cuda.device_count() > 0  # creates no context
        return self.uses_workers and will_train and has_gpus

    def call_on_device[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Call a function that may use CUDA before training: in a child, if `reserves_gpus`."""
        if self.reserves_gpus:
            return call_in_subprocess(function, *arguments)
        return function(*arguments)

    @cached_property
    def encoder_weights(self) -> Resource | None:
        """The pretrained weights that initialize the encoder, if any."""
        name = get_pretrained_name(self.settings.encoder)
        if name is None:
            return None
        path = self.settings.encoder.conf["pretrained_path"]
        return Resource(Path(path)) if path else locate_weights(name)

    @property
    def encoder_config(self) -> ComponentConfig:
        """`settings.encoder`, with `pretrained_path` set to the path of `encoder_weights`."""
        encoder = self.settings.encoder
        if self.encoder_weights is None:
            return encoder
        conf = {**encoder.conf, "pretrained_path": str(self.encoder_weights.path)}
        return ComponentConfig(encoder.name, conf)

    @cached_property
    def baseline_reason(self) -> str | None:
        """Why the captioner trains without the proxy constraint, or None if it trains with it.

        Raises:
            CfsrError: If `--proxy_weight` is positive but the corpus has too few captions.
        """
        if self.config.proxy is None:
            return "the proxy weight is 0"
        reason = find_proxy_data_error(
            self.corpus.get_captions(TRAIN), self.corpus.get_captions(VALID)
        )
        if reason and self.options.proxy_weight:
            raise CfsrError(f"--proxy_weight {self.options.proxy_weight:g}: {reason}")
        return reason

    @property
    def uses_proxy_space(self) -> bool:
        """Whether the captioner trains with the proxy constraint."""
        return self.baseline_reason is None


def requires_workers(options: RunOptions) -> bool:
    """Return whether `options` and the launcher make stage 7 train in other processes."""
    return bool(_get_launcher()) or (options.ngpu or 0) > 1


def _get_launcher() -> list[str]:
    return shlex.split(os.environ.get("CFSR_LAUNCHER", ""))
