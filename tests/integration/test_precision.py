"""The precision in which the recipe and `Audio2Text` run their networks."""

from typing import NamedTuple

import pytest
import torch
from support.devices import is_tf32_allowed
from torch import nn

from espnet_plugins import Audio2Text


class ForwardCall(NamedTuple):
    module_class: type
    output_dtype: torch.dtype | None
    is_tf32_allowed: bool


@pytest.fixture
def forward_calls():
    """Record the forward pass of every module, in any thread."""
    calls = []

    def record_call(module, inputs, output):
        calls.append(ForwardCall(type(module), getattr(output, "dtype", None), is_tf32_allowed()))

    with nn.modules.module.register_module_forward_hook(record_call):
        yield calls


@pytest.mark.parametrize(
    ("cpu_capability", "expected_dtype"),
    [("avx512_f", torch.float32), ("avx512_bf16", torch.bfloat16)],
)
def test_training_with_auto_precision_uses_bfloat16_only_if_supported(
    on_cpu, recipe_copy, forward_calls, monkeypatch, cpu_capability, expected_dtype
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {cpu_capability: True})
    recipe_copy.update_config(precision="auto", max_epoch=1)
    recipe_copy.run("--tag", "auto", "--stage", 7, "--stop_stage", 7)
    dtypes = {call.output_dtype for call in forward_calls if call.module_class is nn.BatchNorm2d}
    assert dtypes == {expected_dtype}
    assert "\nuse_amp: false\n" in (recipe_copy.directory / "exp/auto/config.yaml").read_text()


def test_training_and_captioning_never_allow_tf32(recipe, forward_calls, monkeypatch):
    original_backward = torch.Tensor.backward
    tf32_states_in_backward = set()

    def record_backward(loss):
        tf32_states_in_backward.add(is_tf32_allowed())
        original_backward(loss)

    monkeypatch.setattr(torch.Tensor, "backward", record_backward)
    # The memory estimate runs a forward pass whose values are not used.
    monkeypatch.setattr(
        "espnet_plugins.pipeline.stages.train_captioner.require_memory",
        lambda *args, **kwargs: None,
    )
    recipe.update_config(max_epoch=1)
    recipe.run("--stop_stage", 8, "--nj", 4)
    audio_path = min((recipe.corpus_directory / "evaluation").iterdir())
    Audio2Text.from_pretrained(recipe.experiment_directory)(audio_path)

    class_names = {call.module_class.__name__ for call in forward_calls}
    assert {"LogMelFrontend", "LstmCaptionEncoder", "Cnn10Encoder"} <= class_names
    assert {call.module_class for call in forward_calls if call.is_tf32_allowed} == set()
    assert tf32_states_in_backward == {False}
    assert is_tf32_allowed()
