"""The splits that an experiment gets, given what it and its initial model were trained on."""

from pathlib import Path

import pytest
from support.corpora import write_noise_corpus

from espnet_plugins.corpora.splits import TRAIN, VALID
from espnet_plugins.pipeline.corpus import Corpus
from espnet_plugins.pipeline.options import RunOptions
from espnet_plugins.utils.hashing import hash_json

SEEDS = {f"{index}.wav": index // 4 for index in range(40)}


@pytest.fixture(autouse=True)
def clotho_corpus(tmp_path, monkeypatch):
    """A corpus in Clotho's layout with four copies of each recording, and no validation split."""
    monkeypatch.chdir(tmp_path)
    for split, seeds in ((TRAIN, SEEDS), ("evaluation", {"a.wav": 98, "b.wav": 99})):
        write_noise_corpus(Path("corpus", split), seeds)
        Path("corpus", split, "log.csv").rename(f"corpus/clotho_captions_{split}.csv")


def get_validation_names(tag, run_stage1):
    corpus = Corpus(RunOptions(corpus="corpus", tag=tag, nj=1))
    if run_stage1:
        corpus.data_artifact.build_if_stale()
    return {clip.name for clip in corpus.clips[VALID]}


def test_released_experiment_keeps_its_assignment_beside_a_new_experiment():
    Path("exp/released").mkdir(parents=True)
    Path("exp/released/1epoch.pth").touch()
    expected_names = set(sorted(SEEDS, key=lambda name: hash_json(["validation", name]))[:4])
    assert get_validation_names("released", run_stage1=True) == expected_names

    new_names = get_validation_names("new", run_stage1=False)
    assert len(new_names) == 4
    assert len({SEEDS[name] for name in new_names}) == 1

    Path("exp/new/1epoch.pth").touch()
    assert get_validation_names("released", run_stage1=False) == expected_names
    assert get_validation_names("new", run_stage1=True) == new_names
