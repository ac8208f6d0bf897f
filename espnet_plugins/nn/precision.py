"""Control of the floating-point precision in which a network runs."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from espnet_plugins.config.schema import Precision

_MIN_BFLOAT16_COMPUTE_CAPABILITY = 8  # Ampere


def uses_bfloat16(precision: Precision, device: torch.device) -> bool:
    """Return whether `precision` selects bfloat16 on `device`.

    "auto" selects it only with hardware support, because emulation is much slower than float32.
    """
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        # torch.cuda.is_bf16_supported checks the current device, which may not be `device`.
        return torch.cuda.get_device_properties(device).major >= _MIN_BFLOAT16_COMPUTE_CAPABILITY
    capabilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@contextmanager
def use_precision(precision: Precision, device: torch.device) -> Iterator[None]:
    """Run the block in bfloat16 autocast or in float32, as `precision` selects, without TF32."""
    autocast: AbstractContextManager[Any] = nullcontext()
    if torch.amp.is_autocast_available(device.type):
        autocast = torch.autocast(device.type, torch.bfloat16, uses_bfloat16(precision, device))
    with autocast, disable_tf32():
        yield


def get_compute_dtype(tensor: torch.Tensor) -> torch.dtype:
    """Return the dtype of a matrix product with `tensor` under the current autocast state."""
    device_type = tensor.device.type
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return tensor.dtype


def disable_tf32() -> AbstractContextManager[None]:
    """Return a reentrant, thread-safe context manager that disables TensorFloat-32.

    By default, cuDNN rounds the float32 inputs of convolutions and RNNs to 10 mantissa bits.
    """
    return _TF32_GUARD


class _Tf32Guard(AbstractContextManager):
    """Counts active contexts, because torch's TF32 settings are shared by all threads.

    The first context to enter saves the settings, and the last one to exit restores them.
    """

    def __init__(self) -> None:
        backends: Any = torch.backends
        self._backends = (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)
        self._lock = threading.Lock()
        self._active_count = 0
        self._saved_precisions: list[str] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._active_count == 0:
                self._saved_precisions = [backend.fp32_precision for backend in self._backends]
                self._set_precisions(["ieee"] * len(self._backends))
            self._active_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active_count -= 1
            if self._active_count == 0:
                self._set_precisions(self._saved_precisions)

    def _set_precisions(self, precisions: Sequence[str]) -> None:
        """Set the `fp32_precision` of each backend."""
        # Reading the legacy `allow_tf32`, as `cudnn.flags` does, raises if it contradicts these.
        torch.backends.cudnn.allow_tf32 = precisions[0] == "tf32"
        for backend, precision in zip(self._backends, precisions, strict=True):
            backend.fp32_precision = precision


_TF32_GUARD = _Tf32Guard()
