"""The WavCaps layout: JSON caption tables, as WavCaps publishes them and as its code writes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.layouts.sheet import SheetLayout
from espnet_plugins.tables.json_records import JSON_SUFFIXES

_TABLES_DIRECTORY = "json_files"  # contains <source>/<name>_final.json


class WavCapsLayout(SheetLayout):
    """One JSON table for each source of WavCaps, or JSON tables arranged as in `SheetLayout`."""

    table_suffixes = JSON_SUFFIXES

    def clips(self) -> Iterator[ListedClip]:
        source_tables = sorted(self.corpus.glob(f"{_TABLES_DIRECTORY}/*/*_final.json"))
        if not source_tables:
            yield from super().clips()
        for table_path in source_tables:
            # Clip ids are unique only within a source.
            prefix = f"{table_path.parent.name}/" if len(source_tables) > 1 else ""
            for clip in WavCapsLayout(table_path).clips():
                yield replace(clip, name=prefix + clip.name)

    def find_audio_directory(self, table_path: Path) -> Path:
        """Return the directory named after the table's source, such as `Zip_files/SoundBible`."""
        source_name = table_path.parent.name
        tables_directory = table_path.parent.parent
        if tables_directory.name != _TABLES_DIRECTORY:
            return super().find_audio_directory(table_path)
        root = tables_directory.parent
        parent_directories = [root, *sorted(set(root.glob("*/")) - {tables_directory})]
        candidate_paths = (
            parent / name
            for parent in parent_directories
            for name in (f"{source_name}_flac", source_name)
        )
        return next(filter(Path.is_dir, candidate_paths), root)
