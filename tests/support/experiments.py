"""Helpers for tests of experiment directories, including those stored by earlier releases."""

import contextlib
import tarfile

from espnet_plugins.cli.main import main
from espnet_plugins.utils.filesystem import get_file_state
from support.paths import REPOSITORY_ROOT


def extract_fixture(name, directory):
    """Extract `tests/fixtures/<name>.tar.xz` to `directory`, and return `directory`."""
    with tarfile.open(REPOSITORY_ROOT / f"tests/fixtures/{name}.tar.xz") as archive:
        archive.extractall(directory, filter="fully_trusted")  # it contains absolute links
    return directory


def get_file_states(directory, *patterns):
    """Map each file that matches a glob pattern to a state that changes when it is rewritten."""
    paths = (path for pattern in patterns for path in directory.glob(pattern))
    return {path: get_file_state(path) for path in paths if path.is_file()}


def run_cfsr(directory, *arguments):
    """Run `cfsr <arguments>` in `directory`, in this process, and return its exit code."""
    with contextlib.chdir(directory):
        return main([str(argument) for argument in arguments])
