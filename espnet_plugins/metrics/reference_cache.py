"""Locate the cache files that metrics derive from a set of references."""

from collections.abc import Sequence
from pathlib import Path

from espnet_plugins.utils.filesystem import get_cache_directory
from espnet_plugins.utils.hashing import hash_json

_CACHE_VERSION = 1


def get_reference_cache_path(references: Sequence[Sequence[str]], file_name: str) -> Path:
    """Return the path of the cache file `file_name` for the distinct captions in `references`.

    Callers replace the file atomically, so concurrent runs need no lock.
    """
    captions = sorted({caption for clip in references for caption in clip})
    return get_cache_directory() / f"references-v{_CACHE_VERSION}" / hash_json(captions) / file_name
