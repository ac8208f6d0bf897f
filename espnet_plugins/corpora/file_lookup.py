"""Lookup of the audio file of each entry in a caption table."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePath

from espnet_plugins.audio.loading import is_audio_file
from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.name_matching import ParsedName, match_names, match_names_with_infix
from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.captions import TableEntry
from espnet_plugins.utils.directory_walk import walk_files


def find_audio_paths(
    entries: Sequence[TableEntry], audio_directory: Path, base_directories: Sequence[Path] = ()
) -> list[Path | None]:
    """Return the path of each entry's file, or `None` if the file is missing.

    A file name is first tried as a path relative to `audio_directory`, then relative to each of
    `base_directories`. The remaining entries are matched by `match_names` against the unused files
    below `audio_directory`. Absolute paths and `..` are followed only if `base_directories` is set.
    A file without a known extension matches only if its content is audio.

    Raises:
        CfsrError: A name is ambiguous, or one file has several start times but no end times.
    """
    paths = [_find_by_exact_path(entry, audio_directory, base_directories) for entry in entries]
    unresolved_indices = [index for index, path in enumerate(paths) if path is None]
    if not unresolved_indices:
        return paths

    # String operations, because `Path.relative_to` is slow on hundreds of thousands of files.
    used_paths = {str(path) for path in paths if path}
    candidates = [
        path.removeprefix(f"{audio_directory}{os.sep}")
        for path in map(str, walk_files(audio_directory, include_hidden=False))
        if path not in used_paths
    ]
    queries = [(entries[index].file_name, entries[index]) for index in unresolved_indices]
    matches = _match_files(queries, candidates, audio_directory, len(used_paths))
    for index, match in zip(unresolved_indices, matches, strict=True):
        if match and not _is_outside_its_directory(
            entries[index].file_name, match, audio_directory
        ):
            paths[index] = audio_directory / match
    return paths


def build_listed_clip(
    entry: TableEntry, path: Path | None, split: str | None, source: str | None = None
) -> ListedClip:
    """Combine a table entry with the path of its file, its split and its source video."""
    if entry.start and entry.name != entry.file_name:  # one of several excerpts of `file_name`
        source = source or entry.file_name
    return ListedClip(entry.name, path, entry.captions, split, entry.span, source)


def is_file(path: Path) -> bool:
    """Return whether `path` is a file. `Path.is_file` raises if the name is too long."""
    return os.path.isfile(path)  # noqa: PTH113


def _match_files(
    queries: Sequence[tuple[str, TableEntry]],
    candidates: Sequence[str],
    audio_directory: Path,
    exact_count: int,
) -> list[str | None]:
    """Match the queries by name, and then the remaining ones by name with an infix."""
    matches = match_names(queries, candidates, lambda name: is_audio_file(audio_directory / name))
    unmatched_indices = [index for index, match in enumerate(matches) if match is None]
    if unmatched_indices:
        used_candidates = set(filter(None, matches))
        infix_matches = match_names_with_infix(
            [queries[index] for index in unmatched_indices],
            [candidate for candidate in candidates if candidate not in used_candidates],
            matched_count=exact_count + len(used_candidates),
        )
        for index, match in zip(unmatched_indices, infix_matches, strict=True):
            matches[index] = match
    return matches


def _is_outside_its_directory(name: str, match: str, audio_directory: Path) -> bool:
    """Return whether `match` omits a directory of `name`, although that directory exists."""
    directories = ParsedName.parse(name).directories
    is_shorter = len(PurePath(match).parts) <= len(directories)
    return is_shorter and os.path.isdir(audio_directory.joinpath(*directories))  # noqa: PTH112


def _find_by_exact_path(
    entry: TableEntry, audio_directory: Path, base_directories: Sequence[Path]
) -> Path | None:
    """Return the first existing file at `entry.file_name`, relative to one of the directories."""
    relative_path = PurePath(entry.file_name)
    if not base_directories and (relative_path.is_absolute() or ".." in relative_path.parts):
        return None
    directories = dict.fromkeys([audio_directory, *base_directories])
    candidate_paths = (directory / relative_path for directory in directories)
    path = next(filter(is_file, candidate_paths), None)
    # An entry's name includes its start time if the table has several starts for its file.
    if path and entry.name != entry.file_name and not entry.span:
        raise CfsrError(
            f"{entry.location}: {entry.file_name!r} has several start times but no end times; "
            "give each clip's start and end in seconds, in columns named start and end"
        )
    if path and not (ParsedName.parse(path.name).suffix or is_audio_file(path)):
        return None
    return path
