"""No command deletes or replaces a file that it did not write, in the format 2 fixture."""

import re

import numpy as np
import pytest
from support.experiments import extract_fixture, run_cfsr

from espnet_plugins.corpora.data_directory import read_prepared_clips, write_data_directory
from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.stages.prepare_data import DataStage
from espnet_plugins.proxy.centroids import write_centroids
from espnet_plugins.utils.locks import lock_directory

USER_TEXT = "user data"


@pytest.fixture
def directory(tmp_path):
    return extract_fixture("format2", tmp_path)


def write_user_files(directory, *relative_paths):
    paths = [directory / relative_path for relative_path in relative_paths]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(USER_TEXT)
    return paths


def find_lost_files(paths):
    return [path for path in paths if not path.exists() or path.read_bytes() != USER_TEXT.encode()]


def test_clean_with_user_checkpoints_deletes_only_trained_epochs(directory):
    (proxy_directory,) = directory.glob("exp/proxy_*")
    paths = []
    for parent in (directory / "exp/gru", directory / "exp/phases/phase_lm", proxy_directory):
        paths += write_user_files(parent, "65_keep_this_epoch.pth", "65epoch.pth", "01epoch.pth")
    assert run_cfsr(directory, "clean", "--checkpoints", "--delete") == 0
    assert find_lost_files(paths) == []
    assert not (directory / "exp/gru/checkpoint.pth").exists()


def test_clean_with_user_files_in_feature_store_deletes_only_features(directory):
    store_directory = min(directory.glob("dump/features_*"))
    paths = write_user_files(store_directory, "notes.txt", "arrays/mean.npy")
    (directory / "empty").mkdir()
    assert run_cfsr(directory, "clean", "empty", "--delete") == 0
    assert {path for path in directory.glob("dump/features_*/**/*") if path.is_file()} == set(paths)
    assert list(directory.glob("dump/features_*")) == [store_directory]


def test_experiments_with_user_checkpoints_shows_last_trained_epoch(directory, capsys):
    write_user_files(directory / "exp/stopped", "65_keep_this_epoch.pth", "65epoch.pth")
    assert run_cfsr(directory, "experiments") == 0
    assert re.search(r"stopped after epoch 1\b", capsys.readouterr().out)


def test_lock_directory_removes_only_own_temporary_files(tmp_path):
    paths = write_user_files(tmp_path, ".thesis.pdf.part", ".draft.part/notes.txt")
    (temporary_path,) = write_user_files(tmp_path, ".model.zip.4242.part")
    with lock_directory(tmp_path):
        assert find_lost_files([*paths, temporary_path]) == [temporary_path]


def test_write_centroids_over_earlier_output_keeps_user_files(tmp_path):
    output_directory = tmp_path / "centroids"
    write_centroids(output_directory, {"a": np.ones(2), "b": np.ones(2)}, {})
    paths = write_user_files(output_directory, "notes.txt", "vectors/mean.npy")
    write_centroids(output_directory, {"a": np.zeros(2)}, {})
    assert find_lost_files(paths) == []
    assert not np.load(output_directory / "vectors/0.npy").any()
    assert not (output_directory / "vectors/1.npy").exists()


def test_write_data_directory_over_earlier_output_keeps_user_files(directory):
    split_directory = directory / "data/tiny/development"
    clips = read_prepared_clips(split_directory)
    write_data_directory(split_directory, clips, ["missing.wav"])
    paths = write_user_files(split_directory, "utt2dur", "feats.scp", "audio/notes.txt")
    write_data_directory(split_directory, clips[:1])
    assert find_lost_files(paths) == []
    assert sum(path.is_symlink() for path in split_directory.glob("audio/*")) == 1
    assert not (split_directory / "skipped.json").exists()


@pytest.mark.parametrize(
    ("manifest_name", "user_path"),
    [
        ("decode_validation/predictions", "decode_validation/predictions.csv"),
        ("decode_validation/scores", "decode_validation/references.csv"),
        ("decode_validation/scores", "decode_validation/origin.json"),
        ("decode_validation/scores", "decode_validation/scores.json"),
        ("model", "model.zip"),
    ],
)
def test_run_with_user_file_in_place_of_output_raises(directory, capsys, manifest_name, user_path):
    experiment_directory = directory / "exp/gru"
    (experiment_directory / f"{manifest_name}.made_from.json").unlink()
    if manifest_name.endswith("scores"):
        for name in ("references.csv", "origin.json"):
            (experiment_directory / "decode_validation" / name).unlink()
    paths = write_user_files(experiment_directory, user_path)
    assert run_cfsr(directory, "run", "--tag", "gru", "--metrics", "cider_d") == 1
    assert f"{user_path} was not created by this run" in capsys.readouterr().err
    assert find_lost_files(paths) == []


def test_run_that_fails_before_training_keeps_user_files(directory, monkeypatch):
    paths = []

    def write_notes_and_fail(_stage):
        paths.extend(write_user_files(directory / "exp/new", "notes.txt"))
        raise CfsrError("invalid corpus")

    monkeypatch.setattr(DataStage, "run", write_notes_and_fail)
    options = ["--corpus", "tiny", "--config", "conf/gru.yaml", "--proxy_weight", 0]
    assert run_cfsr(directory, "run", *options, "--tag", "new") == 1
    assert list(directory.glob("exp/new/*")) == paths != []
