"""Artifact statuses, rebuilds, and the protection of trained weights."""

import json

import pytest

from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.artifacts.artifact import (
    Artifact,
    ArtifactStatus,
    find_equivalent_directory,
)
from espnet_plugins.pipeline.artifacts.training import TrainingArtifact, has_weights


def create_artifact(directory, cls=Artifact, content="first", **fields):
    """Return an artifact whose build writes `content` to `weights.pth`."""

    def write_file():
        (directory / "weights.pth").write_text(content)
        return [directory / "weights.pth"]

    defaults = {"dependencies": {"settings": {"seed": 0}, "audio": "a1"}, "build": write_file}
    return cls(stage=3, name="example", directory=directory, **defaults | fields)


def interrupt_build(directory, cls):
    def write_and_interrupt():
        (directory / "weights.pth").write_text("partial")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create_artifact(directory, cls, build=write_and_interrupt).build_if_stale()


def test_artifact_without_manifest_is_missing(tmp_path):
    artifact = create_artifact(tmp_path)
    assert artifact.get_status() is ArtifactStatus.MISSING
    with pytest.raises(CfsrError, match=r"example has not been built.*Run stage 3 first"):
        artifact.require_up_to_date()


def test_artifact_up_to_date_is_not_rebuilt(tmp_path):
    create_artifact(tmp_path).build_if_stale()
    artifact = create_artifact(tmp_path, content="second")
    assert artifact.get_status() is ArtifactStatus.UP_TO_DATE
    artifact.build_if_stale()
    assert (tmp_path / "weights.pth").read_text() == "first"


def test_artifact_with_tuple_dependency_is_up_to_date_after_build(tmp_path):
    artifact = create_artifact(tmp_path, dependencies={"span": (0, 1)})
    artifact.build_if_stale()
    assert artifact.get_status() is ArtifactStatus.UP_TO_DATE


def test_artifact_with_changed_dependencies_is_stale_and_rebuilt(tmp_path):
    create_artifact(tmp_path).build_if_stale()
    dependencies = {"settings": {"seed": 1}, "audio": "b2"}
    artifact = create_artifact(tmp_path, content="second", dependencies=dependencies)
    assert artifact.get_status() is ArtifactStatus.STALE
    with pytest.raises(CfsrError, match=r"different audio, seed \(was 0, now 1\)"):
        artifact.require_up_to_date()
    artifact.build_if_stale()
    assert artifact.get_status() is ArtifactStatus.UP_TO_DATE
    assert (tmp_path / "weights.pth").read_text() == "second"


@pytest.mark.parametrize("cls", [Artifact, TrainingArtifact])
def test_artifact_after_interrupted_build_is_incomplete_and_resumes(cls, tmp_path):
    interrupt_build(tmp_path, cls)
    artifact = create_artifact(tmp_path, cls)
    assert artifact.get_status() is ArtifactStatus.INCOMPLETE
    artifact.build_if_stale()
    assert artifact.get_status() is ArtifactStatus.UP_TO_DATE


@pytest.mark.parametrize(
    ("new_content", "optional_files", "expected_status"),
    [
        ("edited", [], ArtifactStatus.CORRUPT),
        ("edited", ["weights.pth"], ArtifactStatus.CORRUPT),
        (None, [], ArtifactStatus.CORRUPT),
        (None, ["weights.pth"], ArtifactStatus.UP_TO_DATE),
    ],
)
def test_get_status_detects_edited_and_deleted_files(
    new_content, optional_files, expected_status, tmp_path
):
    artifact = create_artifact(tmp_path, optional_files=optional_files)
    artifact.build_if_stale()
    (tmp_path / "weights.pth").unlink()
    if new_content is not None:
        (tmp_path / "weights.pth").write_text(new_content)
    assert artifact.get_status() is expected_status


def test_artifact_that_fails_validation_is_corrupt(tmp_path):
    artifact = create_artifact(tmp_path, validate=lambda: False)
    artifact.build_if_stale()
    assert artifact.get_status() is ArtifactStatus.CORRUPT


def test_get_status_raises_on_manifest_of_future_format(tmp_path):
    manifest = {"format": 3, "made_from": {}, "files": {}}
    (tmp_path / "example.made_from.json").write_text(json.dumps(manifest))
    with pytest.raises(CfsrError, match=r"got 3.*newer release"):
        create_artifact(tmp_path).get_status()


@pytest.mark.parametrize("is_complete", [True, False])
def test_training_artifact_with_changed_dependencies_keeps_weights(is_complete, tmp_path):
    if is_complete:
        create_artifact(tmp_path, TrainingArtifact).build_if_stale()
    else:
        interrupt_build(tmp_path, TrainingArtifact)
    expected_weights = (tmp_path / "weights.pth").read_text()
    artifact = create_artifact(tmp_path, TrainingArtifact, "second", dependencies={"audio": "b2"})
    with pytest.raises(CfsrError, match="weights will not be overwritten"):
        artifact.build_if_stale()
    assert (tmp_path / "weights.pth").read_text() == expected_weights


@pytest.mark.parametrize(
    "file_name", ["model.zip", "config.yaml", "report.html", "model_card.md", "1epoch.pth"]
)
def test_training_artifact_raises_on_foreign_file(file_name, tmp_path):
    (tmp_path / file_name).write_text("user data")
    with pytest.raises(CfsrError, match=f"{file_name} was not created by this run"):
        create_artifact(tmp_path, TrainingArtifact).build_if_stale()
    assert not (tmp_path / "example.made_from.json").exists()


@pytest.mark.parametrize(
    ("relative_path", "expected"),
    [("1epoch.pth", True), ("phase_lm/1epoch.pth", True), ("model.zip", True), ("run.json", False)],
)
def test_has_weights_finds_checkpoints_and_packed_models(relative_path, expected, tmp_path):
    (tmp_path / "phase_lm").mkdir()
    (tmp_path / relative_path).touch()
    assert has_weights(tmp_path) is expected


def test_find_equivalent_directory_compares_all_but_ignored_keys(tmp_path):
    create_artifact(tmp_path / "a", dependencies={"model": 1, "audio": 1}).build_if_stale()
    create_artifact(tmp_path / "b", dependencies={"model": 2, "audio": 1}).build_if_stale()
    candidates = list(tmp_path.iterdir())
    artifact = create_artifact(tmp_path / "c", dependencies={"model": 2, "audio": 2})
    assert find_equivalent_directory(candidates, artifact) is None
    assert find_equivalent_directory(candidates, artifact, ["audio"]) == tmp_path / "b"
