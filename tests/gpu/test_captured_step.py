"""CUDA graphs against the CPU. Run with `make test-gpu`."""

import copy
from functools import partial

import pytest
import torch
from espnet2.train.trainer import Trainer
from support.training_steps import (
    MAX_TOKEN_COUNT,
    SYSTEM_NAMES,
    build_captioner,
    build_inputs,
    build_system_config,
    build_trainer_options,
    train_epoch,
)

from espnet_plugins.nn.precision import disable_tf32
from espnet_plugins.training.async_loop import train_epoch_asynchronously
from espnet_plugins.training.captured_step import CapturedStep

pytestmark = pytest.mark.gpu


def build_deterministic_config(system):
    """The devices draw different random numbers, so every step is made to feed back."""
    config = build_system_config(system)
    config = {key: value for key, value in config.items() if not key.startswith("specaug")}
    return config | {"model_conf": {"final_teacher_forcing": 0, "encoder_proxy_ratio": 1}}


def build_batches():
    """Two shapes, and both teacher forcing ratios. Two clips determine the match loss's draws."""
    return [
        build_inputs(seed, (20 + seed, 90 if seed % 2 else 40), ((7 - seed,), (3,)))
        | {"training_progress": float(seed % 3 > 0)}
        for seed in range(6)
    ]


def assert_training_matches_cpu(config, step_class=CapturedStep, is_wrapped=False):
    options = build_trainer_options(accum_grad=2)
    cpu_model = build_captioner(config)
    gpu_model = copy.deepcopy(cpu_model).cuda()
    step = step_class(gpu_model, MAX_TOKEN_COUNT)
    model = torch.nn.parallel.DistributedDataParallel(gpu_model) if is_wrapped else gpu_model
    with disable_tf32():
        loop = partial(train_epoch_asynchronously, step)
        actual = train_epoch(loop, model, build_batches(), options)
    if is_wrapped:
        torch.distributed.destroy_process_group()
    expected = train_epoch(Trainer.train_one_epoch, cpu_model, build_batches(), options)
    assert actual.stats["loss"] == pytest.approx(expected.stats["loss"], rel=1e-4)
    torch.testing.assert_close(
        gpu_model.state_dict(), cpu_model.state_dict(), check_device=False, atol=2e-5, rtol=1e-3
    )
    return step


@pytest.mark.parametrize("system", SYSTEM_NAMES)
def test_captured_training_gives_weights_of_cpu(system):
    assert assert_training_matches_cpu(build_deterministic_config(system)).graph_count >= 2


def test_captured_training_under_nccl_gives_weights_of_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    config = build_deterministic_config("projection_tied_gru")
    assert assert_training_matches_cpu(config, is_wrapped=True).graph_count >= 2


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("system", SYSTEM_NAMES)
def test_replay_draws_new_random_numbers_and_reads_no_value(system, precision):
    config = build_system_config(system, dropout_rate=0.3) | {"precision": precision}
    model = build_captioner(config).cuda()
    step = CapturedStep(model, MAX_TOKEN_COUNT)
    inputs = {name: tensor.pin_memory() for name, tensor in build_inputs(0).items()}
    inputs["training_progress"] = 0.9
    loss_scale = torch.ones((), device="cuda")
    losses = [step(inputs, loss_scale)["loss"].clone()]
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses += [step(inputs, loss_scale)["loss"].clone() for _ in range(2)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step.graph_count == 1
    assert len(torch.cat(losses).unique()) == 3
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.decoder.parameters())


@pytest.mark.parametrize("system", SYSTEM_NAMES)
def test_validation_loss_equals_cpu(system):
    model = build_captioner(build_deterministic_config(system)).eval()
    inputs = build_inputs(0, (3, 90), ((7,), (3,)))
    with torch.no_grad():
        expected = model(**inputs)[1]
        actual = model.cuda()(**{name: tensor.cuda() for name, tensor in inputs.items()})[1]
    torch.testing.assert_close(actual, expected, check_device=False, atol=1e-4, rtol=1e-4)


def test_failed_capture_falls_back_to_eager_training(caplog):
    class SynchronizingStep(CapturedStep):
        def _accumulate_gradients(self, inputs):
            inputs["loss_scale"].item()  # not permitted during a capture
            return super()._accumulate_gradients(inputs)

    config = build_deterministic_config("projection_tied_gru")
    assert assert_training_matches_cpu(config, SynchronizingStep).graph_count == 0
    assert caplog.text.count("since the capture failed") == 1
    assert torch.rand(2, device="cuda").isfinite().all()
