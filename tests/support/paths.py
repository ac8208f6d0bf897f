"""Paths and file readers for tests."""

import json
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def load_json(path):
    return json.loads(path.read_text())
