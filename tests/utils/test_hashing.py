"""`hash_json`, from whose output stored ids and directory names are derived."""

import hashlib
from pathlib import Path

from espnet_plugins.utils.hashing import hash_json


def test_hash_json_is_sha256_prefix_of_sorted_ascii_json():
    value = {"b": (1, 0.5, None), "a": Path("café/x.wav")}
    serialized = rb'{"a": "caf\u00e9/x.wav", "b": [1, 0.5, null]}'
    assert hash_json(value) == hashlib.sha256(serialized).hexdigest()[:16]
