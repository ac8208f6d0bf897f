"""Helpers that write small corpora and prepare them without running the recipe."""

import csv
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import soundfile

from espnet_plugins.corpora.preparation import CorpusPreparer


def prepare_splits(*corpora, skip_missing=False):
    """Return the splits that stage 1 would write for `corpora`."""
    preparer = CorpusPreparer(corpora, layout=None, skip_missing=skip_missing)
    with tempfile.TemporaryDirectory() as cache_directory:
        return preparer.prepare_splits(Path(cache_directory, "cache.json"), thread_count=1)


def write_rows(path, rows, delimiter=","):
    """Write a CSV file, or an XLSX workbook that has the rows on its second worksheet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        workbook.active.append(["Notes on the project"])
        worksheet = workbook.create_sheet("Captions")
        for row in rows:
            worksheet.append(row)
        workbook.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)


def write_noise_corpus(directory, seeds_by_name, splits_by_name=None):
    """Write 0.1 s noise clips and their table `log.csv`, and return `directory`.

    Clips with the same seed have identical audio, and a seed of `None` leaves the file missing.
    The table has a split column if `splits_by_name` is given.
    """
    rows = [["file", "caption", "split"] if splits_by_name else ["file", "caption"]]
    for name in seeds_by_name:
        split_cells = [splits_by_name.get(name, "")] if splits_by_name else []
        rows.append([name, "A sound", *split_cells])
    write_rows(directory / "log.csv", rows)
    for name, seed in seeds_by_name.items():
        if seed is not None:
            soundfile.write(directory / name, np.random.default_rng(seed).random(800), 8000)
    return directory
