"""Locate the recipe's corpora and pretrained weights: a local copy from db.sh, or a download."""

import os
from dataclasses import dataclass
from pathlib import Path

from espnet_plugins.downloads.pretrained_weights import fetch_pretrained_weights
from espnet_plugins.downloads.zenodo import ZenodoRecord
from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.filesystem import require_disk_space
from espnet_plugins.utils.yaml import read_yaml

_DOWNLOADS_CONFIG_PATH = Path("conf/downloads.yaml")
_DEFAULT_ZENODO_URL = "https://zenodo.org"


@dataclass(frozen=True)
class Resource:
    """A corpus or a weights file that stage 1 may have to download.

    Attributes:
        path: Where it is, or will be after the download.
        download_directory: The directory to download `record` into; None for a local resource.
        record: The Zenodo record that contains it; None for a local resource.
    """

    path: Path
    download_directory: Path | None = None
    record: ZenodoRecord | None = None

    def is_available(self) -> bool:
        """Return whether `path` exists and any download is complete."""
        return not self._needs_download() and self.path.exists()

    def require_available(self) -> None:
        """Raise `CfsrError` unless the resource is available."""
        if not self.is_available():
            raise CfsrError(f"{self.path} does not exist or is incomplete. Run stage 1 first.")

    def require_download_space(self) -> None:
        """Raise `CfsrError` if the rest of the download would not fit on the disk."""
        if self.record and self.download_directory:
            required_bytes = self.record.get_required_bytes(self.download_directory)
            require_disk_space(self.download_directory, required_bytes, "stage 1")

    def download_if_missing(self) -> None:
        """Download the files of `record` that are missing, from `$ZENODO_URL` if it is set."""
        if self.record and self.download_directory and self._needs_download():
            server_url = os.environ.get("ZENODO_URL") or _DEFAULT_ZENODO_URL
            self.record.download(server_url, self.download_directory)

    def _needs_download(self) -> bool:
        if self.record is None or self.download_directory is None:
            return False
        return bool(self.record.find_missing_files(self.download_directory))


def locate_corpus(name: str) -> Resource:
    """Return the corpus `name` of conf/downloads.yaml, or the local copy in `$<NAME>`.

    Raises:
        CfsrError: If the variable names a path that does not exist.
    """
    return _locate_resource(name, name.upper(), is_single_file=False)


def locate_weights(name: str) -> Resource:
    """Return the pretrained weights `name`, or the local copy in `$<NAME>_WEIGHTS`.

    Weights that conf/downloads.yaml does not list are fetched into the package's cache at once.

    Raises:
        CfsrError: If the variable names a path that does not exist.
    """
    if name in read_yaml(_DOWNLOADS_CONFIG_PATH):
        return _locate_resource(name, f"{name.upper()}_WEIGHTS", is_single_file=True)
    return Resource(fetch_pretrained_weights(name))


def _locate_resource(name: str, variable: str, is_single_file: bool) -> Resource:
    if local_path := os.environ.get(variable):
        if not Path(local_path).exists():
            raise CfsrError(
                f"db.sh: {variable} is {local_path}, which does not exist; "
                "correct it, or leave it empty to download"
            )
        return Resource(Path(local_path))
    record = ZenodoRecord(**read_yaml(_DOWNLOADS_CONFIG_PATH)[name])
    directory = Path(os.environ.get("DOWNLOADS") or "downloads", name)
    path = directory / next(iter(record.files)) if is_single_file else directory
    return Resource(path, directory, record)
