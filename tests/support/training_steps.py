"""Small captioners and batches for the tests of static shapes and CUDA graphs."""

from types import SimpleNamespace

import torch
from espnet2.train.distributed_utils import DistributedOption
from espnet2.train.reporter import Reporter

from espnet_plugins.models.captioner import Captioner
from espnet_plugins.training.config import parse_captioner_settings
from espnet_plugins.training.tasks.captioning import CaptioningTask

VOCABULARY_SIZE = 30
FEATURE_SIZE = 16
CENTROID_SIZE = 6
MAX_TOKEN_COUNT = 7


def build_system_config(name, dropout_rate=0.0):
    """Return a small config. Together, the systems use every component with static shapes."""
    cnn10 = {"channels": [4, 8], "dropout_rate": dropout_rate}
    projection = {"output_size": 8, "dropout_rate": dropout_rate}
    decoder = {"hidden_size": 16, "dropout_rate": dropout_rate}
    configs = {
        "cnn10_gru": {
            "encoder_conf": cnn10,
            "decoder_conf": decoder,
            "specaug": "clip_specaug",
            "specaug_conf": {"probability": 1, "time_shift": True, "frequency_width": 4},
        },
        "cnn10_lstm": {
            "encoder_conf": cnn10 | {"time_pool": [4, 2], "input_norm": False},
            "decoder": "gated_lstm",
            "decoder_conf": decoder | {"output_dropout_rate": dropout_rate},
        },
        "cnn10_transformer": {
            "encoder_conf": cnn10 | {"head": [8]},
            "decoder": "cached_transformer",
            "decoder_conf": decoder | {"attention_heads": 2, "linear_units": 16},
            "losses": {"match": {"weight": 1}},
        },
        "projection_tied_gru": {
            "encoder": "projection",
            "encoder_conf": projection,
            "decoder_conf": decoder | {"tied": True},
            "model_conf": {"encoder_proxy_ratio": 2, "mixup_alpha": 0.4},
        },
    }
    return configs[name] | {"frontend": None, "precision": "float32"}


SYSTEM_NAMES = ["cnn10_gru", "cnn10_lstm", "cnn10_transformer", "projection_tied_gru"]


def build_captioner(config):
    torch.manual_seed(0)
    settings = parse_captioner_settings(config)
    return Captioner(settings, FEATURE_SIZE, VOCABULARY_SIZE, CENTROID_SIZE)


def build_inputs(seed, frame_counts=(37, 2, 50, 23), token_counts=((5, 3), (7, 0), (1, 2), (4, 4))):
    """Return a batch whose padding holds random values, which must affect no result."""
    generator = torch.Generator().manual_seed(seed)
    clip_count = len(frame_counts)
    caption_lengths = torch.tensor(token_counts)
    caption_shape = (*caption_lengths.shape, int(caption_lengths.max()))
    return {
        "feats": torch.randn(clip_count, max(frame_counts), FEATURE_SIZE, generator=generator),
        "feats_lengths": torch.tensor(frame_counts),
        "captions": torch.randint(2, VOCABULARY_SIZE - 1, caption_shape, generator=generator),
        "captions_lengths": caption_lengths,
        "recordings": torch.arange(clip_count),
        "centroid": torch.randn(clip_count, CENTROID_SIZE, generator=generator),
    }


def train_epoch(train_function, model, batches, options, learning_rate=0.01, fused=True):
    """Run an epoch of SGD with a function like `Trainer.train_one_epoch`, and return its stats."""
    optimizer = torch.optim.SGD(model.parameters(), learning_rate, momentum=0.9, fused=fused)
    reporter = Reporter()
    reporter.set_epoch(1)
    with reporter.observe("train") as sub_reporter:
        are_all_steps_invalid = train_function(
            model=model,
            iterator=[(["clip"] * len(inputs["feats"]), dict(inputs)) for inputs in batches],
            optimizers=[optimizer],
            schedulers=[None],
            scaler=None,
            reporter=sub_reporter,
            summary_writer=None,
            options=options,
            distributed_option=DistributedOption(distributed=torch.distributed.is_initialized()),
        )
    return SimpleNamespace(stats=reporter.stats[1]["train"], is_invalid=are_all_steps_invalid)


def build_trainer_options(**overrides):
    settings = parse_captioner_settings({"log_interval": 2, "grad_clip": 0.5})
    return CaptioningTask.trainer.build_options(
        CaptioningTask.build_arguments(settings, **overrides)
    )
