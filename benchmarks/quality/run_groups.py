"""Group the experiment directories of a sweep by their settings."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path


def group_by_settings(experiment_directories: Iterable[Path]) -> dict[str, list[Path]]:
    """Group the directories whose names differ only in `_seed<N>`, in order of first occurrence."""
    groups = defaultdict(list)
    for directory in experiment_directories:
        groups[re.sub(r"_seed\d+$", "", directory.name)].append(directory)
    return dict(groups)
