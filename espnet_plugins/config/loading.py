"""Loading of config files, which can inherit from each other with `extends`."""

from pathlib import Path
from typing import Any

from espnet_plugins.config.merge import ConfPolicy, merge_configs
from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.yaml import read_yaml

PROXY_CONFIG_KEY = "proxy_config"
_EXTENDS_KEY = "extends"


def read_config(path: Path) -> dict[str, Any]:
    """Read a YAML config and merge it over the config that its `extends` key names, if any.

    `extends` and `proxy_config` (the config of proxy-space training) are relative to the file that
    contains them. The result has no `extends`, and its `proxy_config` includes that directory.

    Raises:
        CfsrError: A file is invalid, a referenced file is missing, or `extends` forms a cycle.
    """
    return _read_with_parents(path, child_paths=())


def _read_with_parents(path: Path, child_paths: tuple[Path, ...]) -> dict[str, Any]:
    """Read a config that the configs at `child_paths` extend, directly or indirectly."""
    if path.resolve() in child_paths:
        raise CfsrError(f"{path}: circular extends; a config cannot inherit from itself")
    config = read_yaml(path)
    proxy_config_name = config.get(PROXY_CONFIG_KEY)
    if proxy_config_name is not None:
        config[PROXY_CONFIG_KEY] = str(
            _resolve_reference(path, PROXY_CONFIG_KEY, proxy_config_name)
        )
    parent_name = config.pop(_EXTENDS_KEY, None)
    if parent_name is None:
        return config
    parent_path = _resolve_reference(path, _EXTENDS_KEY, parent_name)
    parent_config = _read_with_parents(parent_path, (*child_paths, path.resolve()))
    return merge_configs(parent_config, config, on_component_change=ConfPolicy.DROP_IF_CHANGED)


def _resolve_reference(config_path: Path, key: str, value: object) -> Path:
    """Return the path of the file that `key: value` names in the config at `config_path`."""
    directory = config_path.parent
    if not (isinstance(value, str) and (directory / value).is_file()):
        raise CfsrError(
            f"{config_path}: {key} must name a file relative to {directory}, got {value!r}"
        )
    return directory / value
