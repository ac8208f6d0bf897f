"""Tables whose times record where files were cut from."""

import numpy as np
import pytest
import soundfile
from support.corpora import write_rows

from espnet_plugins.corpora.loading import read_corpus

SAMPLE_RATE_HZ = 1000


def read_spans(directory, columns, files):
    """Write `(name, duration, start, end)` rows, and return each clip's span by its name."""
    rows = [[name, start, end, "x"] for name, _, start, end in files]
    write_rows(directory / "log.csv", [["file", *columns.split(), "caption"], *rows])
    for name, seconds, *_ in files:
        if seconds:
            samples = np.zeros(round(seconds * SAMPLE_RATE_HZ))
            soundfile.write(directory / name, samples, SAMPLE_RATE_HZ)
    return {clip.name: clip.span for clip in read_corpus(directory).clips}


@pytest.mark.parametrize("columns", ["start end", "seg_start seg_end"])
@pytest.mark.parametrize(
    "files",
    [
        [("a.wav", 10, 30, 40), ("b.wav", 10, 0, 10), ("c.wav", 6, 2, 12), ("gone.wav", 0, 5, 15)],
        [("a.wav", 2.2, 0.5, 2.5)],
        [("a_2_5.wav", 7, 2, 5), ("b_1000_3000.wav", 6, 1, 3)],
    ],
)
def test_read_corpus_does_not_cut_excerpts_again(columns, files, tmp_path):
    assert read_spans(tmp_path, columns, files) == {name: None for name, *_ in files}


@pytest.mark.parametrize("columns", ["start end", "seg_start seg_end"])
def test_read_corpus_cuts_long_files_beside_excerpts(columns, tmp_path):
    files = [("a.wav", 10, 30, 40), ("b.wav", 10, 0.5, 10), ("c.wav", 2, 0, 2), ("c.wav", 2, 2, 4)]
    expected = {"a.wav": None, "b.wav@0.5-10": (0.5, 10), "c.wav@0-2": (0, 2), "c.wav@2-4": (2, 4)}
    assert read_spans(tmp_path, columns, files) == expected


@pytest.mark.parametrize(
    ("columns", "expected"), [("start end", {"a.wav@0-2": (0, 2)}), ("start dur", {"a.wav": None})]
)
def test_span_of_entire_file_keeps_the_name_in_stored_experiments(columns, expected, tmp_path):
    assert read_spans(tmp_path, columns, [("a.wav", 2, 0, 2)]) == expected
