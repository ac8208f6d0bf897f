"""Load `base`, the bundled captioner, whose input is an AudioSet tagger's probabilities."""

from dataclasses import replace
from pathlib import Path

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.inference.loading.archive import read_packed_model
from espnet_plugins.inference.loading.model_files import BASE_MATCHER_PATH, BUILTIN_TAGGERS
from espnet_plugins.inference.loading.trained_model import TrainedModel
from espnet_plugins.models.registry import FRONTENDS
from espnet_plugins.models.tag_captioner.matcher import TagMatcher

BASE_ARCHIVE_PATH = Path(__file__).with_name("base.zip")
_BASE_CARD_PATH = Path(__file__).with_name("base_card.md")


def load_builtin_model(name: str) -> TrainedModel:
    """Load `base` with the frontend of `name`, a key of `BUILTIN_TAGGERS`."""
    model = read_packed_model(BASE_ARCHIVE_PATH)
    tagger_name = BUILTIN_TAGGERS[name]
    frontend = build_tagger_config(tagger_name) if tagger_name else None
    return replace(
        model,
        config=replace(model.config, frontend=frontend),
        card=read_base_card(),
        matcher=TagMatcher.deserialize(BASE_MATCHER_PATH.read_bytes()),
    )


def read_base_card() -> str:
    """Return the model card of `base`."""
    return _BASE_CARD_PATH.read_text(encoding="utf-8")


def build_tagger_config(tagger_name: str) -> ComponentConfig:
    """Return the config of a frontend that outputs the probabilities of `tagger_name`."""
    return FRONTENDS.resolve_defaults(ComponentConfig("audioset_tags", {"model": tagger_name}))
