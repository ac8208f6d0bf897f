"""Read and write `<name>.made_from.json`, the manifest of an artifact."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_plugins.config.serialization import ConfigDict
from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.artifacts.dependencies import REFERENCED_CODE_KEY, fill_unrecorded_keys
from espnet_plugins.utils.filesystem import read_json, write_json

if TYPE_CHECKING:
    from espnet_plugins.pipeline.artifacts.artifact import Artifact

MANIFEST_FORMAT = 2
MANIFEST_SUFFIX = ".made_from.json"


@dataclass(frozen=True)
class Manifest:
    """The record of what an artifact was built from and which files it consists of.

    Attributes:
        name: The artifact's name.
        stored_format: The format version of the file. Only `migration` should read it.
        stored_dependencies: The dependencies as stored. Only `migration` should read them;
            other code calls `get_dependencies`.
        file_hashes: The hash of each output file by its relative path, or None while the build
            is incomplete.
    """

    name: str
    stored_format: int
    stored_dependencies: dict[str, Any]
    file_hashes: dict[str, str] | None

    @property
    def is_complete(self) -> bool:
        """Whether the build finished."""
        return self.file_hashes is not None

    @property
    def is_deprecated(self) -> bool:
        """Whether the artifact is still usable, but in a format that its stage replaces."""
        from espnet_plugins.pipeline.artifacts.migration import is_deprecated

        return is_deprecated(self)

    def get_dependencies(self, artifact: "Artifact | None" = None) -> dict[str, Any]:
        """Return the dependencies in the current format, whichever release stored them.

        Args:
            artifact: The artifact that they will be compared with. If given, a stored hash that
                an earlier release computed from the same inputs is replaced by the current one.

        Raises:
            CfsrError: If the stored settings name a class that cannot be imported.
        """
        # Imported on use: it loads ESPnet, which `cfsr clean` and `cfsr experiments` do not need.
        from espnet_plugins.pipeline.artifacts.migration import migrate_dependencies

        return migrate_dependencies(self, artifact)


def read_manifest(directory: Path, name: str) -> Manifest | None:
    """Return the manifest of the artifact `name` in `directory`, or None if there is none.

    Raises:
        CfsrError: If the file is not a manifest in a supported format.
    """
    path = directory / f"{name}{MANIFEST_SUFFIX}"
    if not path.exists():
        return None
    content = read_json(path)
    stored_format = content.get("format") if isinstance(content, dict) else None
    if stored_format not in range(1, MANIFEST_FORMAT + 1):
        raise CfsrError(
            f"{path}: manifest format must be 1 to {MANIFEST_FORMAT}, got {stored_format!r}; "
            "the file is corrupt or needs a newer release"
        )
    return Manifest(name, content["format"], content["made_from"], content["files"])


def write_manifest(
    directory: Path, name: str, dependencies: ConfigDict, file_hashes: Mapping[str, str] | None
) -> None:
    """Write the manifest of the artifact `name`. `file_hashes=None` marks a build in progress."""
    content = {"format": MANIFEST_FORMAT, "made_from": dependencies, "files": file_hashes}
    write_json(directory / f"{name}{MANIFEST_SUFFIX}", content)


def record_referenced_code(directory: Path, name: str, dependencies: ConfigDict) -> None:
    """Add the hashes of referenced code to an up-to-date manifest of an earlier release.

    Such a manifest matches any referenced code. With the hashes, the next edit is detected.
    """
    path = directory / f"{name}{MANIFEST_SUFFIX}"
    content = read_json(path)
    completed = fill_unrecorded_keys(content["made_from"], dependencies, [REFERENCED_CODE_KEY])
    if completed != content["made_from"]:
        write_json(path, content | {"made_from": completed})
