"""An output of a stage, which is rebuilt only when it is not up to date.

A build writes its manifest twice: first without file hashes, and with them once every file is
written. An interrupted build or a modified file is therefore never mistaken for a finished one.
"""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_plugins.config.serialization import ConfigDict
from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.artifacts.dependencies import describe_changes
from espnet_plugins.pipeline.artifacts.manifest import (
    Manifest,
    read_manifest,
    record_referenced_code,
    write_manifest,
)
from espnet_plugins.pipeline.artifacts.owned_files import list_foreign_outputs, require_absent
from espnet_plugins.utils.hashing import hash_file, hash_json
from espnet_plugins.utils.locks import lock_directory

if TYPE_CHECKING:
    from espnet_plugins.pipeline.corpus import Corpus

logger = logging.getLogger(__name__)


class ArtifactStatus(Enum):
    """The state of an artifact on disk."""

    UP_TO_DATE = auto()
    DEPRECATED = auto()  # later stages can use it, but its own stage rebuilds it in a newer format
    MISSING = auto()  # there is no manifest
    STALE = auto()  # it was built from different dependencies
    INCOMPLETE = auto()  # the build is in progress or was interrupted
    CORRUPT = auto()  # a file was deleted or modified after the build


@dataclass(frozen=True, kw_only=True)
class ArtifactInputs:
    """The objects from which an artifact's dependency hashes were computed.

    With them, `migration` can recognize a hash of the same inputs by an earlier release.

    Attributes:
        corpus: The corpus behind the `audio` dependency.
        split: The split of `corpus`, if that dependency covers only one.
        proxy_space: The artifact behind the `proxy space` dependency.
        proxy_raw_config: The config of `proxy_space`, without defaults.
    """

    corpus: "Corpus | None" = None
    split: str | None = None
    proxy_space: "Artifact | None" = None
    proxy_raw_config: ConfigDict | None = None


@dataclass(frozen=True, kw_only=True)
class Artifact:
    """A set of files that a stage builds from `dependencies`.

    Attributes:
        stage: The number of the stage that builds it, for error messages.
        name: The name of its manifest in `directory`.
        directory: The directory that contains the manifest and the files.
        dependencies: All that determines the content, as a JSON mapping.
        build: Writes the files, and returns those whose hashes the manifest should record.
        validate: Returns whether the outputs that are not hashed, such as feature arrays, are
            complete.
        optional_files: The relative paths of files that users may delete.
        inputs: The objects behind the hashes in `dependencies`.
    """

    stage: int
    name: str
    directory: Path
    dependencies: ConfigDict
    build: Callable[[], Iterable[Path]]
    validate: Callable[[], bool] | None = None
    optional_files: Collection[str] = ()
    inputs: ArtifactInputs | None = None

    @property
    def key(self) -> str:
        """The hash of `dependencies`."""
        return hash_json(self.dependencies)

    def get_status(self) -> ArtifactStatus:
        """Return the state of the files on disk, compared with `dependencies`."""
        manifest = self.read_manifest()
        if manifest is None:
            return ArtifactStatus.MISSING
        if self.find_changes(manifest):
            return ArtifactStatus.STALE
        if not manifest.is_complete:
            return ArtifactStatus.INCOMPLETE
        if self._find_corrupt_file(manifest) is not None:
            return ArtifactStatus.CORRUPT
        if self.validate is not None and not self.validate():
            return ArtifactStatus.CORRUPT
        return ArtifactStatus.DEPRECATED if manifest.is_deprecated else ArtifactStatus.UP_TO_DATE

    def build_if_stale(self) -> None:
        """Build the artifact unless it is up to date. Concurrent runs wait for the build."""
        with lock_directory(self.directory, f".{self.name}.lock"):
            status = self.get_status()
            if status is ArtifactStatus.UP_TO_DATE:
                logger.info("Up to date: %s", self.directory / self.name)
                record_referenced_code(self.directory, self.name, self.dependencies)
                return
            if self._restore_earlier_build():
                return
            self._prepare_build(status)
            write_manifest(self.directory, self.name, self.dependencies, None)
            paths = list(self.build())
            file_hashes = {str(path.relative_to(self.directory)): hash_file(path) for path in paths}
            write_manifest(self.directory, self.name, self.dependencies, file_hashes)

    def require_up_to_date(self) -> None:
        """Check that later stages can use the artifact.

        Raises:
            CfsrError: If they cannot. The message gives the cause and the stage to run.
        """
        status = self.get_status()
        if status not in (ArtifactStatus.UP_TO_DATE, ArtifactStatus.DEPRECATED):
            raise self._create_error(status)

    def read_manifest(self) -> Manifest | None:
        """Return the stored manifest, or None if no build has started."""
        return read_manifest(self.directory, self.name)

    def find_changes(self, manifest: Manifest) -> dict[str, str]:
        """Describe each dependency that differs from `manifest`, by its dotted key."""
        return describe_changes(manifest.get_dependencies(self), self.dependencies)

    def _restore_earlier_build(self) -> bool:
        """Restore a saved copy, if a subclass keeps any, and return whether it is up to date."""
        return False

    def _prepare_build(self, status: ArtifactStatus) -> None:
        """Raise `CfsrError` if a build would overwrite files that must be kept."""
        if status is ArtifactStatus.MISSING:
            require_absent(list_foreign_outputs(self.directory, self.name))

    def _find_corrupt_file(self, manifest: Manifest) -> str | None:
        """Return the relative path of the first file that is missing or modified."""
        for relative_path, expected_hash in (manifest.file_hashes or {}).items():
            path = self.directory / relative_path
            if path.is_file():
                if hash_file(path) != expected_hash:
                    return relative_path
            elif relative_path not in self.optional_files:
                return relative_path
        return None

    def _create_error(self, status: ArtifactStatus) -> CfsrError:
        """Return the error that explains `status` and how to fix it."""
        cause = self._describe_status(status)
        return CfsrError(f"{self.directory}: {self.name} {cause}. {self._describe_fix(status)}")

    def _describe_status(self, status: ArtifactStatus) -> str:
        manifest = self.read_manifest()
        if manifest is None:
            return "has not been built for this corpus and config"
        if status is ArtifactStatus.STALE:
            changes = ", ".join(self.find_changes(manifest).values())
            return f"is stale: it was built with different {changes}"
        if status is ArtifactStatus.INCOMPLETE:
            return "is incomplete"
        if corrupt_file := self._find_corrupt_file(manifest):
            return f"is corrupt: {corrupt_file} is missing or has changed"
        return "is corrupt: some files are missing or truncated"

    def _describe_fix(self, status: ArtifactStatus) -> str:
        return f"Run stage {self.stage} first."


def find_equivalent_directory(
    candidates: Iterable[Path],
    artifact: Artifact,
    ignored_keys: Collection[str] = (),
) -> Path | None:
    """Return the first of `candidates` whose manifest has the dependencies of `artifact`.

    A directory is named after the hash of its dependencies. That hash changes when a release adds
    a setting, so an equivalent artifact can exist under another name.

    Args:
        candidates: The directories to search, in any order.
        artifact: The artifact to find. Its own `directory` is not used.
        ignored_keys: Dependencies that may differ.
    """
    for directory in sorted(candidates):
        try:
            manifest = read_manifest(directory, artifact.name)
            if manifest and artifact.find_changes(manifest).keys() <= set(ignored_keys):
                return directory
        except ValueError:  # for example, the manifest names a class that no longer exists
            continue
    return None
