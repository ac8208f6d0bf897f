"""Initialization of a captioner from `init_model`, and retention of what that model knows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from espnet_plugins.config.merge import ConfPolicy, find_differences, merge_configs
from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.config.serialization import ConfigDict, format_value, to_dict
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.inference.loading.trained_model import Fallback, ModelConfig, TrainedModel
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.models.captioner import Captioner
from espnet_plugins.models.frontends.frozen import FrozenFrontend
from espnet_plugins.models.registry import DECODERS, ENCODERS, FRONTENDS, strip_pretrained_weights
from espnet_plugins.models.tag_captioner.similarity import build_anchors, pool_tags
from espnet_plugins.nn.state_dicts import load_weights
from espnet_plugins.training.config import parse_captioner_settings

_FRONTEND_KEYS = ("frontend", "frontend_conf")
_NETWORK_KEYS = ("encoder", "encoder_conf", "decoder", "decoder_conf", "token_type")
ARCHITECTURE_KEYS = (*_FRONTEND_KEYS, *_NETWORK_KEYS)

# Prefixes of state-dict keys.
_TRANSFERRED_PREFIXES = ("encoder.", "decoder.")
_PER_TOKEN_PREFIXES = ("decoder.embedding.", "decoder.embed.0.", "decoder.output_layer.")
# The word statistics of `grounded_gru` come from synthetic captions, so they are not transferred.
_WORD_STATISTICS_PREFIXES = ("decoder.written_", "decoder.class_")

_PROBE_SAMPLE_COUNT = 32_000
# A few dozen corrections fill one batch, and one step per epoch would not learn them.
_TAG_MODEL_MIN_ITERS_PER_EPOCH = 100


def parse_fine_tuning_settings(
    raw_config: ConfigDict, pretrained_model: TrainedModel
) -> CaptionerSettings:
    """Parse a captioner config whose architecture is that of `pretrained_model`.

    The config may repeat the architecture, but may change only its dropout rates. `search_conf`
    is also inherited, unless the config sets it.

    Raises:
        CfsrError: If the config is invalid, changes the architecture or the features, or does not
            name a custom class that the model uses.
    """
    source = pretrained_model.source
    model_config = pretrained_model.config
    if pretrained_model.other_members:
        raise CfsrError(
            f"init_model {source} is an ensemble, expected a single model; "
            "fine-tune each of its members, then pack the results"
        )
    for class_name in pretrained_model.list_external_classes():
        if class_name not in str(raw_config):  # importing it executes code, which needs consent
            raise CfsrError(
                f"init_model {source} uses the custom class {class_name}; name it in the config too"
            )

    inherited_config = _get_inherited_config(raw_config, model_config)
    settings = parse_captioner_settings(
        merge_configs(inherited_config, raw_config, on_component_change=ConfPolicy.DROP_IF_CHANGED)
    )
    settings = replace(settings, encoder=strip_pretrained_weights(settings.encoder))

    differences = [
        f"{key}: {format_value(expected)} in the model, {format_value(actual)} in the config"
        for key, expected, actual in find_differences(
            _get_architecture(model_config), _get_architecture(settings)
        )
    ]
    if differences:
        heading = (
            f"init_model {source} has another architecture than the config; "
            "remove these keys from the config"
        )
        raise CfsrError(format_list(heading, differences))
    if _sets_frontend(raw_config) and not _has_same_features(pretrained_model, settings.frontend):
        raise CfsrError(
            f"init_model {source} was trained with frontend={_format_name(model_config.frontend)}, "
            "whose features differ from those of the config's "
            f"frontend={_format_name(settings.frontend)}; remove frontend and frontend_conf"
        )
    return settings


def extend_vocabulary(
    corpus_vocabulary: Vocabulary, initial_vocabulary: Vocabulary, captions: Iterable[Sequence[int]]
) -> Vocabulary:
    """Return `corpus_vocabulary` with the other tokens and the statistics of `initial_vocabulary`.

    The corpus's tokens keep their ids, apart from the end token. `captions` are the corpus's, as
    token ids. A non-final n-gram of `initial_vocabulary` is dropped if one of them ends with it.
    """
    *corpus_tokens, end_token = corpus_vocabulary.token_list
    token_list = (*dict.fromkeys([*corpus_tokens, *initial_vocabulary.token_list[:-1]]), end_token)
    endings = {
        " ".join(token_list[token_id] for token_id in caption[-order:])
        for caption in captions
        for order in (1, 2)
    }
    inherited_endings = set(initial_vocabulary.open_endings) - endings
    return replace(
        corpus_vocabulary,
        token_list=token_list,
        longest_caption=max(corpus_vocabulary.longest_caption, initial_vocabulary.longest_caption),
        open_endings=tuple(sorted(inherited_endings.union(corpus_vocabulary.open_endings))),
    )


def build_fallback(pretrained_model: TrainedModel, features: Sequence[Tensor]) -> Fallback:
    """Return the fallback of a tag-based model that is fine-tuned on the clips' `features`.

    Training on a few sounds makes the network forget the others. The frozen `pretrained_model`
    therefore captions every clip that resembles none of the training clips.
    """
    config = replace(pretrained_model.config, frontend=None)
    model = replace(pretrained_model, config=config, frontend_weights=None, card=None)
    return Fallback(model, build_anchors(pool_tags(features)))


def transfer_weights(
    model: Captioner, pretrained_model: TrainedModel, token_list: Sequence[str]
) -> None:
    """Load the encoder and decoder of `pretrained_model` into `model`.

    Tokens that are in both vocabularies keep their embedding and output rows. The other tokens of
    `token_list`, the losses and the language model keep their initial weights.

    Raises:
        CfsrError: If the weights do not match `model`.
    """
    source_id_by_token = {
        token: token_id for token_id, token in enumerate(pretrained_model.config.token_list)
    }
    target_ids = [index for index, token in enumerate(token_list) if token in source_id_by_token]
    source_ids = [source_id_by_token[token_list[index]] for index in target_ids]

    initial_weights = model.state_dict()
    weights = {key: tensor for key, tensor in initial_weights.items() if not _is_transferred(key)}
    for key, tensor in pretrained_model.weights.items():
        if not _is_transferred(key):
            continue
        is_per_token = key.startswith(_PER_TOKEN_PREFIXES) and key in initial_weights
        if is_per_token and tensor.shape[1:] == initial_weights[key].shape[1:]:
            table = initial_weights[key].clone()
            table[target_ids] = tensor[source_ids].to(table.dtype)
            weights[key] = table
        else:
            weights[key] = tensor
    load_weights(model, weights, pretrained_model.source)


def _is_transferred(key: str) -> bool:
    """Return whether the state-dict entry `key` is loaded from the pretrained model."""
    return key.startswith(_TRANSFERRED_PREFIXES) and not key.startswith(_WORD_STATISTICS_PREFIXES)


def _sets_frontend(raw_config: ConfigDict) -> bool:
    """Return whether the config has `frontend` or `frontend_conf`."""
    return any(key in raw_config for key in _FRONTEND_KEYS)


def _get_inherited_config(raw_config: ConfigDict, model_config: ModelConfig) -> dict[str, Any]:
    """Return the entries of `model_config` that serve as defaults for `raw_config`."""
    config = to_dict(replace(model_config, encoder=strip_pretrained_weights(model_config.encoder)))
    keys = _NETWORK_KEYS if _sets_frontend(raw_config) else ARCHITECTURE_KEYS
    inherited_config = {key: config[key] for key in keys} | {"keep_init_model": True}
    if model_config.encoder.name == "tags":
        inherited_config["min_iters_per_epoch"] = _TAG_MODEL_MIN_ITERS_PER_EPOCH
    if "search_conf" not in raw_config:
        # The language model has the old vocabulary, and is not transferred.
        inherited_config["search_conf"] = config["search_conf"] | {"lm_weight": 0.0}
    return inherited_config


def _get_architecture(config: ModelConfig | CaptionerSettings) -> dict[str, Any]:
    """Return the resolved encoder and decoder configs, without their dropout rates."""
    architecture: dict[str, Any] = {}
    for registry, component in (
        (ENCODERS, strip_pretrained_weights(config.encoder)),
        (DECODERS, config.decoder),
    ):
        conf = registry.resolve_defaults(component).conf
        architecture[registry.key] = component.name
        architecture[f"{registry.key}_conf"] = {
            key: value for key, value in conf.items() if "dropout" not in key
        }
    return architecture


def _has_same_features(pretrained_model: TrainedModel, frontend: ComponentConfig | None) -> bool:
    """Return whether the resolved `frontend` computes the features of `pretrained_model`."""
    model_frontend = pretrained_model.config.frontend
    if model_frontend is None or frontend is None or model_frontend.name != frontend.name:
        return model_frontend == frontend
    if not issubclass(FRONTENDS.resolve_class(frontend.name), FrozenFrontend):
        return FRONTENDS.resolve_defaults(model_frontend) == frontend

    # A frozen frontend's config does not determine its weights, so compare outputs on white noise.
    generator = torch.Generator().manual_seed(0)
    waveform = torch.randn(1, _PROBE_SAMPLE_COUNT, generator=generator) / 10
    lengths = torch.tensor([_PROBE_SAMPLE_COUNT])
    expected, _ = pretrained_model.build_frontend().eval()(waveform, lengths)
    actual, _ = FRONTENDS.build_component(frontend).eval()(waveform, lengths)
    return expected.shape == actual.shape and torch.allclose(expected, actual, atol=1e-5)


def _format_name(component: ComponentConfig | None) -> str:
    """Return the name of `component` as it is written in YAML."""
    return "null" if component is None else component.name
