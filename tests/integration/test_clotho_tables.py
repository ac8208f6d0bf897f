"""Corpus preparation on the complete tables of Clotho, with stub audio."""

import csv
import shutil

import numpy as np
import pytest
import soundfile
from support.corpora import prepare_splits

from espnet_plugins.corpora.data_directory import read_prepared_clips, write_data_directory
from espnet_plugins.corpora.loading import read_corpus
from espnet_plugins.corpora.splits import SPLITS, TRAIN, VALID
from espnet_plugins.tables.kaldi import read_kaldi_table
from espnet_plugins.text.tokenizer import build_word_token_list


def write_stub_clotho(tables_directory, corpus):
    """Copy Clotho's tables and write three samples for each clip. Return each split's names."""
    corpus.mkdir()
    names_by_split = {}
    for table_path in tables_directory.glob("clotho_captions_*.csv"):
        split = table_path.stem.removeprefix("clotho_captions_")
        shutil.copyfile(table_path, corpus / table_path.name)
        (corpus / split).mkdir()
        with table_path.open(encoding="utf-8", newline="") as file:
            names_by_split[split] = [row["file_name"] for row in csv.DictReader(file)]
        for index, name in enumerate(names_by_split[split]):
            soundfile.write(corpus / split / name, np.int16([index, len(split), 1]), 8000)
    return names_by_split


@pytest.mark.slow
def test_every_real_clotho_name_and_caption_reaches_the_data_directories(real_data, tmp_path):
    expected_names = write_stub_clotho(real_data / "clotho_v2", tmp_path / "corpus")
    clip_ids = set()
    texts = {}
    for split, prepared in prepare_splits(tmp_path / "corpus").items():
        directory = tmp_path / "data" / split
        write_data_directory(directory, prepared.clips)
        clips = read_prepared_clips(directory)
        assert [clip.name for clip in clips] == expected_names[split]
        clip_ids.update(clip.id for clip in clips)
        texts[split] = list(read_kaldi_table(directory / "text").values())
    assert len(clip_ids) == 5_929
    assert sum(map(len, texts.values())) == 29_645
    word_tokens = build_word_token_list(texts[TRAIN])[2:-1]  # without the special tokens
    assert set(word_tokens) == set(" ".join(texts[TRAIN]).split())


def test_clotho_v1_validation_split_is_10_percent_of_development(real_data, tmp_path):
    names = write_stub_clotho(real_data / "clotho_v1", tmp_path / "corpus")
    splits = read_corpus(tmp_path / "corpus").group_by_split()
    assert [len(splits[split]) for split in SPLITS] == [2604, 289, 1045]
    assert {clip.name for clip in splits[TRAIN] + splits[VALID]} == set(names[TRAIN])
