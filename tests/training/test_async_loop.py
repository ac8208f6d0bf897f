"""The loop that does not wait for the device, against ESPnet's loop.

There is no CUDA here, so each capture fails and the step runs eagerly. tests/gpu has the graphs.
"""

from functools import partial

import pytest
import torch
from espnet2.train.trainer import Trainer
from support.training_steps import (
    MAX_TOKEN_COUNT,
    build_captioner,
    build_inputs,
    build_system_config,
    build_trainer_options,
    train_epoch,
)

from espnet_plugins.training.async_loop import train_epoch_asynchronously
from espnet_plugins.training.captured_step import CapturedStep

CONFIG = build_system_config("cnn10_lstm") | {"model_conf": {"final_teacher_forcing": 1}}


@pytest.fixture(autouse=True)
def failing_capture(monkeypatch):
    def raise_capture_error(*_):
        raise RuntimeError("operation not permitted when stream is capturing\nmore details")

    monkeypatch.setattr(CapturedStep, "_capture", raise_capture_error)


def train_asynchronously(model, batches, options, **optimizer_options):
    loop = partial(train_epoch_asynchronously, CapturedStep(model, MAX_TOKEN_COUNT))
    return train_epoch(loop, model, batches, options, **optimizer_options)


@pytest.mark.parametrize(
    ("accum_grad", "grad_noise", "fused"), [(1, False, True), (2, False, False), (1, True, True)]
)
def test_loop_gives_weights_and_statistics_of_espnet(accum_grad, grad_noise, fused, caplog):
    options = build_trainer_options(accum_grad=accum_grad, grad_noise=grad_noise)
    batches = [build_inputs(seed) for seed in range(5)]
    expected_model = build_captioner(CONFIG)
    expected = train_epoch(Trainer.train_one_epoch, expected_model, batches, options, fused=fused)
    model = build_captioner(CONFIG)
    actual = train_asynchronously(model, batches, options, fused=fused)

    torch.testing.assert_close(model.state_dict(), expected_model.state_dict())
    for name in ("loss", "loss_ce", "loss_proxy", "acc", "grad_norm", "clip", "optim0_lr0"):
        assert actual.stats[name] == pytest.approx(expected.stats[name], rel=1e-5), name
    assert not actual.is_invalid
    assert caplog.text.count("without CUDA graphs, since the capture failed (operation not") == 1


@pytest.mark.parametrize("fused", [True, False])
def test_loop_skips_update_with_non_finite_gradient(fused):
    model = build_captioner(CONFIG)
    initial_parameters = [parameter.clone() for parameter in model.parameters()]
    inputs = build_inputs(0)
    inputs["centroid"][0, 0] = torch.nan
    assert train_asynchronously(model, [inputs], build_trainer_options(), fused=fused).is_invalid
    assert all(map(torch.equal, model.parameters(), initial_parameters))
