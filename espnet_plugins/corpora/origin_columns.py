"""The optional columns of a caption table that give each clip's directory and source video."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.corpora.name_matching import ParsedName
from espnet_plugins.tables.captions import TableEntry, open_caption_table
from espnet_plugins.tables.columns import YOUTUBE_ID_COLUMNS, find_directory_column
from espnet_plugins.utils.directory_walk import walk_files

# Each tuple is in order of priority.
_OTHER_DIRECTORY_COLUMNS = (
    *("dir", "subdir", "subdirectory", "dirname", "dir_name", "directory_name"),
    *("folder_name", "folder_path", "audio_dir", "audio_folder", "audio_directory"),
)
_VIDEO_COLUMNS = (*YOUTUBE_ID_COLUMNS, "yt_id", "video_id", "videoid", "recording_id")


class Origin(NamedTuple):
    """A row's directory or path, and its source video. Either may be ""."""

    directory: str = ""
    video: str = ""


def read_origins(table_path: Path, entries: Sequence[TableEntry]) -> dict[str, Origin]:
    """Return the origin of each of the table's `entries` by its location, if the table has any."""
    table = open_caption_table(table_path)
    if table.key_column in _VIDEO_COLUMNS:
        return {entry.location: Origin(video=entry.file_name) for entry in entries}
    columns = [column for column in table.columns if column != table.key_column]
    directory_column = find_directory_column(columns) or next(
        (column for column in _OTHER_DIRECTORY_COLUMNS if column in columns), ""
    )
    video_column = next((column for column in _VIDEO_COLUMNS if column in columns), "")
    if not (directory_column or video_column):
        return {}
    origins = {}
    for row in table.rows:
        directory = row.cells.get(directory_column, "") if directory_column else ""
        video = row.cells.get(video_column, "") if video_column else ""
        origins[row.location] = Origin(directory.strip(), video.strip())
    return origins


def add_directories(
    entries: Sequence[TableEntry], origins: Mapping[str, Origin], audio_directory: Path
) -> list[TableEntry]:
    """Return copies of `entries` whose file names start with their directories.

    The column is ignored if it names no directory below `audio_directory`, since it then describes
    another copy of the corpus.
    """
    cells = [origins.get(entry.location, Origin()).directory for entry in entries]
    directories = list(map(_parse_directory, entries, cells))
    directory_names = {parts[-1].casefold() for parts in directories if parts}
    existing_names = _list_directory_names(audio_directory) if directory_names else set()
    if directory_names.isdisjoint(existing_names):
        return list(entries)
    located_entries = []
    for entry, parts in zip(entries, directories, strict=True):
        # Leading directories that do not exist here are those of another machine.
        parents = dropwhile(lambda part: part.casefold() not in existing_names, parts[:-1])
        prefix = "".join(f"{part}/" for part in (*parents, *parts[-1:]))
        located_entries.append(
            replace(entry, file_name=prefix + entry.file_name, name=prefix + entry.name)
        )
    return located_entries


def _list_directory_names(root: Path) -> set[str]:
    """Return the case-folded name of each directory below `root` that contains any file."""
    parents = {path.parent for path in walk_files(root, include_hidden=False)}
    names = (ParsedName.parse(f"{parent.relative_to(root)}/").key for parent in parents)
    return set().union(*names)


def _parse_directory(entry: TableEntry, cell: str) -> tuple[str, ...]:
    """Return the directories in `cell`, which may be the file's path, unless the name has some."""
    file_name = ParsedName.parse(entry.file_name)
    if not cell or file_name.directories:
        return ()
    path = ParsedName.parse(cell)
    if path.suffix or (path.directories and path.stem == file_name.stem and not file_name.suffix):
        return path.directories
    return ParsedName.parse(f"{cell}/").directories
