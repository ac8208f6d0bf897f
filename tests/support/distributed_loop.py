"""A worker that compares the asynchronous loop with ESPnet's, under DistributedDataParallel."""

import os
from functools import partial

import torch
from espnet2.train.trainer import Trainer

from espnet_plugins.training.async_loop import train_epoch_asynchronously
from espnet_plugins.training.captured_step import CapturedStep
from support.training_steps import (
    MAX_TOKEN_COUNT,
    build_captioner,
    build_inputs,
    build_system_config,
    build_trainer_options,
    train_epoch,
)

CONFIG = build_system_config("cnn10_lstm") | {"model_conf": {"final_teacher_forcing": 1}}


def compare_loops(rank, rendezvous_path):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group(
        "gloo", f"file://{rendezvous_path}", rank=rank, world_size=2
    )
    # The ranks have different caption counts, so their gradients have different weights.
    token_counts = ((5, 3), (7, 1)) if rank else ((2, 0), (4, 0))
    batches = [build_inputs(2 * seed + rank, (20, 31), token_counts) for seed in range(4)]
    options = build_trainer_options(accum_grad=2)
    expected_model = torch.nn.parallel.DistributedDataParallel(build_captioner(CONFIG))
    expected = train_epoch(Trainer.train_one_epoch, expected_model, batches, options)
    model = torch.nn.parallel.DistributedDataParallel(build_captioner(CONFIG))
    loop = partial(train_epoch_asynchronously, CapturedStep(model.module, MAX_TOKEN_COUNT))
    actual = train_epoch(loop, model, batches, options)
    torch.testing.assert_close(list(model.parameters()), list(expected_model.parameters()))
    torch.testing.assert_close(actual.stats["loss"], expected.stats["loss"], rtol=1e-5, atol=0)
