"""The Clotho layout: `clotho_captions_<split>.csv` beside an audio directory `<split>`."""

from collections.abc import Iterator
from pathlib import Path

from espnet_plugins.corpora.file_lookup import build_listed_clip, find_audio_paths
from espnet_plugins.corpora.layout import Layout, ListedClip
from espnet_plugins.corpora.precut_files import remove_source_spans
from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.captions import read_entries
from espnet_plugins.tables.reader import SHEET_SUFFIXES


def get_captions_path(corpus_directory: Path, split: str) -> Path:
    """Return the path of a split's caption table in Clotho's layout."""
    return corpus_directory / f"clotho_captions_{split}.csv"


class ClothoLayout(Layout):
    """A caption table and an audio directory for each split that the corpus has."""

    def recognises(self) -> bool:
        return any(self._find_table(split) for split in SPLITS)

    def clips(self) -> Iterator[ListedClip]:
        for split in SPLITS:
            audio_directory = self.corpus / split
            if table_path := self._find_table(split):
                entries = read_entries(table_path)
                audio_paths = find_audio_paths(entries, audio_directory)
                remove_source_spans(entries, audio_paths)
                for entry, path in zip(entries, audio_paths, strict=True):
                    yield build_listed_clip(entry, path, split)
            elif audio_directory.exists():
                raise CfsrError(
                    f"{get_captions_path(self.corpus, split)}: no such file, but "
                    f"{audio_directory} exists; add the table or move the directory"
                )

    def _find_table(self, split: str) -> Path | None:
        """Return the split's caption table in any supported format, or `None`."""
        csv_path = get_captions_path(self.corpus, split)
        candidate_paths = (csv_path.with_suffix(suffix) for suffix in SHEET_SUFFIXES)
        return next(filter(Path.is_file, candidate_paths), None)
