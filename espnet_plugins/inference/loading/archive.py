"""Write and read packed models: zip archives of JSON, safetensors and a Markdown model card.

An archive is read in memory, so loading one neither runs code nor writes files.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.serialization import parse_known_settings, to_dict
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.loading.trained_model import (
    Fallback,
    ModelConfig,
    TrainedModel,
    Weights,
    select_network_weights,
)
from espnet_plugins.inference.loading.training_audio import (
    TRAINING_AUDIO_FILE,
    collect_training_audio,
)
from espnet_plugins.migrations.model_config import migrate_model_config
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.frontends.frozen import FrozenFrontend
from espnet_plugins.models.registry import strip_pretrained_weights
from espnet_plugins.models.tag_captioner.matcher import TagMatcher
from espnet_plugins.nn.state_dicts import serialize_weights
from espnet_plugins.utils.filesystem import atomic_path
from espnet_plugins.utils.limits import MAX_PACKED_MODEL_BYTES

# Format 3 adds a matcher and a fallback, and format 4 adds ensembles. A model is written in the
# oldest format that can store it.
ARCHIVE_FORMAT = 4
_FALLBACK_ARCHIVE_FORMAT = 3
_PLAIN_ARCHIVE_FORMAT = 2
PACKED_MODEL_FILE = "model.zip"

_MANIFEST_MEMBER = "model.json"
_WEIGHTS_MEMBER = "model.safetensors"
_FRONTEND_MEMBER = "frontend.safetensors"
_CARD_MEMBER = "README.md"
_MATCHER_MEMBER = "matcher.safetensors"
# The members of a fallback are those of a model, with this prefix, and its anchors.
_FALLBACK_PREFIX = "fallback/"
_ANCHORS_MEMBER = "anchors.safetensors"
# An ensemble's first model has no prefix, and the others have this one, with their index. The
# first manifest lists which model stores each model's frontend, so equal ones are stored once.
_ENSEMBLE_PREFIX = "ensemble/{index}/"
_FRONTEND_OWNERS_KEY = "frontend_owners"
_MAX_TEXT_MEMBER_BYTES = 64 * 2**20
_MAX_WEIGHTS_MEMBER_BYTES = MAX_PACKED_MODEL_BYTES // 2
_CORRUPT_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class _UnsupportedArchiveError(Exception):
    """The archive may be intact, but is too new or too large to load."""


def pack_model(
    model: TrainedModel, path: Path, *, include_frontend: bool = True, half_precision: bool = False
) -> None:
    """Write `model` to the zip archive `path`. The same model always gives the same bytes.

    Args:
        model: The model. Its card, if it has one, is stored as `README.md`.
        path: The archive, which is replaced atomically.
        include_frontend: Whether to store the frontend's weights. Without them, the frontend
            fetches its pretrained weights by name when the model is used, and the record of the
            training audio is omitted too.
        half_precision: Whether to store the networks in float16. They still load as float32.

    Raises:
        CfsrError: If the archive would be too large to load.
    """
    first_model, *other_models = (
        _prepare_model(single_model, include_frontend, half_precision)
        for single_model in model.list_members()
    )
    members = _serialize_model(replace(first_model, other_members=tuple(other_models)))
    if include_frontend and (training_audio := collect_training_audio(model)).all_clips:
        members[TRAINING_AUDIO_FILE] = training_audio.serialize()
    if (size_bytes := sum(map(len, members.values()))) > MAX_PACKED_MODEL_BYTES:
        raise CfsrError(
            f"{path}: would have {size_bytes} bytes, over the limit of {MAX_PACKED_MODEL_BYTES}; "
            "pack fewer or smaller models"
        )
    _write_archive(path, members)


def read_packed_model(path: Path) -> TrainedModel:
    """Read the packed model at `path`, of format 1 to 4.

    Raises:
        CfsrError: If the file is corrupt, is not a packed model, has a newer format, or exceeds
            the size limit.
    """
    with _open_archive(path) as archive:
        model = _read_model(archive, path, prefix="")
        if frontend_owners := _read_manifest(archive, prefix="").get(_FRONTEND_OWNERS_KEY):
            return _read_ensemble(archive, model, frontend_owners)
        return model


def write_fallback(fallback: Fallback, path: Path) -> None:
    """Write `fallback` atomically to `path`, as a packed model with one more member."""
    _write_archive(path, _serialize_fallback(fallback))


def read_fallback(path: Path) -> Fallback:
    """Read the file that `write_fallback` wrote. It raises the errors of `read_packed_model`."""
    with _open_archive(path) as archive:
        return _read_fallback(archive, path, prefix="")


def _prepare_model(
    model: TrainedModel, include_frontend: bool, half_precision: bool
) -> TrainedModel:
    """Return a single `model` with the config and the weights to store. See `pack_model`."""
    config = replace(model.config, encoder=strip_pretrained_weights(model.config.encoder))
    networks = model.build_networks()
    if half_precision:
        networks = networks.half()
    frontend_weights = None
    if config.frontend and include_frontend:
        frontend = model.build_frontend()
        frontend_weights = frontend.state_dict()
        if isinstance(frontend, FrozenFrontend):
            frontend_conf = frontend.get_self_contained_conf()
            config = replace(config, frontend=ComponentConfig(config.frontend.name, frontend_conf))
    weights = networks.state_dict()
    return replace(model, config=config, weights=weights, frontend_weights=frontend_weights)


def _serialize_model(model: TrainedModel) -> dict[str, bytes]:
    """Return the content of each archive member of `model`, by name."""
    members = {_WEIGHTS_MEMBER: serialize_weights(model.weights)}
    if model.frontend_weights is not None:
        members[_FRONTEND_MEMBER] = serialize_weights(model.frontend_weights)
    manifest = {"format": _select_format(model), "config": to_dict(model.config)}
    frontend_owners = model.find_frontend_owners()
    if model.other_members:
        manifest[_FRONTEND_OWNERS_KEY] = frontend_owners
    members[_MANIFEST_MEMBER] = json.dumps(manifest, indent=1).encode()
    if model.card is not None:
        members[_CARD_MEMBER] = model.card.encode()
    if model.matcher:
        members[_MATCHER_MEMBER] = model.matcher.serialize()
    if model.fallback:
        for name, content in _serialize_fallback(model.fallback).items():
            members[_FALLBACK_PREFIX + name] = content
    for index, other_model in enumerate(model.other_members, 1):
        if frontend_owners[index] != index:
            other_model = replace(other_model, frontend_weights=None)
        for name, content in _serialize_model(other_model).items():
            members[_ENSEMBLE_PREFIX.format(index=index) + name] = content
    return members


def _select_format(model: TrainedModel) -> int:
    """Return the oldest archive format that can store `model`."""
    if model.other_members:
        return ARCHIVE_FORMAT
    return _FALLBACK_ARCHIVE_FORMAT if model.matcher or model.fallback else _PLAIN_ARCHIVE_FORMAT


def _serialize_fallback(fallback: Fallback) -> dict[str, bytes]:
    """Return the content of each archive member of `fallback`, by name."""
    anchors = serialize_weights({"anchors": fallback.anchors})
    return {**_serialize_model(fallback.model), _ANCHORS_MEMBER: anchors}


def _write_archive(path: Path, members: Mapping[str, bytes]) -> None:
    """Write `members` atomically to an uncompressed zip archive."""
    with atomic_path(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # ZipInfo has a fixed timestamp.


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open the archive at `path`, and convert the errors of reading it to `CfsrError`."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except FileNotFoundError as error:
        raise CfsrError(f"{path}: no such file") from error
    except _UnsupportedArchiveError as error:
        raise CfsrError(f"{path}: {error}") from error
    except _CORRUPT_ARCHIVE_ERRORS as error:
        raise CfsrError(f"{path}: corrupt, or not a packed model ({error})") from error


def _read_manifest(archive: zipfile.ZipFile, prefix: str) -> dict[str, Any]:
    """Read the manifest of the model whose members start with `prefix` in `archive`."""
    manifest = json.loads(_read_member(archive, prefix + _MANIFEST_MEMBER, _MAX_TEXT_MEMBER_BYTES))
    if manifest["format"] not in range(1, ARCHIVE_FORMAT + 1):
        raise _UnsupportedArchiveError(
            f"format {manifest['format']} needs a newer release; "
            f"this one reads formats up to {ARCHIVE_FORMAT}"
        )
    return manifest


def _read_model(archive: zipfile.ZipFile, path: Path, prefix: str) -> TrainedModel:
    """Read the model whose members start with `prefix` in `archive`, whose location is `path`."""
    manifest = _read_manifest(archive, prefix)
    raw_config = manifest["config"]
    weights = _read_weights(archive, prefix + _WEIGHTS_MEMBER)
    if manifest["format"] == 1:
        raw_config = migrate_model_config(raw_config)
        weights = select_network_weights(weights)
    model = TrainedModel(path, parse_known_settings(ModelConfig, raw_config), weights)

    names = archive.namelist()
    if (name := prefix + _FRONTEND_MEMBER) in names:
        model = replace(model, frontend_weights=_read_weights(archive, name))
    if (name := prefix + _CARD_MEMBER) in names:
        card = _read_member(archive, name, _MAX_TEXT_MEMBER_BYTES).decode(errors="replace")
        model = replace(model, card=card)
    if (name := prefix + _MATCHER_MEMBER) in names:
        content = _read_member(archive, name, _MAX_TEXT_MEMBER_BYTES)
        model = replace(model, matcher=TagMatcher.deserialize(content))
    if prefix + _FALLBACK_PREFIX + _MANIFEST_MEMBER in names:
        model = replace(model, fallback=_read_fallback(archive, path, prefix + _FALLBACK_PREFIX))
    return model


def _read_ensemble(
    archive: zipfile.ZipFile, first_model: TrainedModel, frontend_owners: list[int]
) -> TrainedModel:
    """Read the other models of the ensemble in `archive`, and add them to `first_model`."""
    _validate_total_size(archive)
    models = [first_model]
    for index, owner in enumerate(frontend_owners[1:], 1):
        model = _read_model(archive, first_model.source, _ENSEMBLE_PREFIX.format(index=index))
        if model.config.token_list != first_model.config.token_list:
            raise ValueError(f"model {index} of the ensemble has other tokens than the first")
        if owner != index:
            model = replace(model, frontend_weights=models[owner].frontend_weights)
        models.append(model)
    return replace(first_model, other_members=tuple(models[1:]))


def _validate_total_size(archive: zipfile.ZipFile) -> None:
    """Limit an archive with any number of models, which a limit on each member does not bound."""
    size_bytes = sum(member.file_size for member in archive.infolist())
    if size_bytes > MAX_PACKED_MODEL_BYTES:
        raise _UnsupportedArchiveError(
            f"it unpacks to {size_bytes} bytes, over the limit of {MAX_PACKED_MODEL_BYTES}"
        )


def _read_fallback(archive: zipfile.ZipFile, path: Path, prefix: str) -> Fallback:
    """Read the fallback whose members start with `prefix` in `archive`."""
    _validate_total_size(archive)
    anchors = _read_weights(archive, prefix + _ANCHORS_MEMBER)["anchors"]
    if anchors.shape[1:] != (NUM_AUDIOSET_CLASSES,) or not len(anchors):
        raise ValueError(f"anchors have the shape {tuple(anchors.shape)}")
    return Fallback(_read_model(archive, path, prefix), anchors)


def _read_weights(archive: zipfile.ZipFile, name: str) -> Weights:
    """Read the safetensors member `name`."""
    return safetensors.torch.load(_read_member(archive, name, _MAX_WEIGHTS_MEMBER_BYTES))


def _read_member(archive: zipfile.ZipFile, name: str, max_bytes: int) -> bytes:
    """Read the member `name`, unless its uncompressed size exceeds `max_bytes`."""
    size_bytes = archive.getinfo(name).file_size
    if size_bytes > max_bytes:
        raise _UnsupportedArchiveError(
            f"{name} unpacks to {size_bytes} bytes, over the limit of {max_bytes}"
        )
    with archive.open(name) as member:
        return member.read(size_bytes)
