"""Selection of a usable device, and the size of its memory."""

import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch

from espnet_plugins.errors import CfsrError

_CGROUP_MEMORY_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")
logger = logging.getLogger(__name__)


def select_gpu_count(requested_count: int | None) -> int:
    """Return the number of GPUs to use.

    Args:
        requested_count: The value of `--ngpu`. None selects one GPU if a usable one exists, and
            the CPU otherwise.

    Raises:
        CfsrError: If the requested GPUs are missing or unusable.
    """
    device_count = torch.cuda.device_count()
    if requested_count is not None and requested_count > device_count:
        raise CfsrError(
            f"--ngpu {requested_count}: torch finds {device_count} GPU(s) on this machine; "
            f"pass --ngpu {device_count}"
        )
    if requested_count == 0 or device_count == 0:
        return 0
    device_error = find_device_error("cuda")
    if device_error is None:
        return requested_count or 1
    if requested_count:
        raise CfsrError(
            f"--ngpu {requested_count}: this torch cannot use the GPU ({device_error}); "
            "install a torch build that supports it, or pass --ngpu 0"
        )
    logger.warning("Using the CPU, since this torch cannot use the GPU (%s)", device_error)
    return 0


def select_device(requested_device: str | None) -> str:
    """Return `requested_device` or, if it is None, "cuda" if a GPU is usable and else "cpu".

    Raises:
        CfsrError: If `requested_device` is unusable.
    """
    if requested_device is None:
        return "cuda" if select_gpu_count(None) else "cpu"
    if device_error := find_device_error(requested_device):
        raise CfsrError(f"device {requested_device!r} is not available: {device_error}")
    return requested_device


def find_device_error(device: str) -> str | None:
    """Run a kernel on `device`, and return the first line of its error, or None on success.

    `torch.cuda.device_count` is not sufficient: it includes GPUs for which torch has no kernels or
    no compatible driver.
    """
    try:
        (torch.ones(2, device=device) * 2).sum().item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def get_memory_bytes(device: torch.device) -> int:
    """Return the total memory of `device`. For the CPU, a container's limit applies."""
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        return getattr(properties, "total_memory", sys.maxsize)  # a simulated GPU may omit it
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # there is no cgroup file, or its limit is "max"
        return min(physical_bytes, int(_CGROUP_MEMORY_LIMIT_PATH.read_text()))
    return physical_bytes
