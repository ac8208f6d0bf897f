"""Build and compare dependencies: the JSON mapping of all that determines an artifact's content.

The keys of these mappings are stored in manifests, and their hashes name directories such as
`exp/proxy_<key>`. Renaming a key makes every stored artifact stale.
"""

import json
from collections.abc import Collection
from typing import Any

from espnet_plugins.config.merge import find_differences
from espnet_plugins.config.schema import CaptionerSettings, ProxySettings
from espnet_plugins.config.serialization import ConfigDict, format_value, get_training_settings

CODE_KEY = "code"
REFERENCED_CODE_KEY = "referenced code"  # release 0.2.0 did not record it
_SETTINGS_PREFIX = "settings."


def serialize_captioner_settings(settings: CaptionerSettings) -> dict[str, Any]:
    """Return the captioner's `settings` dependency.

    It omits `encoder_conf.pretrained_path`, because the hash of that file is a dependency of its
    own and moving the file must not make an experiment stale.
    """
    serialized = get_training_settings(settings)
    serialized["encoder_conf"].pop("pretrained_path", None)
    return serialized


def serialize_proxy_settings(settings: ProxySettings) -> dict[str, Any]:
    """Return the proxy space's `settings` dependency.

    It omits `word_embedding`, because the key of the word vectors is a dependency of its own.
    """
    serialized = get_training_settings(settings)
    del serialized["word_embedding"]
    return serialized


def fill_unrecorded_keys(
    stored: ConfigDict, expected: ConfigDict, keys: Collection[str]
) -> dict[str, Any]:
    """Return `stored` with those of `keys` that only `expected` has, at any depth."""
    filled = dict(stored)
    for key, expected_value in expected.items():
        if key not in stored and key in keys:
            filled[key] = expected_value
        elif isinstance(stored.get(key), dict) and isinstance(expected_value, dict):
            filled[key] = fill_unrecorded_keys(stored[key], expected_value, keys)
    return filled


def describe_changes(stored: ConfigDict, expected: ConfigDict) -> dict[str, str]:
    """Map the dotted key of each dependency that differs to a description for error messages.

    A setting is described with both of its values. Other dependencies are hashes, so only their
    key is given.
    """
    # The JSON round trip makes tuples compare equal to the lists that they are stored as.
    stored, expected = json.loads(json.dumps([stored, expected]))
    descriptions = {}
    for key, old_value, new_value in find_differences(stored, expected):
        if key.startswith(_SETTINGS_PREFIX):
            values = f"was {format_value(old_value)}, now {format_value(new_value)}"
            descriptions[key] = f"{key.removeprefix(_SETTINGS_PREFIX)} ({values})"
        else:
            descriptions[key] = key
    return descriptions
