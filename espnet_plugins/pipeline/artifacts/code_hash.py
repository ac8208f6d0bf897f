"""Hash the source of users' classes, so that editing one makes its artifacts stale."""

import ast
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from espnet_plugins.config.registry import ComponentConfig, Registry
from espnet_plugins.models.registry import LANGUAGE_MODELS
from espnet_plugins.pipeline.artifacts.dependencies import CODE_KEY, REFERENCED_CODE_KEY
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.referenced_code import (
    LIBRARY_PACKAGES,
    find_referenced_sources,
)


def hash_custom_code(
    *components: tuple[Registry, ComponentConfig | None],
) -> dict[str, dict[str, str]]:
    """Return the dependencies on the code of the custom classes among `components`.

    Args:
        components: Pairs of a registry and a component to look up in it, or None if disabled.

    Returns:
        Two mappings from class path to hash: `code` covers the class and its bases, and
        `referenced code` also all that they use. The result is `{}` if all classes are built in.
        Comments and formatting do not affect a hash.
    """
    dependencies: dict[str, dict[str, str]] = defaultdict(dict)
    for registry, component in components:
        if component is None:
            continue
        custom_classes = [
            cls
            for cls in registry.resolve_class(component.name).__mro__
            if cls.__module__.partition(".")[0] not in LIBRARY_PACKAGES
        ]
        if not (sources := _get_class_sources(custom_classes)):
            continue
        # Release 0.2.0 recorded no `code` of a language model, so adding it would make runs stale.
        if registry is not LANGUAGE_MODELS:
            dependencies[CODE_KEY][component.name] = hash_json(sources)
        referenced_sources = find_referenced_sources(custom_classes[0])
        dependencies[REFERENCED_CODE_KEY][component.name] = hash_json([sources, referenced_sources])
    return dict(dependencies)


def _get_class_sources(classes: Iterable[type]) -> list[str]:
    """Return the normalized source of each of `classes`."""
    sources = []
    for cls in classes:
        with suppress(OSError, TypeError, SyntaxError):  # a compiled class has no source
            source = textwrap.dedent(inspect.getsource(cls))
            sources.append(ast.unparse(ast.parse(source)))
    return sources
