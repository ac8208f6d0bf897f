"""Hashes of files and of JSON values."""

import hashlib
import json
from pathlib import Path
from typing import Any

_JSON_HASH_LENGTH = 16  # hexadecimal digits


def hash_file(path: Path, algorithm: str = "sha256") -> str:
    """Return the hexadecimal hash of a file's content. `algorithm` is a `hashlib` name."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def hash_json(value: Any) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `value` serialized as JSON.

    Keys are sorted, and objects that JSON does not support are converted with `str`.

    The output must never change: stored clip ids, held-out splits, random seeds and directory
    names are derived from it.
    """
    serialized = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(serialized.encode()).hexdigest()[:_JSON_HASH_LENGTH]
