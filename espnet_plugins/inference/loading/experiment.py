"""Read a captioner from an experiment directory, and save the files that this requires."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
from espnet2.asr.frontend.abs_frontend import AbsFrontend

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.serialization import parse_known_settings
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.loading.archive import PACKED_MODEL_FILE, read_fallback
from espnet_plugins.inference.loading.trained_model import (
    ModelConfig,
    TrainedModel,
    Weights,
    select_network_weights,
)
from espnet_plugins.migrations.model_config import migrate_model_config
from espnet_plugins.models.frontends.frozen import FrozenFrontend
from espnet_plugins.models.registry import FRONTENDS
from espnet_plugins.nn.state_dicts import read_checkpoint, serialize_weights
from espnet_plugins.utils.filesystem import atomic_path, read_json, write_text
from espnet_plugins.utils.yaml import read_yaml

EXPERIMENT_FORMAT = 2
CONFIG_FILE = "config.yaml"
FRONTEND_FILE = "frontend.safetensors"
CARD_FILE = "model_card.md"
FALLBACK_FILE = "fallback.zip"

_FORMAT1_SEARCH_FILE = "inference.json"
_CAPTIONER_MANIFEST_FILE = "captioner.made_from.json"


def save_frontend(directory: Path, frontend: AbsFrontend | None) -> None:
    """Copy a frozen frontend's weights into `directory`, since their source may change.

    Other frontends have no pretrained weights, so nothing is written for them.
    """
    if isinstance(frontend, FrozenFrontend):
        metadata = {"conf": json.dumps(frontend.get_self_contained_conf())}
        with atomic_path(directory / FRONTEND_FILE) as temporary_path:
            temporary_path.write_bytes(serialize_weights(frontend.state_dict(), metadata))


def save_model_card(directory: Path, card: str) -> None:
    """Write `card` into `directory`, for models that are fine-tuned before this one is packed."""
    write_text(directory / CARD_FILE, card)


def read_experiment(directory: Path, weight_file: str | None = None) -> TrainedModel:
    """Read the captioner in the experiment `directory`, of format 1 or 2.

    Args:
        directory: The output directory of captioner training.
        weight_file: The name of the checkpoint. The default is the config's `inference_model`.

    Raises:
        CfsrError: If the directory has no readable captioner, or its frontend's weights have
            changed since training.
    """
    raw_config = _read_raw_config(directory)
    config = parse_known_settings(ModelConfig, raw_config)
    frontend_weights = None
    if config.frontend and (directory / FRONTEND_FILE).exists():
        frontend_conf, frontend_weights = _read_saved_frontend(directory / FRONTEND_FILE)
        config = replace(config, frontend=ComponentConfig(config.frontend.name, frontend_conf))
    elif config.frontend and config.frontend.name in FRONTENDS.builtin_classes:
        _require_unchanged_frontend(directory, config.frontend)
    checkpoint_path = directory / (weight_file or raw_config["inference_model"])
    weights = select_network_weights(read_checkpoint(checkpoint_path))
    card_path = directory / CARD_FILE
    card = card_path.read_text(encoding="utf-8", errors="replace") if card_path.is_file() else None
    fallback = None
    is_fine_tuned = raw_config.get("init_model") and raw_config.get("keep_init_model")
    if is_fine_tuned and config.encoder.name == "tags":
        fallback = read_fallback(directory / FALLBACK_FILE)
    return TrainedModel(checkpoint_path, config, weights, frontend_weights, card, fallback=fallback)


def _read_raw_config(directory: Path) -> dict[str, Any]:
    """Read the experiment's config, and migrate it to the current format."""
    if not (directory / CONFIG_FILE).is_file():
        raise CfsrError(
            f"{directory} is not a model directory: "
            f"it contains neither {CONFIG_FILE} nor {PACKED_MODEL_FILE}"
        )
    raw_config = read_yaml(directory / CONFIG_FILE)
    stored_format = raw_config.get("cfsr_format")
    if stored_format == 1:
        if (directory / _FORMAT1_SEARCH_FILE).exists():
            raw_config |= read_json(directory / _FORMAT1_SEARCH_FILE)
        return migrate_model_config(raw_config)
    if stored_format != EXPERIMENT_FORMAT:
        raise CfsrError(
            f"{directory}: not a captioner, or one that needs a newer release "
            f"(cfsr_format must be at most {EXPERIMENT_FORMAT}, got {stored_format!r})"
        )
    return raw_config


def _read_saved_frontend(path: Path) -> tuple[dict[str, Any], Weights]:
    """Return the constructor arguments and the weights that `save_frontend` wrote to `path`."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            frontend_conf = json.loads(file.metadata()["conf"])
        return frontend_conf, safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise CfsrError(f"{path}: corrupt ({error})") from error


def _require_unchanged_frontend(directory: Path, frontend: ComponentConfig) -> None:
    """Check a frozen frontend against the manifest, since format 1 saved no copy of its weights."""
    frontend_class = FRONTENDS.resolve_class(frontend.name)
    manifest_path = directory / _CAPTIONER_MANIFEST_FILE
    if not (issubclass(frontend_class, FrozenFrontend) and manifest_path.exists()):
        return
    recorded_identity = read_json(manifest_path)["made_from"]["front end"].get("model")
    if recorded_identity != frontend_class.get_identity(frontend.conf):
        raise CfsrError(
            f"{directory}: the frontend model {frontend.conf.get('model')} has changed or been "
            "removed since training; restore it, or train the captioner again"
        )
