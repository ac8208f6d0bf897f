"""An untrained captioner, for tests that need a valid model but not a run of the recipe."""

from pathlib import Path

import torch

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.inference.loading.trained_model import ModelConfig, TrainedModel
from espnet_plugins.models.registry import DECODERS, ENCODERS, FRONTENDS, build_networks
from espnet_plugins.text.tokenizer import build_word_token_list

_MEL_BIN_COUNT = 16


def build_tiny_model(card=None):
    """Return a log-mel captioner with random weights, whose longest training clip is 10 s."""
    tokens = build_word_token_list(["a dog barks loudly"])
    frontend = ComponentConfig("log_mel", {"n_mels": _MEL_BIN_COUNT})
    config = ModelConfig(
        token_list=tuple(tokens),
        token_type="word",
        longest_caption=4,
        open_endings=(),
        frontend=FRONTENDS.resolve_defaults(frontend),
        encoder=ENCODERS.resolve_defaults(ComponentConfig("projection", {"output_size": 8})),
        decoder=DECODERS.resolve_defaults(ComponentConfig("attention_gru", {"hidden_size": 8})),
        input_size=_MEL_BIN_COUNT,
        longest_seconds=10,
        search_conf=SearchOptions(),
    )
    torch.manual_seed(0)
    encoder, decoder = build_networks(config.encoder, config.decoder, _MEL_BIN_COUNT, len(tokens))
    networks = torch.nn.ModuleDict({"encoder": encoder, "decoder": decoder})
    return TrainedModel(Path("tiny.zip"), config, networks.state_dict(), card=card)
