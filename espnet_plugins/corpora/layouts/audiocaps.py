"""The AudioCaps layout: `train.csv`, `val.csv` and `test.csv`, with audio from any downloader."""

from functools import cached_property
from pathlib import Path

from espnet_plugins.corpora.layouts.sheet import SheetLayout
from espnet_plugins.tables.captions import open_caption_table

_TABLE_NAMES = ("train.csv", "val.csv", "test.csv")
# The AudioCaps repository uses `dataset`, and the aac-datasets package uses `csv_files*`.
_TABLE_DIRECTORIES = (".", "dataset", "csv_files_v1", "csv_files")


class AudioCapsLayout(SheetLayout):
    """One table for each split. Other tables, which some downloaders add, are ignored."""

    def recognises(self) -> bool:
        return any(open_caption_table(path).key_column == "youtube_id" for path in self.table_paths)

    @cached_property
    def table_paths(self) -> list[Path]:
        """The split tables in the first candidate directory that has any."""
        for directory in _TABLE_DIRECTORIES:
            candidate_paths = (self.corpus / directory / name for name in _TABLE_NAMES)
            if existing_paths := list(filter(Path.exists, candidate_paths)):
                return self._select_caption_tables(existing_paths)
        return []
