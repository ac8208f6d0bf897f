"""Keep an experiment usable when the weights that initialized it change.

Those weights matter only until the first checkpoint. The manifest records their hashes, by which
they are found in the snapshot of an experiment that has since been trained for more epochs.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from espnet_plugins.config.serialization import parse_known_settings
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.loading.archive import PACKED_MODEL_FILE, read_packed_model
from espnet_plugins.inference.loading.experiment import CONFIG_FILE, read_experiment
from espnet_plugins.inference.loading.model_files import BUILTIN_TAGGERS
from espnet_plugins.inference.loading.resolver import load_model
from espnet_plugins.inference.loading.trained_model import ModelConfig, TrainedModel
from espnet_plugins.nn.state_dicts import hash_weights
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.manifest import read_manifest
from espnet_plugins.pipeline.artifacts.owned_files import list_selected_weight_files
from espnet_plugins.pipeline.experiments.snapshots import list_snapshots
from espnet_plugins.pipeline.options import RunOptions
from espnet_plugins.training.checkpoints import CHECKPOINT_FILE
from espnet_plugins.utils.hashing import hash_file
from espnet_plugins.utils.yaml import read_yaml

logger = logging.getLogger(__name__)


class InitialWeights:
    """The files of `init_param` and `init_model`, as the experiment of `options` recorded them."""

    def __init__(self, options: RunOptions) -> None:
        self._directory = options.experiment_directory
        self._is_after_training = options.starts_after_training
        self._dependencies = {}
        manifest = read_manifest(self._directory, names.CAPTIONER)
        if manifest and (manifest.is_complete or (self._directory / CHECKPOINT_FILE).exists()):
            self._dependencies = manifest.stored_dependencies
        # The hashes of `init_param`, then of the encoder's weights, then of `init_model`.
        self._hashes: list[str] = self._dependencies.get("initial weights", [])

    def load_init_model(self, name: str) -> TrainedModel:
        """Load the model `name` as it was when the experiment was fine-tuned from it.

        If that version no longer exists, the experiment's own model replaces it, provided that the
        run starts after stage 7 or that `name` is a built-in model, which a release may change.

        Raises:
            CfsrError: If the model cannot be loaded.
        """
        if name != self._dependencies.get("settings", {}).get("init_model"):
            return load_model(name)
        with suppress(CfsrError):
            if self._is_recorded_version(model := load_model(name)):
                return model
        if name in BUILTIN_TAGGERS:
            return self._read_own_model()
        for path in _list_model_versions(Path(name)):
            if path.is_file() and hash_file(path) == self._hashes[-1]:
                logger.info("%s has changed since fine-tuning; using %s", name, path)
                if path.name == PACKED_MODEL_FILE:
                    return read_packed_model(path)
                return read_experiment(path.parent, path.name)
        return self._read_own_model() if self._is_after_training else load_model(name)

    def hash_files(self, paths: Sequence[Path]) -> list[str]:
        """Return the hash of each file, or its recorded hash if a change to it has no effect.

        Args:
            paths: The files of `init_param`, of the pretrained encoder and of `init_model`.
        """
        if len(paths) != len(self._hashes):
            return [hash_file(path) for path in paths]
        return [
            recorded_hash if self._is_superseded(path, recorded_hash) else hash_file(path)
            for path, recorded_hash in zip(paths, self._hashes, strict=True)
        ]

    def _is_recorded_version(self, model: TrainedModel) -> bool:
        """Return whether `model` has the recorded file and the recorded type of frontend."""
        # The name of a built-in model selects its frontend, so the file does not determine it.
        frontend_name = model.config.frontend.name if model.config.frontend else None
        has_same_frontend = frontend_name == self._dependencies["settings"]["frontend"]
        return has_same_frontend and hash_file(model.source) == self._hashes[-1]

    def _is_superseded(self, path: Path, recorded_hash: str) -> bool:
        """Return whether `path` need not match `recorded_hash` any longer."""
        if self._is_after_training or path.parent == self._directory:  # see `_read_own_model`
            return True
        versions = (directory / path.name for directory in list_snapshots(path.parent))
        return any(
            version.is_file() and hash_file(version) == recorded_hash for version in versions
        )

    def _read_own_model(self) -> TrainedModel:
        """Return the experiment's model, which has the architecture and card of `init_model`."""
        weight_paths = [
            path for path in list_selected_weight_files(self._directory) if path.exists()
        ]
        model = read_experiment(self._directory, weight_paths[0].name if weight_paths else None)
        # `read_experiment` makes the frontend self-contained, but the features keep their key only
        # if it is configured, and its weights are identified, as they were in training.
        config = parse_known_settings(ModelConfig, read_yaml(self._directory / CONFIG_FILE))
        weights = model.frontend_weights
        if weights and hash_weights(weights) != self._dependencies["front end"].get("model"):
            weights = None
        return replace(model, config=config, frontend_weights=weights)


def locate_model(name: str, model: TrainedModel) -> str:
    """Return the name by which the trainer finds `model`, which `load_init_model` returned."""
    is_in_experiment = (model.source.parent / CONFIG_FILE).is_file()
    if not is_in_experiment or Path(name) in (model.source, model.source.parent):
        return name
    return str(model.source if model.source.name == PACKED_MODEL_FILE else model.source.parent)


def _list_model_versions(model_path: Path) -> Iterator[Path]:
    """Yield the files that `model_path`, an experiment or its `model.zip`, may have resolved to."""
    directory = model_path.parent if model_path.name == PACKED_MODEL_FILE else model_path
    for version_directory in (directory, *list_snapshots(directory)):
        yield version_directory / PACKED_MODEL_FILE
        yield from list_selected_weight_files(version_directory)
