"""Resolve a model name or path to a trained model."""

from collections.abc import Sequence
from pathlib import Path

from espnet_plugins.downloads.huggingface import download_hub_file
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.loading.archive import PACKED_MODEL_FILE, read_packed_model
from espnet_plugins.inference.loading.builtin import load_builtin_model
from espnet_plugins.inference.loading.experiment import read_experiment
from espnet_plugins.inference.loading.model_files import BUILTIN_TAGGERS
from espnet_plugins.inference.loading.trained_model import TrainedModel


def load_model(name: str | Path) -> TrainedModel:
    """Load a built-in model, a packed model, an experiment directory or a Hugging Face repository.

    Only a `str` can name a built-in model or a repository: `Path("base")` and `"./base"` are paths.

    Raises:
        CfsrError: If `name` does not resolve to a readable model.
    """
    if isinstance(name, str) and name in BUILTIN_TAGGERS:
        return load_builtin_model(name)
    path = Path(name)
    if path.is_dir():
        # Prefer the packed model, so that a directory and its archive give the same captions.
        if (path / PACKED_MODEL_FILE).exists():
            return read_packed_model(path / PACKED_MODEL_FILE)
        return read_experiment(path)
    if path.exists():
        return read_packed_model(path)
    if not (isinstance(name, str) and _is_repository_id(name)):
        raise CfsrError(f"{name}: no such file or directory")
    try:
        archive_path = download_hub_file(name, PACKED_MODEL_FILE)
    except Exception as error:  # The errors of huggingface_hub have no common base class.
        raise CfsrError(
            f"{name}: neither a path nor a Hugging Face repository with a {PACKED_MODEL_FILE} "
            f"({error})"
        ) from error
    return read_packed_model(archive_path)


def add_ensemble_members(
    model: TrainedModel, names: str | Path | Sequence[str | Path]
) -> TrainedModel:
    """Return the ensemble of `model` and the models `names`, or `model` if there are none.

    Raises:
        CfsrError: If a name does not resolve to a readable model, or the models are incompatible.
    """
    names = [names] if isinstance(names, str | Path) else names
    if not names:
        return model
    from espnet_plugins.inference.loading.ensemble import build_ensemble  # to keep start-up fast

    return build_ensemble([model, *map(load_model, names)])


def _is_repository_id(name: str) -> bool:
    """Return whether `name` looks like `owner/repository` and not like a mistyped local path."""
    path = Path(name)
    return len(path.parts) == 2 and path.suffix != ".zip" and not path.parent.exists()
