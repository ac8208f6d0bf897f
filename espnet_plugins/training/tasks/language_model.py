"""The `lm` phase: training of a language model on the captions, for shallow fusion."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import torch
from espnet2.lm.espnet_model import ESPnetLanguageModel

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.models.registry import LANGUAGE_MODELS
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.tokenizer import Tokenizer
from espnet_plugins.training.dataset import Batch, Sample
from espnet_plugins.training.initialization import validate_freeze_param
from espnet_plugins.training.phases import load_phase_weights
from espnet_plugins.training.tasks.captioning import CaptioningTask
from espnet_plugins.training.trainer import ResumableTrainer


class LanguageModelTask(CaptioningTask):
    """Trains the network that `lm` and `lm_conf` describe."""

    trainer = ResumableTrainer
    input_names = ("captions",)

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> Callable[..., Batch]:
        return partial(_collate_text, Tokenizer(args.token_list, args.bpemodel))

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> ESPnetLanguageModel:
        """Build a language model, and load the weights of `earlier_phases`."""
        vocab_size = len(args.token_list)
        lm_config = ComponentConfig(args.lm, args.lm_conf)
        network = LANGUAGE_MODELS.build_component(lm_config, vocab_size=vocab_size)
        model = ESPnetLanguageModel(network, vocab_size)
        load_phase_weights(model, args.earlier_phases)
        validate_freeze_param(model, args.freeze_param)
        return model


def _collate_text(tokenizer: Tokenizer, samples: Sequence[Sample]) -> Batch:
    """Tokenize and pad the captions of all clips into `text`, (captions, tokens)."""
    captions = [caption for _, inputs in samples for caption in inputs["captions"]]
    tokens, lengths = pad_batch([torch.tensor(tokenizer(caption)) for caption in captions])
    clip_ids = [clip_id for clip_id, _ in samples]
    return clip_ids, {"text": tokens, "text_lengths": lengths}
