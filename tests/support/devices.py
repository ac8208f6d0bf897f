"""Simulated GPUs, and inspection of torch's TF32 settings."""

import torch


def simulate_gpus(monkeypatch, gpu_count, kernel_error=None):
    """Make torch report `gpu_count` GPUs. The test kernel raises `kernel_error` on them, if set."""
    original_ones = torch.ones

    def create_ones(*size, device=None, **options):
        if not str(device).startswith("cuda"):
            return original_ones(*size, device=device, **options)
        if kernel_error:
            raise kernel_error
        return original_ones(*size, **options)

    monkeypatch.setattr(torch, "ones", create_ones)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)


def is_tf32_allowed():
    """Return whether any CUDA backend may use TF32. This can be read without a GPU."""
    backends = (torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul)
    return any(backend.fp32_precision == "tf32" for backend in backends)
