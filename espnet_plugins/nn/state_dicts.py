"""Reading, validation and serialization of state dicts.

Reading a checkpoint never executes code from it, and loading never leaves a weight uninitialized.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from espnet_plugins.errors import CfsrError, format_list

_MAX_ERRORS_SHOWN = 8
_NUMPY_DTYPE_CODES = "?bBhHiIlLefdSU"  # booleans, integers, floats and strings


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a file that `torch.save` wrote onto the CPU, with `weights_only=True`.

    Raises:
        CfsrError: If the file is missing or corrupt, or is not a dictionary of plain data.
    """
    if not path.is_file():
        raise CfsrError(f"{path}: no such file")
    try:
        with torch.serialization.safe_globals(_list_numpy_globals()):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a corrupt pickle can raise any exception type
        raise CfsrError(f"{path}: corrupt, or not a weights-only checkpoint") from error
    if not isinstance(checkpoint, dict):
        raise CfsrError(f"{path}: expected a state dict, got {type(checkpoint).__name__}")
    return checkpoint


def serialize_weights(
    weights: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> bytes:
    """Return `weights` and `metadata` in the safetensors format."""
    # safetensors rejects tensors that share storage, such as tied embeddings.
    copies = {key: tensor.cpu().contiguous().clone() for key, tensor in weights.items()}
    return safetensors.torch.save(copies, metadata)


def hash_weights(weights: Mapping[str, Tensor]) -> str:
    """Return the hexadecimal SHA-256 hash of the serialized `weights`."""
    return hashlib.sha256(serialize_weights(weights)).hexdigest()


def are_weights_equal(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    """Return whether two state dicts have the same keys and values."""
    return first.keys() == second.keys() and all(
        torch.equal(first[key], second[key]) for key in first
    )


def load_weights(module: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Validate `weights` and load them into `module`. Error messages name `source`.

    Raises:
        CfsrError: If a weight is missing, unexpected, of another shape or not finite.
    """
    shapes = {key: tensor.shape for key, tensor in module.state_dict().items()}
    validate_weights(shapes, weights, source)
    module.load_state_dict(weights)


def validate_weights(
    shapes: Mapping[str, torch.Size], weights: Mapping[str, Tensor], source: object
) -> None:
    """Check `weights` against the expected keys and `shapes`. Error messages name `source`.

    Raises:
        CfsrError: If a weight is missing, unexpected, of another shape or not finite.
    """
    errors = [f"{key} is missing" for key in shapes if key not in weights]
    for key, value in weights.items():
        if key not in shapes or not isinstance(value, Tensor):
            errors.append(f"{key} is unexpected")
        elif value.shape != shapes[key]:
            errors.append(f"{key} has shape {tuple(value.shape)}, expected {tuple(shapes[key])}")
        elif not value.sum(dtype=torch.float32).isfinite():  # a float16 sum could overflow
            errors.append(f"{key} is not finite")
    if errors:
        heading = f"{source}: {len(errors)} weight(s) do not match the model"
        raise CfsrError(format_list(heading, errors[:_MAX_ERRORS_SHOWN]))


def _list_numpy_globals() -> list[Any]:
    """List the globals that unpickle NumPy arrays and scalars, which PANN's checkpoints contain."""
    constructors: list[Any] = [np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]]
    numpy1_aliases = [
        (constructor, f"numpy.core.multiarray.{constructor.__name__}")
        for constructor in constructors
    ]
    dtype_classes = [type(np.dtype(code)) for code in _NUMPY_DTYPE_CODES]
    return [np.ndarray, np.dtype, *constructors, *numpy1_aliases, *dtype_classes]
