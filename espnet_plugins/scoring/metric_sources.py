"""Hashes of a custom metric's source files, which show whether a saved result is outdated."""

import inspect
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from espnet_plugins.utils.hashing import hash_file

_PACKAGE_NAME = "espnet_plugins"
_LIBRARY_PATH_NAMES = ("stdlib", "purelib", "platlib")


def hash_metric_sources(metric_class: type) -> dict[str, str]:
    """Return the SHA-256 by path of the class's module and of the user's modules that it imports.

    The result is empty for a built-in metric.
    """
    library_directories = tuple(sysconfig.get_path(name) for name in _LIBRARY_PATH_NAMES)
    hashes: dict[str, str] = {}
    metric_module = sys.modules.get(metric_class.__module__)
    pending_modules = [metric_module]
    while pending_modules:
        module = pending_modules.pop()
        path = getattr(module, "__file__", None)
        if not (module and path) or path in hashes or module.__name__.startswith(_PACKAGE_NAME):
            continue
        is_library = module is not metric_module and path.startswith(library_directories)
        if not is_library and Path(path).is_file():
            hashes[path] = hash_file(Path(path))
            pending_modules += map(_get_defining_module, vars(module).values())
    return hashes


def has_changed_source(source_hashes: Mapping[str, str]) -> bool:
    """Return whether one of the files still exists but has another hash. Nothing is imported."""
    return any(
        Path(path).is_file() and hash_file(Path(path)) != digest
        for path, digest in source_hashes.items()
    )


def _get_defining_module(value: object) -> ModuleType | None:
    if inspect.ismodule(value):
        return value
    return sys.modules.get(getattr(value, "__module__", ""))
