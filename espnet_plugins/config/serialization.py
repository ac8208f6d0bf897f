"""Conversion between the settings dataclasses and the dictionaries in YAML and JSON files."""

import difflib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, get_origin

from espnet_plugins.config.constraints import NonNegativeFloat, convert_value
from espnet_plugins.config.registry import ComponentConfig, WeightedComponent
from espnet_plugins.config.schema import SettingScope
from espnet_plugins.errors import CfsrError

type ConfigDict = Mapping[str, Any]

_MIN_SUGGESTION_SIMILARITY = 0.8


def parse_settings[T](settings_class: type[T], config: ConfigDict) -> T:
    """Validate `config` and convert it to an instance of the dataclass `settings_class`.

    Raises:
        CfsrError: A key is unknown or a value is invalid.
    """
    validate_keys(settings_class, config)
    values = {}
    for field in _get_fields(settings_class):
        if _is_component(field):
            values[field.name] = _parse_component(field, config)
        elif field.name in config:
            values[field.name] = _parse_field(field, config[field.name])
    return settings_class(**values)


def parse_known_settings[T](settings_class: type[T], config: ConfigDict) -> T:
    """Parse as `parse_settings` does, but ignore unknown keys, as in ESPnet's `config.yaml`."""
    return parse_settings(settings_class, select_known_keys(settings_class, config))


def select_known_keys(settings_class: type, config: ConfigDict) -> dict[str, Any]:
    """Return the entries of `config` that are settings of `settings_class`."""
    return {key: config[key] for key in get_key_types(settings_class) if key in config}


def validate_keys(settings_class: type, keys: Iterable[str]) -> None:
    """Raise `CfsrError` for the first of `keys` that is not a setting of `settings_class`."""
    known_keys = get_key_types(settings_class)
    for key in keys:
        if key not in known_keys:
            suggestions = difflib.get_close_matches(
                str(key), known_keys, n=1, cutoff=_MIN_SUGGESTION_SIMILARITY
            )
            hint = f"did you mean {suggestions[0]!r}?" if suggestions else "remove it"
            raise CfsrError(f"unknown or unsupported setting {key!r}; {hint}")


def get_key_types(settings_class: type) -> dict[str, Any]:
    """Return the type of each config key of `settings_class`. Every mapping type is `dict`."""
    key_types: dict[str, Any] = {}
    for field in _get_fields(settings_class):
        if _is_component(field):
            key_types[field.name] = str
            key_types[f"{field.name}_conf"] = dict
        elif is_dataclass(field.type) or get_origin(field.type) in (dict, Mapping):
            key_types[field.name] = dict
        else:
            key_types[field.name] = field.type
    return key_types


def to_dict(settings: Any, scopes: Collection[SettingScope] = SettingScope) -> dict[str, Any]:
    """Convert the settings in `scopes` to a JSON-compatible config, including their defaults.

    With all scopes, this is the inverse of `parse_settings`.
    """
    config: dict[str, Any] = {}
    for field in fields(settings):
        if field.metadata.get("scope", SettingScope.WEIGHTS) not in scopes:
            continue
        value = getattr(settings, field.name)
        if _is_component(field):
            config[field.name] = value.name if value else None
            config[f"{field.name}_conf"] = dict(value.conf) if value else {}
        elif _is_weighted_components(field):
            config[field.name] = {
                label: _serialize_weighted_component(weighted) for label, weighted in value.items()
            }
        elif is_dataclass(value):
            config[field.name] = to_dict(value)
        else:
            config[field.name] = value
    # The round trip makes a deep copy and converts tuples to lists, as reading a file would.
    return json.loads(json.dumps(config))


def get_training_settings(settings: Any) -> dict[str, Any]:
    """Return the settings that affect the trained weights, and so identify an experiment."""
    return to_dict(settings, [SettingScope.WEIGHTS])


def format_value(value: Any) -> str:
    """Format a config value for a message. `...`, which marks a missing entry, is "unset"."""
    if value is ...:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _get_fields(settings_class: Any) -> tuple[Field, ...]:
    """Call `dataclasses.fields`, whose type stub does not accept a plain `type`."""
    return fields(settings_class)


def _is_component(field: Field) -> bool:
    return field.type in (ComponentConfig, ComponentConfig | None)


def _is_weighted_components(field: Field) -> bool:
    return field.type == Mapping[str, WeightedComponent]


def _parse_mapping(name: str, value: Any) -> dict[str, Any]:
    """Validate a mapping. A YAML key with no value (`None`) is an empty mapping."""
    return convert_value(name, {} if value is None else value, dict[str, Any])


def _parse_component(field: Field, config: ConfigDict) -> ComponentConfig | None:
    """Combine `<key>` and `<key>_conf`. Return `None` for a disabled optional component."""
    key = field.name
    conf_key = f"{key}_conf"
    conf = _parse_mapping(conf_key, config.get(conf_key))
    default_name = None if field.default is MISSING or field.default is None else field.default.name
    name = config.get(key, default_name)
    is_optional = field.type is not ComponentConfig
    if name is None and is_optional:
        if conf:
            raise CfsrError(
                f"{conf_key} has no effect because {key} is null; set {key} or remove {conf_key}"
            )
        return None
    return ComponentConfig(convert_value(key, name, str), conf)


def _parse_field(field: Field, value: Any) -> Any:
    """Convert the value of any field that is not a component."""
    if is_dataclass(field.type) or _is_weighted_components(field):
        return _parse_section(field, _parse_mapping(field.name, value))
    if get_origin(field.type) is tuple and isinstance(value, str | int):
        value = [value]  # a scalar is shorthand for a list of one item
    return convert_value(field.name, value, field.type)


def _parse_section(field: Field, section: ConfigDict) -> Any:
    """Parse nested settings or weighted components, prefixing errors with the field's name."""
    try:
        if isinstance(field.type, type):
            return parse_settings(field.type, section)
        return {label: _parse_weighted_component(label, entry) for label, entry in section.items()}
    except CfsrError as error:
        raise CfsrError(f"{field.name}: {error}") from error


def _parse_weighted_component(label: str, entry: Any) -> WeightedComponent:
    """Parse `label: {class: ..., weight: ..., **conf}`. The defaults are `label` and 1."""
    if not label.isidentifier():
        raise CfsrError(
            f"label {label!r} must be an identifier; use letters, digits and _, "
            "and name the class with `class:`"
        )
    conf = dict(_parse_mapping(label, entry))
    name = convert_value(f"{label}.class", conf.pop("class", label), str)
    weight = convert_value(f"{label}.weight", conf.pop("weight", 1), NonNegativeFloat)
    return WeightedComponent(ComponentConfig(name, conf), weight)


def _serialize_weighted_component(weighted: WeightedComponent) -> dict[str, Any]:
    return {"class": weighted.component.name, "weight": weighted.weight, **weighted.component.conf}
