"""The Lhotse layout: manifests of cuts or of supervisions, which may be gzipped."""

import re
from functools import cached_property
from pathlib import Path

from espnet_plugins.corpora.file_lookup import is_file
from espnet_plugins.corpora.layouts.converted import ManifestLayout
from espnet_plugins.tables.captions import open_caption_table
from espnet_plugins.tables.formats import lhotse
from espnet_plugins.tables.json_records import JSON_SUFFIXES
from espnet_plugins.tables.text_file import GZIP_SUFFIX


class LhotseLayout(ManifestLayout):
    """One manifest, or one per split."""

    format_name = lhotse.FORMAT_NAME
    table_suffixes = (*JSON_SUFFIXES, GZIP_SUFFIX)
    signature = re.compile(rb'"recording_id"\s*:|"(Mono|Multi|Mixed|Padding)?Cut"')

    @cached_property
    def table_paths(self) -> list[Path]:
        """The manifests of cuts, or else of supervisions. A recipe writes both for each split."""
        paths = super().table_paths
        return [path for path in paths if "cuts" in path.name] or paths

    def find_audio_directory(self, table_path: Path) -> Path:
        """Return the directory that the manifest's paths are relative to, such as a recipe's."""
        first_row = next(open_caption_table(table_path).rows)
        source = Path(first_row.cells.get("path") or first_row["file_name"])
        for directory in (*table_path.parents, Path.cwd()):
            if len(source.parts) > 1 and is_file(directory / source):
                return directory
        return super().find_audio_directory(table_path)
