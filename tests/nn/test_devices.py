"""Device selection, including GPUs that torch counts but cannot use."""

import pytest
import torch
from support.devices import simulate_gpus

from espnet_plugins import CfsrError
from espnet_plugins.nn.devices import select_device, select_gpu_count

CUDA_ERRORS = [
    torch.AcceleratorError(
        "CUDA error: no kernel image is available for execution on the device\n"
        "Compile with `TORCH_USE_CUDA_DSA`"
    ),
    RuntimeError("The NVIDIA driver on your system is too old (found version 12020)."),
    AssertionError("libcudart functions unavailable. It looks like you have a broken build?"),
    torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization with error: x"),
]


@pytest.fixture(params=CUDA_ERRORS, ids=lambda error: type(error).__name__)
def unusable_gpu_error(request, monkeypatch):
    """Simulate one unusable GPU, and return the error that it raises."""
    simulate_gpus(monkeypatch, 1, request.param)
    return request.param


@pytest.mark.parametrize(
    ("gpu_count", "requested_count", "expected_count"),
    [(0, None, 0), (2, None, 1), (2, 2, 2), (2, 0, 0)],
)
def test_select_gpu_count_with_usable_gpus_defaults_to_one(
    monkeypatch, caplog, gpu_count, requested_count, expected_count
):
    simulate_gpus(monkeypatch, gpu_count)
    assert select_gpu_count(requested_count) == expected_count
    assert select_device(None) == ("cuda" if gpu_count else "cpu")
    assert not caplog.messages


def test_selection_with_cpu_requested_ignores_unusable_gpu(unusable_gpu_error, caplog):
    assert select_gpu_count(0) == 0
    assert select_device("cpu") == "cpu"
    assert not caplog.messages


def test_select_gpu_count_with_unusable_gpu_falls_back_to_cpu(unusable_gpu_error, caplog):
    reason = str(unusable_gpu_error).splitlines()[0]
    assert select_gpu_count(None) == 0
    assert caplog.messages == [f"Using the CPU, since this torch cannot use the GPU ({reason})"]


def test_selection_with_unusable_gpu_requested_raises(unusable_gpu_error):
    with pytest.raises(CfsrError, match="--ngpu 1: this torch cannot use the GPU"):
        select_gpu_count(1)
    with pytest.raises(CfsrError, match="--ngpu 2: torch finds 1 GPU"):
        select_gpu_count(2)
    with pytest.raises(CfsrError, match="device 'cuda:0' is not available"):
        select_device("cuda:0")
