"""The config and weights of a trained captioner, independent of where they are stored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from espnet2.asr.frontend.abs_frontend import AbsFrontend
from torch import Tensor, nn

from espnet_plugins.config.constraints import convert_value
from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.config.serialization import parse_settings, to_dict
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.scorers import SCORERS
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.migrations.frontend_weights import migrate_frontend_weights
from espnet_plugins.models.ensemble import EnsembleDecoder, EnsembleEncoder, EnsembleFrontend
from espnet_plugins.models.registry import (
    DECODERS,
    ENCODERS,
    FRONTENDS,
    LANGUAGE_MODELS,
    build_networks,
    strip_pretrained_weights,
)
from espnet_plugins.models.tag_captioner.feature_layout import Style
from espnet_plugins.models.tag_captioner.matcher import TagMatcher
from espnet_plugins.nn.state_dicts import are_weights_equal, load_weights

type Weights = Mapping[str, Tensor]

_NETWORK_PREFIXES = ("encoder.", "decoder.", "lm.")


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Vocabulary):
    """The vocabulary, architecture and search options. The field names are stored keys.

    Attributes:
        frontend: `None` if the model takes precomputed features.
        input_size: The size of one frame of features.
        longest_seconds: The duration of the longest training clip, if known.
    """

    frontend: ComponentConfig | None
    encoder: ComponentConfig
    decoder: ComponentConfig
    lm: ComponentConfig | None = None
    input_size: int
    longest_seconds: float | None
    search_conf: SearchOptions


class Fallback(NamedTuple):
    """The model from which a tag-based model was fine-tuned, which captions unfamiliar clips.

    Attributes:
        model: That model, without a frontend.
        anchors: The result of `build_anchors` for the fine-tuning clips, (anchors, 527).
    """

    model: "TrainedModel"
    anchors: Tensor


@dataclass(frozen=True)
class TrainedModel:
    """A trained captioner as data. No class that it names is imported until it is built.

    Attributes:
        source: The file that `weights` were read from.
        config: The vocabulary, architecture and search options.
        weights: The state dict of the encoder, the decoder and the language model.
        frontend_weights: The frontend's state dict, or `None` if the frontend loads its own.
        card: The Markdown model card, if the model has one.
        matcher: The text model that reranks the captions of `base`, and gives their confidence.
        fallback: The model for clips that resemble none of this model's training clips.
        other_members: The second and later members, if the model is an ensemble. The other
            attributes then describe the first member, except that `card` covers all of them.
    """

    source: Path
    config: ModelConfig
    weights: Weights
    frontend_weights: Weights | None = None
    card: str | None = None
    matcher: TagMatcher | None = None
    fallback: Fallback | None = None
    other_members: tuple["TrainedModel", ...] = ()

    def list_members(self) -> list["TrainedModel"]:
        """Return each member of an ensemble as a single model. A single model has one member."""
        return [replace(self, other_members=()), *self.other_members]

    def find_frontend_owners(self) -> list[int]:
        """Return, for each member, the index of the first member with an equal frontend."""
        members = self.list_members()
        owners: list[int] = []
        for index, member in enumerate(members):
            matches = (owner for owner in set(owners) if member._has_frontend_of(members[owner]))
            owners.append(next(matches, index))
        return owners

    def list_external_classes(self) -> list[str]:
        """Return the paths of the classes from other packages that this model would import."""
        config = self.config
        components = [
            (FRONTENDS, config.frontend),
            (ENCODERS, config.encoder),
            (DECODERS, config.decoder),
            (LANGUAGE_MODELS, config.lm),
            *((SCORERS, scorer.component) for scorer in config.search_conf.scorers.values()),
        ]
        class_paths = [
            component.name
            for registry, component in components
            if component and component.name not in registry.builtin_classes
        ]
        if self.fallback:
            class_paths += self.fallback.model.list_external_classes()
        for member in self.other_members:
            class_paths += member.list_external_classes()
        return list(dict.fromkeys(class_paths))

    def with_search(self, **overrides: Any) -> Self:
        """Return a copy with `overrides` applied to its `SearchOptions` and its fallback's.

        Raises:
            CfsrError: If an option is unknown or has an invalid value.
        """
        options = parse_settings(SearchOptions, to_dict(self.config.search_conf) | overrides)
        model = replace(self, config=replace(self.config, search_conf=options))
        if self.fallback:
            fallback_model = self.fallback.model.with_search(**overrides)
            return replace(model, fallback=self.fallback._replace(model=fallback_model))
        return model

    def with_style(self, style: str) -> Self:
        """Return a copy that generates captions in `style`.

        A model with a fallback keeps the wording of its corpus, and only the fallback is styled.

        Raises:
            CfsrError: If `style` is unknown, or the model's encoder has no style input.
        """
        if self.fallback:
            fallback_model = self.fallback.model.with_style(style)
            return replace(self, fallback=self.fallback._replace(model=fallback_model))
        encoder = self.config.encoder
        if encoder.name != "tags":
            raise CfsrError(
                f"{self.source} does not support styles, got style={style!r}; "
                "omit style, or use the model `base`"
            )
        encoder_conf = {**encoder.conf, "style": convert_value("style", style, Style)}
        styled_encoder = ComponentConfig(encoder.name, encoder_conf)
        return replace(
            self,
            config=replace(self.config, encoder=styled_encoder),
            other_members=tuple(member.with_style(style) for member in self.other_members),
        )

    def build_networks(self) -> nn.ModuleDict:
        """Build the `encoder`, the `decoder` and any `lm`, with their weights, in eval mode.

        Raises:
            CfsrError: If the weights do not match the architecture.
        """
        if self.other_members:
            return self._build_ensemble_networks()
        config = self.config
        vocabulary_size = len(config.token_list)
        encoder_config = strip_pretrained_weights(config.encoder)
        encoder, decoder = build_networks(
            encoder_config, config.decoder, config.input_size, vocabulary_size
        )
        networks = nn.ModuleDict({"encoder": encoder, "decoder": decoder})
        if config.lm:
            networks["lm"] = LANGUAGE_MODELS.build_component(config.lm, vocab_size=vocabulary_size)
        load_weights(networks, self.weights, self.source)
        return networks.eval()

    def build_frontend(self) -> AbsFrontend:
        """Build the frontend, with `frontend_weights` if the model has them.

        Raises:
            CfsrError: If the model has no frontend, or the weights do not match it.
        """
        if self.config.frontend is None:
            raise CfsrError(
                f"{self.source} was trained on precomputed features and does not accept audio; "
                "pass features as arrays or .npy files"
            )
        if len(owners := sorted(set(self.find_frontend_owners()))) > 1:
            members = self.list_members()
            return EnsembleFrontend([members[owner].build_frontend() for owner in owners])
        frontend = FRONTENDS.build_component(self.config.frontend)
        if self.frontend_weights is not None:
            weights = self.frontend_weights
            if self.config.frontend.name == "pretrained":
                weights = migrate_frontend_weights(weights)
            load_weights(frontend, weights, self.source)
        return frontend

    def _build_ensemble_networks(self) -> nn.ModuleDict:
        """Build the networks of all members, of which only the first keeps its `lm`."""
        members = self.list_members()
        member_networks = [member.build_networks() for member in members]
        owners = self.find_frontend_owners()
        distinct_owners = sorted(set(owners))
        encoder = EnsembleEncoder(
            [networks.encoder for networks in member_networks],
            feature_sizes=[members[owner].config.input_size for owner in distinct_owners],
            feature_indices=[distinct_owners.index(owner) for owner in owners],
        )
        decoders = [networks.decoder for networks in member_networks]
        decoder = EnsembleDecoder(decoders, encoder.member_sizes)
        return nn.ModuleDict({**member_networks[0], "encoder": encoder, "decoder": decoder}).eval()

    def _has_frontend_of(self, other: "TrainedModel") -> bool:
        return self.config.frontend == other.config.frontend and are_weights_equal(
            self.frontend_weights or {}, other.frontend_weights or {}
        )


def select_network_weights(checkpoint: Weights) -> Weights:
    """Return `checkpoint` without the weights of the losses, which only training uses."""
    return {key: value for key, value in checkpoint.items() if key.startswith(_NETWORK_PREFIXES)}
