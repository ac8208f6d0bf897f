"""The selection of bfloat16, and the handling of torch's TF32 settings."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import torch
from support.devices import is_tf32_allowed

from espnet_plugins.nn.precision import disable_tf32, uses_bfloat16

RESTORE_SETTINGS_SCRIPT = """
import torch
from torch.backends import cuda, cudnn
from espnet_plugins.nn.precision import disable_tf32

def get_precisions():
    return [backend.fp32_precision for backend in (cudnn.conv, cudnn.rnn, cuda.matmul)]

def assert_settings_restored():
    expected = get_precisions()
    with disable_tf32():
        assert "tf32" not in get_precisions()
        assert not cudnn.allow_tf32
    assert get_precisions() == expected

assert_settings_restored()
assert cudnn.allow_tf32
torch.set_float32_matmul_precision("medium")
assert_settings_restored()
assert torch.get_float32_matmul_precision() == "medium"
cudnn.conv.fp32_precision = "ieee"
assert_settings_restored()
torch.backends.fp32_precision = "tf32"
assert_settings_restored()
"""


def test_uses_bfloat16_with_mixed_gpus_checks_the_given_device(monkeypatch):
    properties = [SimpleNamespace(major=7, minor=5), SimpleNamespace(major=8, minor=0)]
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda device: properties[device.index]
    )
    turing_gpu = torch.device("cuda:0")
    ampere_gpu = torch.device("cuda:1")
    assert not uses_bfloat16("auto", turing_gpu)
    assert uses_bfloat16("auto", ampere_gpu)
    assert uses_bfloat16("bfloat16", turing_gpu)
    assert not uses_bfloat16("float32", ampere_gpu)


def test_disable_tf32_in_two_threads_restores_after_the_last_exit():
    has_entered = threading.Event()
    may_exit = threading.Event()

    def hold_context():
        with disable_tf32():
            has_entered.set()
            may_exit.wait()

    thread = threading.Thread(target=hold_context, daemon=True)
    with disable_tf32():
        thread.start()
        has_entered.wait()
    was_allowed_after_first_exit = is_tf32_allowed()
    may_exit.set()
    thread.join()
    assert not was_allowed_after_first_exit
    assert is_tf32_allowed()


def test_disable_tf32_with_custom_settings_restores_them():
    # This needs a subprocess, because torch cannot reset all the settings that the script changes.
    subprocess.run([sys.executable, "-c", RESTORE_SETTINGS_SCRIPT], check=True)
