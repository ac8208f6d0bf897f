"""The sheet layout: a directory tree of recordings, with one caption table or one per split."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from espnet_plugins.corpora.file_lookup import build_listed_clip, find_audio_paths
from espnet_plugins.corpora.layout import Layout, ListedClip
from espnet_plugins.corpora.origin_columns import Origin, add_directories, read_origins
from espnet_plugins.corpora.precut_files import remove_source_spans
from espnet_plugins.corpora.splits import resolve_split_labels
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.tables.captions import TableEntry, open_caption_table, read_entries
from espnet_plugins.tables.columns import find_split_keyword
from espnet_plugins.tables.reader import SHEET_SUFFIXES
from espnet_plugins.utils.directory_walk import glob_user_files

_MAX_TABLE_DEPTH = 3  # path components, as in json_files/SoundBible/sb_final.json


class SheetLayout(Layout):
    """Caption tables that are found by their columns. `corpus` is a directory or one table."""

    table_suffixes: tuple[str, ...] = SHEET_SUFFIXES

    def __init__(self, corpus: Path) -> None:
        super().__init__(corpus)
        # Candidate tables that could not be opened as caption tables, with the reason.
        self._table_errors: dict[Path, CfsrError] = {}

    def recognises(self) -> bool:
        return any(map(self._has_table_suffix, self.table_paths))

    def get_title(self) -> str:
        return self.table_paths[0].name if len(self.table_paths) == 1 else super().get_title()

    def clips(self) -> Iterator[ListedClip]:
        entries_by_table = self._read_tables()
        label_locations = {
            entry.split: entry.location
            for entries in entries_by_table.values()
            for entry in entries
            if entry.split
        }
        splits = resolve_split_labels(label_locations)

        # Tables that share an audio directory are matched together, so that an inexact name in one
        # cannot match a file that belongs to another.
        entry_groups: dict[tuple[Path, Path], list[TableEntry]] = defaultdict(list)
        origins: dict[str, Origin] = {}
        for table_path, entries in entries_by_table.items():
            entry_groups[self.find_audio_directory(table_path), table_path.parent] += entries
            origins |= read_origins(table_path, entries)
        for (audio_directory, table_directory), entries in entry_groups.items():
            located_entries = add_directories(entries, origins, audio_directory)
            audio_paths = find_audio_paths(located_entries, audio_directory, [table_directory])
            remove_source_spans(entries, audio_paths)
            for entry, path in zip(entries, audio_paths, strict=True):
                source = origins.get(entry.location, Origin()).video
                yield build_listed_clip(entry, path, splits.get(entry.split), source or None)

    @cached_property
    def table_paths(self) -> list[Path]:
        """The caption tables: `corpus` itself, the shallowest ones in it, or `<corpus>.csv`."""
        if self.corpus.is_file():
            return self._select_caption_tables([self.corpus])
        for depth in range(_MAX_TABLE_DEPTH):
            # The pattern excludes hidden entries and the lock files of spreadsheet programs.
            paths = glob_user_files(self.corpus, "[!.]*/" * depth + "[!.~]*")
            candidate_paths = list(filter(self._has_table_suffix, paths))
            if table_paths := self._select_caption_tables(candidate_paths):
                return table_paths
        sibling_paths = (Path(f"{self.corpus}{suffix}") for suffix in self.table_suffixes)
        return self._select_caption_tables(list(filter(Path.is_file, sibling_paths)))

    def find_audio_directory(self, table_path: Path) -> Path:
        """Return the directory in which to search for the audio of a table's entries."""
        sibling_names = [table_path.stem]
        last_word = table_path.stem.rpartition("_")[2]  # as in clotho_captions_evaluation.csv
        if find_split_keyword(last_word):
            sibling_names.append(last_word)
        for name in sibling_names:
            if table_path.with_name(name).is_dir():
                return table_path.with_name(name)
        is_in_split_directory = find_split_keyword(table_path.parent.name)
        if self.corpus.is_file() or (len(self.table_paths) > 1 and is_in_split_directory):
            return table_path.parent
        return self.corpus

    def _read_tables(self) -> dict[Path, list[TableEntry]]:
        """Read each table. If there are several, a table's path determines its entries' split."""
        entries_by_table = {}
        for table_path, keyword in self._assign_split_keywords().items():
            entries = read_entries(table_path)
            if keyword:
                for entry in entries:
                    entry.split = keyword
            entries_by_table[table_path] = entries
        return entries_by_table

    def _assign_split_keywords(self) -> dict[Path, str]:
        """Return each table's split keyword, or "" if the corpus has only one table."""
        if not self.table_paths:
            message = f"{self.corpus}: found no CSV, XLSX or JSON table of files and captions"
            if self._table_errors:
                message = format_list(message, self._table_errors.values())
            raise CfsrError(message)
        keywords = {path: self._find_path_keyword(path) for path in self.table_paths}
        if all(keywords.values()):
            # Ignoring an unreadable test.csv beside train.csv would silently lose a split.
            for path, error in self._table_errors.items():
                keyword = self._find_path_keyword(path)
                if keyword and keyword not in keywords.values():
                    raise error
        if len(keywords) == 1:
            return dict.fromkeys(keywords, "")
        if len(set(keywords.values()) - {""}) < len(keywords):
            heading = f"{self.corpus}: found several caption tables; pass one of them as --corpus"
            raise CfsrError(format_list(heading, keywords))
        return keywords

    def _select_caption_tables(self, paths: list[Path]) -> list[Path]:
        """Return the `paths` that are caption tables, and record the error of each other one."""
        for path in paths:
            try:
                open_caption_table(path)
            except CfsrError as error:
                self._table_errors[path] = error
        return sorted(set(paths) - self._table_errors.keys())

    def _has_table_suffix(self, path: Path) -> bool:
        return path.suffix.lower() in self.table_suffixes

    def _find_path_keyword(self, table_path: Path) -> str:
        """Return the split keyword in the table's path relative to the corpus, or ""."""
        return find_split_keyword(os.path.relpath(table_path, self.corpus))
