"""The learning rate schedules of the paper's configs."""

import pytest
import torch
from espnet2.tasks.abs_task import scheduler_classes
from support.paths import REPOSITORY_ROOT

from espnet_plugins.config.loading import read_config
from espnet_plugins.training.config import parse_captioner_settings
from espnet_plugins.training.schedulers import (
    PROGRESS_SCHEDULERS,
    WorkerArguments,
    build_progress_scheduler,
)
from espnet_plugins.training.tasks.captioning import CaptioningTask

# The learning rate after each number of completed epochs.
PAPER_SCHEDULES = {
    "transformer": {
        2.5: 2.5e-3,
        5: 5e-3,
        9.999: 5e-3,
        10.001: 5e-4,
        19.999: 5e-4,
        20.001: 5e-5,
        29.9: 5e-5,
    },
    "gru": {1: 1e-4, 5: 5e-4, 15: (5e-4 * 5e-7) ** 0.5, 25: 5e-7},
}


@pytest.mark.parametrize("encoder", ["pann", "atcnn"])
@pytest.mark.parametrize("decoder", PAPER_SCHEDULES)
def test_scheduler_of_paper_config_gives_published_learning_rates(encoder, decoder):
    config_path = REPOSITORY_ROOT / f"egs2/clotho_cfsr/conf/paper/{encoder}_{decoder}.yaml"
    args = CaptioningTask.build_arguments(parse_captioner_settings(read_config(config_path)))
    (optimizer,) = CaptioningTask.build_optimizers(args, torch.nn.Linear(1, 1))
    scheduler = build_progress_scheduler(args, optimizer)
    assert scheduler is not None

    for completed_epochs, expected_lr in PAPER_SCHEDULES[decoder].items():
        scheduler.set_progress(completed_epochs, args.max_epoch)
        assert optimizer.param_groups[0]["lr"] == pytest.approx(expected_lr)


@pytest.mark.parametrize(
    ("name", "expected_espnet_name"), [("warmup_step", None), ("warmuplr", "warmuplr")]
)
def test_worker_arguments_hide_only_progress_schedulers_from_espnet(name, expected_espnet_name):
    settings = parse_captioner_settings({"scheduler": name})
    args = WorkerArguments(CaptioningTask.build_arguments(settings))
    assert args.scheduler == expected_espnet_name
    assert vars(args)["scheduler"] == name
    assert PROGRESS_SCHEDULERS.keys().isdisjoint(scheduler_classes)
