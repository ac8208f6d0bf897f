"""Merging and comparison of config dictionaries."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from espnet_plugins.config.serialization import ConfigDict


class ConfPolicy(Enum):
    """What `merge_configs` does with the base's `<key>_conf` when the overrides set `<key>`.

    Attributes:
        KEEP: Always keep it. For values that are layered over defaults.
        DROP_IF_DISABLED: Drop it if `<key>` is set to `None`. For the command line, where
            `--decoder gated_lstm` keeps the config's `decoder_conf`.
        DROP_IF_CHANGED: Drop it if the base has another value for `<key>`. For `extends` and
            fine-tuning, where the base's arguments belong to the base's class.
        REPLACE: As `DROP_IF_CHANGED`, but a mapping in the overrides replaces the base's instead
            of being merged into it. For training phases, whose `optim_conf` is complete.
    """

    KEEP = auto()
    DROP_IF_DISABLED = auto()
    DROP_IF_CHANGED = auto()
    REPLACE = auto()


def merge_configs(
    base: ConfigDict, overrides: ConfigDict, *, on_component_change: ConfPolicy
) -> dict[str, Any]:
    """Return `base` updated with `overrides`, without modifying either.

    Nested mappings are merged recursively, except under `ConfPolicy.REPLACE`. Any other value,
    including a list, is replaced. `on_component_change` applies to top-level keys only.
    """
    dropped_keys = {
        f"{key}_conf"
        for key, value in overrides.items()
        if _should_drop_conf(base.get(key, value), value, on_component_change)
    }
    merged = {key: value for key, value in base.items() if key not in dropped_keys}
    is_recursive = on_component_change is not ConfPolicy.REPLACE
    for key, value in overrides.items():
        if is_recursive and isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = merge_configs(merged[key], value, on_component_change=ConfPolicy.KEEP)
        else:
            merged[key] = value
    return merged


def find_differences(old: ConfigDict, new: ConfigDict) -> Iterator[tuple[str, Any, Any]]:
    """Yield `(dotted_key, old_value, new_value)` for each entry that differs, sorted by key.

    An entry that is missing from one config has the value `...` there.
    """
    for key in sorted(old.keys() | new.keys()):
        old_value = old.get(key, ...)
        new_value = new.get(key, ...)
        if isinstance(old_value, dict) and isinstance(new_value, dict):
            for nested_key, nested_old, nested_new in find_differences(old_value, new_value):
                yield f"{key}.{nested_key}", nested_old, nested_new
        elif old_value != new_value:
            yield key, old_value, new_value


def _should_drop_conf(old_value: Any, new_value: Any, policy: ConfPolicy) -> bool:
    """Return whether changing `<key>` from `old_value` to `new_value` discards `<key>_conf`."""
    match policy:
        case ConfPolicy.KEEP:
            return False
        case ConfPolicy.DROP_IF_DISABLED:
            return new_value is None
        case ConfPolicy.DROP_IF_CHANGED | ConfPolicy.REPLACE:
            return new_value != old_value
