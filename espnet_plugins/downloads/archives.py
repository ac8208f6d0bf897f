"""Validated, atomic extraction of 7z archives."""

import lzma
from pathlib import Path, PurePosixPath

import py7zr

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.filesystem import atomic_path, require_disk_space
from espnet_plugins.utils.limits import MAX_ARCHIVE_BYTES

_BYTES_PER_GIB = 2**30


def extract_directory(archive_path: Path, output_directory: Path) -> None:
    """Extract the top-level directory of a 7z archive to `output_directory`, atomically.

    The directory in the archive must have the same name as `output_directory`.

    Raises:
        CfsrError: If the archive is corrupt, contains a symbolic link or a path outside that
            directory, or exceeds `MAX_ARCHIVE_BYTES` or the free disk space when extracted.
    """
    try:
        # Given a file object rather than a path, py7zr extracts in the calling thread, so that
        # exceptions and Ctrl-C propagate.
        with archive_path.open("rb") as file, py7zr.SevenZipFile(file) as archive:
            _validate_members(archive_path, list(archive.files), output_directory)
            with atomic_path(output_directory) as temporary_directory:
                archive.extractall(temporary_directory)
                nested_directory = temporary_directory / output_directory.name
                for path in list(nested_directory.iterdir()):
                    path.rename(temporary_directory / path.name)
                nested_directory.rmdir()
    except (py7zr.exceptions.ArchiveError, lzma.LZMAError, EOFError) as error:
        raise CfsrError(
            f"{archive_path}: the archive is corrupt ({error}); delete it and run again"
        ) from error


def _validate_members(
    archive_path: Path, members: list[py7zr.py7zr.ArchiveFile], output_directory: Path
) -> None:
    """Check the paths and the total size of `members`, using only the archive's header."""
    for member in members:
        parts = PurePosixPath(member.filename).parts
        if member.is_symlink or ".." in parts or parts[:1] != (output_directory.name,):
            raise CfsrError(
                f"{archive_path}: the member {member.filename!r} is not a regular file in "
                f"{output_directory.name}/"
            )
    total_bytes = sum(member.uncompressed for member in members)
    if total_bytes > MAX_ARCHIVE_BYTES:
        raise CfsrError(
            f"{archive_path}: the uncompressed size is {total_bytes / _BYTES_PER_GIB:.0f} GiB, "
            f"over the limit of {MAX_ARCHIVE_BYTES / _BYTES_PER_GIB:.0f} GiB"
        )
    require_disk_space(output_directory, total_bytes, f"extracting {archive_path.name}")
