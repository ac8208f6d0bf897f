"""Only an edit to the code that a custom class uses makes its artifacts stale."""

import importlib
import linecache
import sys

import pytest

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.losses.registry import LOSSES
from espnet_plugins.pipeline.artifacts.artifact import Artifact, ArtifactStatus
from espnet_plugins.pipeline.artifacts.code_hash import hash_custom_code

SOURCES = {
    "lab_loss.py": """
import lab_tools.scaling as scaling
from espnet_plugins.losses.base import CaptionLoss
from lab_tools import reexported
from lab_tools.starred import *

TABLE = {}
TABLE["key"] = "item"

def helper():
    return "same module", TABLE

def unused():
    return "unused function"

class Loss(CaptionLoss):
    def forward(self, batch):
        from lab_tools import lazy
        return helper(), scaling.scale(), reexported(), starred(), lazy.compute()

if __name__ == "__main__":
    print(Loss(), "main block")
""",
    "lab_tools/__init__.py": "from .inner import reexported",
    "lab_tools/inner.py": "def reexported(): return 'reexport' or reexported()",
    "lab_tools/starred.py": "def starred(): return 'star import'",
    "lab_tools/lazy.py": "def compute(): return 'local import'",
    "lab_tools/scaling.py": """
FACTOR = "constant"
def scale(): return FACTOR  # a comment
def other(): return "unused attribute"
""",
}


@pytest.fixture
def hash_edited_code(tmp_path, monkeypatch):
    """A function that returns the dependencies of `Loss`, with `text` edited in the sources."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "lab_tools").mkdir()

    def hash_code(text=None):
        for name, source in SOURCES.items():
            edited_source = source.replace(text, f"{text[:-1]}!{text[-1]}") if text else source
            (tmp_path / name).write_text(edited_source)
        importlib.invalidate_caches()
        linecache.clearcache()
        dependencies = hash_custom_code((LOSSES, ComponentConfig("lab_loss.Loss")))
        for name in [name for name in sys.modules if name.startswith(("lab_loss", "lab_tools"))]:
            del sys.modules[name]
        return dependencies

    return hash_code


@pytest.mark.parametrize(
    "text", ["same module", '"item"', '"constant"', "'reexport'", "star import", "local import"]
)
def test_hash_custom_code_with_edited_helper_changes(hash_edited_code, text):
    assert hash_edited_code(text) != hash_edited_code()


@pytest.mark.parametrize("text", ["unused function", "unused attribute", "a comment", "main block"])
def test_hash_custom_code_with_edit_to_unused_code_is_unchanged(hash_edited_code, text):
    assert hash_edited_code(text) == hash_edited_code()


def test_released_artifact_is_up_to_date_until_helper_is_edited(hash_edited_code, tmp_path):
    def create_artifact(code_dependencies):
        dependencies = {"front end": code_dependencies}
        return Artifact(
            stage=2, name="example", directory=tmp_path, dependencies=dependencies, build=list
        )

    create_artifact({"code": hash_edited_code()["code"]}).build_if_stale()
    artifact = create_artifact(hash_edited_code())
    assert artifact.get_status() is ArtifactStatus.UP_TO_DATE
    artifact.build_if_stale()
    assert create_artifact(hash_edited_code("same module")).get_status() is ArtifactStatus.STALE
