"""Downloads of the Zenodo records that the recipe's `conf/downloads.yaml` lists."""

import logging
from dataclasses import dataclass
from pathlib import Path

from espnet_plugins.downloads.http import download_file, find_file_error
from espnet_plugins.utils.locks import lock_directory

logger = logging.getLogger(__name__)

_AUDIO_ARCHIVE_PREFIX = "clotho_audio_"


@dataclass(frozen=True)
class ZenodoRecord:
    """One entry of `conf/downloads.yaml`, whose keys are the field names.

    Attributes:
        record: The id of the Zenodo record.
        gigabytes: The estimated peak disk usage, in GB.
        files: The MD5 checksum of each file, or None if unknown, by file name.
    """

    record: int
    gigabytes: float
    files: dict[str, str | None]

    def find_missing_files(self, directory: Path) -> list[str]:
        """Return the names of the files that are missing from `directory` or invalid."""
        return [name for name in self.files if not self._is_downloaded(name, directory)]

    def get_required_bytes(self, directory: Path) -> float:
        """Return the disk space that a new download needs.

        The result is 0 if `directory` already has some of the files. In that case, the space is
        checked before each archive is extracted.
        """
        is_new_download = len(self.find_missing_files(directory)) == len(self.files)
        return self.gigabytes * 1e9 if is_new_download else 0

    def download(self, server_url: str, directory: Path) -> None:
        """Download the missing files to `directory`. Audio archives are extracted.

        An archive is then deleted, unless it was already in `directory`.

        Raises:
            CfsrError: If a download or an extraction fails, or an existing file is invalid.
        """
        from espnet_plugins.downloads.archives import extract_directory  # py7zr is slow to import.

        with lock_directory(directory):
            for name in self.find_missing_files(directory):
                logger.info("Downloading %s", name)
                url = f"{server_url.rstrip('/')}/record/{self.record}/files/{name}"
                path = directory / name
                is_user_file = path.exists()
                download_file(url, self.files[name], path)
                if name.startswith(_AUDIO_ARCHIVE_PREFIX):
                    logger.info("Extracting %s", name)
                    extract_directory(path, _get_output_path(name, directory))
                    if not is_user_file:
                        path.unlink()

    def _is_downloaded(self, name: str, directory: Path) -> bool:
        """Return whether the file `name` has been extracted, or exists and is valid."""
        path = _get_output_path(name, directory)
        return path.is_dir() or (path.exists() and find_file_error(path, self.files[name]) is None)


def _get_output_path(name: str, directory: Path) -> Path:
    """Return the path of a file, or the directory that an audio archive is extracted to."""
    if name.startswith(_AUDIO_ARCHIVE_PREFIX):
        return directory / Path(name).stem.removeprefix(_AUDIO_ARCHIVE_PREFIX)
    return directory / name
