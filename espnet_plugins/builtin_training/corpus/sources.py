"""Download the published tables that the corpus is built from."""

import gzip
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.downloads.http import download_file
from espnet_plugins.utils.filesystem import atomic_path

_GITHUB_URL = "https://raw.githubusercontent.com"
_AUDIOCAPS_URL = f"{_GITHUB_URL}/cdjkim/audiocaps/d004db3e"
# A later commit deleted the table.
_WAVCAPS_URL = f"{_GITHUB_URL}/XinhaoMei/WavCaps/59694bd/data/json_files"
_AUDIOSET_URL = "https://storage.googleapis.com/us_audioset/youtube_corpus/v1/csv"
_CLOTHO_URL = "https://zenodo.org/records/4783391/files"


class SourceTables(NamedTuple):
    """The paths of the source tables, in the order of `TABLE_URLS`.

    Only the video ids of `audiocaps_validation` and `audiocaps_test` are used, to exclude them, and
    only those of `audiocaps_v1`, to identify the clips that version 2.0 added.
    """

    audiocaps_captions: Path
    audioset_segments: Path
    audiocaps_v1: Path
    audiocaps_validation: Path
    audiocaps_test: Path
    audioset_classes: Path
    audioset_ontology: Path
    wavcaps_captions: Path
    clotho_captions: Path
    clotho_metadata: Path


# Keyed by the path relative to the directory of tables.
TABLE_URLS = {
    "audiocaps_v2/train.csv": f"{_AUDIOCAPS_URL}/dataset2.0/train.csv",
    "audiocaps_v2/audioset_segments.csv": f"{_AUDIOSET_URL}/unbalanced_train_segments.csv",
    "audiocaps/train.csv": f"{_AUDIOCAPS_URL}/dataset/train.csv",
    "audiocaps/val.csv": f"{_AUDIOCAPS_URL}/dataset/val.csv",
    "audiocaps/test.csv": f"{_AUDIOCAPS_URL}/dataset/test.csv",
    "audiocaps/class_labels_indices.csv": f"{_AUDIOSET_URL}/class_labels_indices.csv",
    "audiocaps/ontology.json": f"{_GITHUB_URL}/audioset/ontology/master/ontology.json",
    "wavcaps/audioset_sl.csv.gz": f"{_WAVCAPS_URL}/AudioSet_SL/audioset.csv",
    "clotho_v2/clotho_captions_development.csv": f"{_CLOTHO_URL}/clotho_captions_development.csv",
    "clotho_v2/clotho_metadata_development.csv": f"{_CLOTHO_URL}/clotho_metadata_development.csv",
}


def fetch_source_tables(directory: Path) -> SourceTables:
    """Download the tables that are missing from `directory`, and return the paths of all.

    Raises:
        CfsrError: If a download fails.
    """
    for relative_path, url in TABLE_URLS.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix != ".gz":
            download_file(url, checksum=None, path=path)
        elif not path.exists():
            _download_and_compress(url, path)
    return SourceTables(*(directory / relative_path for relative_path in TABLE_URLS))


def _download_and_compress(url: str, path: Path) -> None:
    """Download the uncompressed table at `url`, and store it at `path` with gzip."""
    uncompressed_path = path.with_suffix("")
    download_file(url, checksum=None, path=uncompressed_path)
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(gzip.compress(uncompressed_path.read_bytes(), mtime=0))
