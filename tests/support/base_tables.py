"""Small copies of the tables that `base` is trained from."""

import gzip
import shutil
from itertools import islice

from espnet_plugins.builtin_training.corpus.sources import TABLE_URLS, SourceTables

_LINE_COUNT = 300


def write_small_tables(real_data, directory):
    """Copy the tables to `directory`, with only the first lines of training captions."""
    tables = SourceTables(*(directory / name for name in TABLE_URLS))
    caption_paths = (tables.audiocaps_captions, tables.wavcaps_captions, tables.clotho_captions)
    for name, path in zip(TABLE_URLS, tables, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path not in caption_paths:
            shutil.copyfile(real_data / name, path)
            continue
        open_file = gzip.open if path.suffix == ".gz" else open
        with open_file(real_data / name, "rb") as source, open_file(path, "wb") as target:
            target.writelines(islice(source, _LINE_COUNT))
    shutil.copyfile(tables.audiocaps_captions, tables.audiocaps_v1)  # no clip is an addition
    return tables
