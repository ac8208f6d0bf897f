"""The keys that tell whether a stored result is from the same model, options and code."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import espnet_plugins
from espnet_plugins.inference.loading.model_files import list_model_files
from espnet_plugins.utils.filesystem import get_file_state
from espnet_plugins.utils.hashing import hash_file, hash_json
from espnet_plugins.utils.referenced_code import find_referenced_sources

if TYPE_CHECKING:
    from espnet_plugins.inference.audio2text import Audio2Text

_PACKAGE_DIRECTORY = Path(espnet_plugins.__file__).parent
# The subpackages that cannot affect a `CaptionResult`. Any other, also a new one, is hashed.
_UNRELATED_PACKAGES = frozenset(
    (
        *("cli", "workflows", "builtin_training", "pipeline", "asr_integration", "training"),
        *("report", "index", "proxy", "losses", "scoring", "metrics", "corpora", "tables"),
        "downloads",
    )
)
# The command line always passes these options, whereas a Python caller can omit them.
_UNSET_IF_EMPTY = ("ensemble", "style", "device", "precision", "allow_import")
_DESCRIPTIVE_FIELDS = ("source", "card")  # of a `TrainedModel`


def compute_model_key(audio2text: "Audio2Text", with_segments: bool) -> str:
    """Return a hash of everything but the audio that determines the results of `listen`.

    It covers the weights, the config, the options, and the source of this package and of any
    custom class. It does not cover the device, the model's path or the versions of libraries.
    """
    model = audio2text.trained_model
    custom_classes = map(pkgutil.resolve_name, model.list_external_classes())
    # Unless it is stored in the model, a tagger is loaded from a file that the user can replace.
    frontend = audio2text.extractor.frontend if audio2text.accepts_audio else None
    return hash_json(
        {
            "code": hash_package(),
            "custom code": list(map(find_referenced_sources, (type(audio2text), *custom_classes))),
            "model": _describe_value(model),
            "frontend": _describe_value(frontend),
            "search overrides": _describe_value(audio2text.search_overrides),
            "min_segment": audio2text.min_segment,
            "silence_threshold": audio2text.silence_threshold,
            "segments": with_segments,
        }
    )


def compute_signature(
    model: str | Path, options: Mapping[str, Any], with_segments: bool
) -> str | None:
    """Return a hash that changes whenever `compute_model_key` may, without loading the model.

    Args:
        model: As for `Audio2Text.from_pretrained`.
        options: Its keyword arguments.
        with_segments: As for `compute_model_key`.

    Returns:
        None for a model from the hub or with custom classes, which must be loaded to get its key.
    """
    if options.get("allow_import"):
        return None
    members = options.get("ensemble") or []
    file_states = []
    for name in (model, *([members] if isinstance(members, str | Path) else members)):
        paths = list_model_files(name)
        if paths is None:
            return None
        file_states.append([(path.absolute(), get_file_state(path)) for path in paths])
    given_options = {
        name: value for name, value in options.items() if value or name not in _UNSET_IF_EMPTY
    }
    return hash_json([hash_package(), model, given_options, with_segments, file_states])


def is_covered_by_signature(audio2text: "Audio2Text") -> bool:
    """Return False if the model's frontend loads weights that `list_model_files` does not list."""
    from espnet_plugins.models.frontends.frozen import FrozenFrontend
    from espnet_plugins.models.registry import FRONTENDS

    return not any(
        issubclass(FRONTENDS.resolve_class(member.config.frontend.name), FrozenFrontend)
        for member in audio2text.trained_model.list_members()
        if member.config.frontend
        and member.frontend_weights is None
        and not member.source.is_relative_to(_PACKAGE_DIRECTORY)
    )


@cache
def hash_package() -> str:
    """Return a hash of the source and the data files that captioning uses, `base` included."""
    directories = [
        path.parent
        for path in _PACKAGE_DIRECTORY.glob("*/__init__.py")
        if path.parent.name not in _UNRELATED_PACKAGES
    ]
    return hash_json(
        {
            path.relative_to(_PACKAGE_DIRECTORY).as_posix(): hash_file(path)
            for directory in directories
            for path in directory.rglob("[!.]*")
            if path.is_file() and path.parent.name != "__pycache__"
        }
    )


def _describe_value(value: Any) -> Any:
    """Convert a model, or any part of one, to JSON in which each tensor is a hash."""
    from torch import Tensor, nn

    from espnet_plugins.models.tag_captioner.matcher import TagMatcher
    from espnet_plugins.nn.state_dicts import hash_weights

    if isinstance(value, Tensor):
        return hash_weights({"": value})
    if isinstance(value, nn.Module):
        terms = value.terms if isinstance(value, TagMatcher) else None
        return [hash_weights(value.state_dict()), terms]
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.name not in _DESCRIPTIVE_FIELDS]
        return {name: _describe_value(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): _describe_value(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(map(_describe_value, value))
    return value
