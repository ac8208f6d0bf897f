"""YAML loading that rejects duplicate keys."""

from pathlib import Path
from typing import Any

import yaml

from espnet_plugins.errors import CfsrError

_MERGE_TAG = "tag:yaml.org,2002:merge"  # the `<<` key, which may be repeated


class _UniqueKeyLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A safe loader that raises on a duplicate key, where PyYAML keeps the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen_keys = set()
        for key_node, _ in node.value:
            if not isinstance(key_node, yaml.ScalarNode) or key_node.tag == _MERGE_TAG:
                continue
            if key_node.value in seen_keys:
                line_number = key_node.start_mark.line + 1
                raise CfsrError(f"line {line_number}: duplicate key {key_node.value!r}; remove one")
            seen_keys.add(key_node.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file whose top level is a mapping.

    Raises:
        CfsrError: The file is invalid YAML, has a duplicate key or is not a mapping.
    """
    try:
        document = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except CfsrError as error:
        raise CfsrError(f"{path}, {error}") from error
    except yaml.YAMLError as error:
        raise CfsrError(f"{path}: invalid YAML ({error})") from error
    if not isinstance(document, dict):
        received = "an empty file" if document is None else type(document).__name__
        raise CfsrError(f"{path}: the top level must be a mapping (`key: value`), got {received}")
    return document
