"""The options `--format`, `--output` and `--overwrite`, and the files that they refer to."""

import argparse
import io
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self, TextIO

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.row_writers import ROW_WRITERS, Rows
from espnet_plugins.utils.output_files import (
    is_special_file,
    require_writable_directory,
    require_writable_file,
    write_output_file,
)

_DEFAULT_FORMAT = "csv"
_STDOUT_ARGUMENT = "-"
# The formats that have a file for each recording. Raven's suffix is the one that it proposes.
_SUFFIX_BY_RECORDING_FORMAT = {
    "srt": ".srt",
    "vtt": ".vtt",
    "audacity": ".labels.txt",
    "raven": ".Table.1.selections.txt",
}
# The start of a table that a command wrote. One with other columns is the user's.
_RESULT_TABLE_START = re.compile(
    rb"file_name(,start|,end)*,(caption_predicted|label,probability)(,rank|,score|,confidence)*\n"
    rb'|\[\n(\{"file_name": |\]\n)'
)
_MAX_HEADER_BYTES = 256


def add_output_arguments(
    parser: argparse.ArgumentParser, recording_formats: Collection[str]
) -> None:
    """Add the arguments that `Output.from_arguments` reads.

    Args:
        parser: The parser of a command that writes a table.
        recording_formats: The command's formats that have a file for each recording.
    """
    format_names = " and ".join(recording_formats)
    parser.add_argument(
        "--format",
        choices=[*ROW_WRITERS, *recording_formats],
        help=f"output format; {format_names} imply --segments "
        f"(default: the suffix of --output, or {_DEFAULT_FORMAT})",
    )
    parser.add_argument(
        "--output",
        metavar="FILE",
        help=f"write to FILE atomically instead of stdout; for {format_names} of several "
        "recordings, a directory that gets a file for each",
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="let --output replace any existing file, not only a table that cfsr wrote",
    )


@dataclass(frozen=True)
class Output:
    """The format and the destination of a command's results.

    Attributes:
        format: A key of `ROW_WRITERS`, or a format that has a file for each recording.
        path: A file or a directory, or None for stdout.
        is_directory: Whether `path` is a directory that gets a file for each recording.
        overwrite: Whether existing files that are not result tables may be replaced.
    """

    format: str = _DEFAULT_FORMAT
    path: Path | None = None
    is_directory: bool = False
    overwrite: bool = False

    @classmethod
    def from_arguments(cls, args: argparse.Namespace, recording_formats: Collection[str]) -> Self:
        """Read the arguments of `add_output_arguments`, and check that the path is writable.

        Raises:
            CfsrError: If the options conflict, or the path may not be written.
        """
        if args.output in (None, _STDOUT_ARGUMENT):
            if args.overwrite:
                raise CfsrError("--overwrite requires --output FILE")
            return cls(args.format or _DEFAULT_FORMAT)
        path = Path(args.output)
        suffix = path.suffix.lower()
        is_known_suffix = suffix[1:] in (*ROW_WRITERS, *recording_formats)
        output_format = args.format or (suffix[1:] if is_known_suffix else _DEFAULT_FORMAT)
        is_directory = path.is_dir() or args.output.endswith(("/", os.sep))
        if output_format in ROW_WRITERS:
            if is_directory:
                raise CfsrError(
                    f"--output must be a file for --format {output_format}, "
                    f"got the directory {args.output!r}"
                )
        elif suffix[1:] != _SUFFIX_BY_RECORDING_FORMAT[output_format].rpartition(".")[2]:
            # Not the number of clips, so that a command still works after the archive has grown.
            is_directory |= len(args.audio) > 1 or args.audio[0].is_dir()
        output = cls(output_format, path, is_directory, args.overwrite)
        output._validate_path(path)
        return output

    @property
    def is_table(self) -> bool:
        """Whether the results of all clips are written as one table."""
        return self.format in ROW_WRITERS

    def assign_paths(self, clip_names: Sequence[str]) -> list[Path | None]:
        """Return the file that receives each clip's results, or None for stdout.

        Raises:
            CfsrError: If several clips need a file each, but `path` is not a directory.
        """
        if self.path and self.is_directory:
            suffix = _SUFFIX_BY_RECORDING_FORMAT[self.format]
            return [self.path / f"{stem}{suffix}" for stem in _build_unique_stems(clip_names)]
        if len(clip_names) > 1 and not self.is_table:
            raise CfsrError(
                f"--format {self.format} writes a file for each recording, got "
                f"{len(clip_names)} recordings; pass --output DIRECTORY"
            )
        return [self.path] * len(clip_names)

    def write_table(self, columns: Sequence[str], rows: Rows) -> None:
        """Stream a table to stdout, or replace `path` with it after its last row."""
        write_rows = ROW_WRITERS[self.format]
        if self.path is None:
            write_rows(columns, rows, _wrap_stdout())
            return
        # Buffered in memory, so that a killed process leaves no temporary file.
        buffer = io.StringIO()
        write_rows(columns, rows, buffer)
        write_output_file(self.path, buffer.getvalue(), overwrite=True)

    def write_text(self, path: Path | None, text: str) -> None:
        """Write one recording's file to its path from `assign_paths`. See `write_output_file`."""
        if path is None:
            _wrap_stdout().write(text)
        else:
            write_output_file(path, text, self.overwrite)

    def _validate_path(self, path: Path) -> None:
        """Raise `CfsrError` now, and not after a long job, if `path` may not be written."""
        if self.is_directory:
            require_writable_directory(path)
        elif not is_special_file(path):
            require_writable_file(path)
            if self.is_table and not (self.overwrite or _is_replaceable(path)):
                raise CfsrError(
                    f"{path}: exists and is not a table written by cfsr; "
                    "choose another --output, or pass --overwrite"
                )


def reject_input_paths(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise `CfsrError` if one of `output_paths` is one of `input_paths`, or a link to it."""
    output_by_identity = {
        _get_file_identity(path): path for path in output_paths if not is_special_file(path)
    }
    for input_path in input_paths:
        if output_path := output_by_identity.get(_get_file_identity(input_path)):
            raise CfsrError(
                f"{output_path}: the command also uses this file, as {input_path}; "
                "choose another --output"
            )


def _is_replaceable(path: Path) -> bool:
    """Return whether `path` is missing, empty or the result table of an earlier run."""
    if not path.exists():
        return True
    with path.open("rb") as file:
        header = file.read(_MAX_HEADER_BYTES)
    return not header or _RESULT_TABLE_START.match(header) is not None


def _wrap_stdout() -> TextIO:
    """Return stdout, protected from progress bars."""
    from espnet_plugins.utils.progress import ProgressSafeWriter  # tqdm would slow `cfsr search`.

    return ProgressSafeWriter(sys.stdout)


def _get_file_identity(path: Path) -> tuple[int, int] | str:
    """Return the device and the inode of a file, or its resolved path if it does not exist."""
    try:
        stat = path.stat()
    except OSError:
        return os.path.realpath(path)
    return stat.st_dev, stat.st_ino


def _build_unique_stems(clip_names: Sequence[str]) -> list[str]:
    """Return a relative path without a suffix for each clip, distinct on any file system.

    It is the clip's name without its suffix, which a player matches with the video. Clips for which
    that collides keep their suffix, and are numbered if they still collide.
    """
    paths = list(map(_convert_to_relative_path, clip_names))
    short_stems = [str(path.parent / path.stem) for path in paths]
    stem_counts = Counter(map(_fold_name, short_stems))
    used_stems = {stem for stem, count in stem_counts.items() if count == 1}
    stems = []
    for path, stem in zip(paths, short_stems, strict=True):
        if stem_counts[_fold_name(stem)] > 1:
            stem = str(path)
            copy_number = 1
            while _fold_name(stem) in used_stems:
                copy_number += 1
                stem = f"{path}.{copy_number}"
            used_stems.add(_fold_name(stem))
        stems.append(stem)
    return stems


def _convert_to_relative_path(clip_name: str) -> PurePath:
    """Return a clip's name without the parts that would lead out of the output directory."""
    path = PurePath(clip_name)
    return PurePath(*[part for part in path.parts if part not in (path.anchor, "..")] or ["clip"])


def _fold_name(name: str) -> str:
    """Return a key that is equal for names that a case-insensitive file system confuses."""
    return unicodedata.normalize("NFC", name).casefold()
