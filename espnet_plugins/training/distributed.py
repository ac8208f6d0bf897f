"""Training in worker processes.

The parent process writes ESPnet's arguments to a task file and runs `cfsr train` on it. Either
that command spawns one worker for each GPU, or a launcher from `cmd.sh` starts it once per worker.
"""

import argparse
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml

from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.config.serialization import ConfigDict, parse_settings, to_dict
from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.devices import find_device_error
from espnet_plugins.training.phases import CAPTIONER_TASK, train_task
from espnet_plugins.training.tasks.captioning import CaptioningTask
from espnet_plugins.utils.filesystem import write_text
from espnet_plugins.utils.subprocesses import spawn_supervised
from espnet_plugins.utils.yaml import read_yaml

_RENDEZVOUS_FILE = "rendezvous"
_SINGLE_PROCESS_KEY = "single_process"
logger = logging.getLogger(__name__)


def train_distributed(
    settings: CaptionerSettings,
    derived_arguments: ConfigDict,
    launcher: Sequence[str],
    task_name: str = CAPTIONER_TASK,
) -> None:
    """Train a task in worker processes, and log their output.

    Args:
        settings: The captioner config.
        derived_arguments: The arguments of `CaptioningTask` that are not part of the config.
        launcher: A command prefix such as `srun` or `torchrun`. If it is empty, ESPnet spawns the
            workers on this machine.
        task_name: A key of `PHASE_TASKS`. Any task but the captioner uses only the first worker.

    Raises:
        CfsrError: If the workers exit with an error.
    """
    task_path = Path(derived_arguments["output_dir"], "inputs", "task.yaml")
    if task_name == CAPTIONER_TASK:
        write_worker_task(task_path, settings, derived_arguments, has_launcher=bool(launcher))
    else:
        task = {"task": task_name, "settings": to_dict(settings), "arguments": derived_arguments}
        write_text(task_path, yaml.safe_dump({_SINGLE_PROCESS_KEY: task}))
    with spawn_supervised(
        [*launcher, sys.executable, "-m", "espnet_plugins", "train", str(task_path)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            logger.info("%s", line.rstrip())
        exit_code = process.wait()
    if exit_code != 0:
        raise CfsrError(f"training failed with exit code {exit_code}; see the messages above")


def write_worker_task(
    task_path: Path, settings: CaptionerSettings, derived_arguments: ConfigDict, has_launcher: bool
) -> None:
    """Write the task file that `run_worker` reads, and delete a killed run's rendezvous file."""
    arguments = vars(CaptioningTask.build_arguments(settings, **derived_arguments))
    arguments["multiprocessing_distributed"] = not has_launcher
    task_path.with_name(_RENDEZVOUS_FILE).unlink(missing_ok=True)
    write_text(task_path, yaml.safe_dump(arguments))


def run_worker(task_path: Path) -> None:
    """Train with the arguments in `task_path`, as one worker or as the parent of local workers.

    Raises:
        CfsrError: If this worker's GPU is unusable, or the rendezvous path is invalid.
    """
    arguments = read_yaml(task_path)
    if _SINGLE_PROCESS_KEY in arguments:
        _train_in_first_worker(arguments[_SINGLE_PROCESS_KEY])
        return
    has_launcher = not arguments["multiprocessing_distributed"]
    if has_launcher:
        if _is_srun_task():
            arguments |= _get_slurm_arguments(task_path)
        arguments |= _get_device_arguments(arguments)
    try:
        CaptioningTask.main(argparse.Namespace(**arguments))
        if torch.distributed.is_initialized():
            torch.distributed.barrier()  # wait until rank 0 has written its files
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def _train_in_first_worker(task: ConfigDict) -> None:
    """Train a phase that cannot be distributed if this worker has rank 0, and else do nothing."""
    if int(os.environ.get("SLURM_PROCID" if _is_srun_task() else "RANK", 0)) > 0:
        return
    arguments = task["arguments"]
    gpu_count = _get_device_arguments({"ngpu": arguments["ngpu"], "local_rank": 0})["ngpu"]
    settings = parse_settings(CaptionerSettings, task["settings"])
    train_task(task["task"], settings, arguments | {"ngpu": gpu_count})


def _is_srun_task() -> bool:
    # torchrun sets RANK, also when it runs inside a Slurm step.
    return "SLURM_STEP_NUM_TASKS" in os.environ and "RANK" not in os.environ


def _get_slurm_arguments(task_path: Path) -> dict[str, Any]:
    """Return the ranks from Slurm's environment, and a rendezvous file beside `task_path`.

    ESPnet's `slurm` launcher is not used, because it requires one task per node and a free port,
    and it parses node lists such as `gpu-node[01]` incorrectly.
    """
    rendezvous_path = task_path.resolve().with_name(_RENDEZVOUS_FILE)
    # torch parses the path as a URL and does not decode percent escapes.
    if any(character in str(rendezvous_path) for character in "#?"):
        raise CfsrError(
            f"the rendezvous path {rendezvous_path} contains '#' or '?', which a file:// "
            "init_method does not allow; change --tag or --expdir"
        )
    visible_gpu_count = max(torch.cuda.device_count(), 1)  # --gpus-per-task hides the other GPUs
    return {
        "dist_rank": int(os.environ["SLURM_PROCID"]),
        "dist_world_size": int(os.environ["SLURM_STEP_NUM_TASKS"]),
        "local_rank": int(os.environ["SLURM_LOCALID"]) % visible_gpu_count,
        "dist_init_method": f"file://{rendezvous_path}",
    }


def _get_device_arguments(arguments: ConfigDict) -> dict[str, Any]:
    """Select this worker's device. The parent cannot, as it may be on a login node with no GPU."""
    requested_count = arguments["ngpu"]
    gpu_count = torch.cuda.device_count() if requested_count is None else requested_count
    if gpu_count == 0:
        # ESPnet validates `local_rank` against the visible GPUs even when it uses none.
        return {"ngpu": 0, "dist_backend": "gloo", "local_rank": 0}
    local_rank = arguments["local_rank"] or os.environ.get("LOCAL_RANK", 0)
    device = f"cuda:{local_rank}"
    # A fallback to the CPU would deadlock, because the other workers use the NCCL backend.
    if device_error := find_device_error(device):
        raise CfsrError(
            f"this torch cannot use {device} on {socket.gethostname()} ({device_error}); "
            "pass --ngpu 0 to train on CPUs"
        )
    return {"ngpu": 1}
