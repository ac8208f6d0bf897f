"""Artifacts that contain trained weights, which are never overwritten."""

from collections.abc import Iterable
from pathlib import Path

from espnet_plugins.pipeline.artifacts.artifact import Artifact, ArtifactStatus
from espnet_plugins.pipeline.artifacts.manifest import read_manifest
from espnet_plugins.pipeline.artifacts.owned_files import require_absent

PHASE_DIRECTORY_PREFIX = "phase_"
_WEIGHT_PATTERNS = ("*.pth", f"{PHASE_DIRECTORY_PREFIX}*/*.pth", "model.zip")
_OUTPUT_PATTERNS = (
    "config.yaml",
    "history.json",
    "*.pth",
    "model.zip",
    "model_card.md",
    "report.html",
    "frontend.safetensors",
    "fallback.zip",
    "inputs/*.scp",
    "inputs/task.yaml",
)


class TrainingArtifact(Artifact):
    """Trained weights. An incomplete build resumes; any other rebuild over weights is an error."""

    def _prepare_build(self, status: ArtifactStatus) -> None:
        require_no_foreign_files(self.directory, self.name)
        if self._would_overwrite_weights(status):
            raise self._create_error(status)

    def _describe_fix(self, status: ArtifactStatus) -> str:
        if not self._would_overwrite_weights(status):
            return super()._describe_fix(status)
        return (
            "Its weights will not be overwritten. Use the options and data that it was trained "
            f"with, or run stage {self.stage} with another --tag."
        )

    def _would_overwrite_weights(self, status: ArtifactStatus) -> bool:
        return status is not ArtifactStatus.INCOMPLETE and has_weights(self.directory)


def has_weights(directory: Path) -> bool:
    """Return whether `directory` contains any checkpoint or packed model, complete or not."""
    return any(any(directory.glob(pattern)) for pattern in _WEIGHT_PATTERNS)


def require_no_foreign_files(
    directory: Path, artifact_name: str, extra_patterns: Iterable[str] = ()
) -> None:
    """Check that training in `directory` would not overwrite files that cfsr did not write.

    Args:
        directory: The output directory. It is accepted if it has a manifest of `artifact_name`.
        artifact_name: The artifact to be trained.
        extra_patterns: Glob patterns of outputs other than the trainer's own.

    Raises:
        CfsrError: If an existing file matches an output's name.
    """
    if read_manifest(directory, artifact_name) is not None:
        return
    for pattern in (*_OUTPUT_PATTERNS, *extra_patterns):
        require_absent(directory.glob(pattern))
