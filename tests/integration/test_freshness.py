"""No change to an input yields a stale result, and held-out data never affects training."""

import linecache
import re
import shutil
import sys

import numpy as np
import pytest
import soundfile
import torch
from support.experiments import get_file_states
from support.paths import load_json
from support.recipe import TINY_CLIP_COUNTS, Recipe
from support.stubs import are_weights_equal, write_tiny_ast

from espnet_plugins.corpora import demo
from espnet_plugins.tables.kaldi import read_kaldi_table
from espnet_plugins.utils.filesystem import write_json

# Bit-exact results are guaranteed only on a CPU.
ON_CPU = ("--ngpu", 0)
RESULT_FILES = ["model.zip", "decode_evaluation/predictions.csv", "decode_evaluation/scores.json"]


def create_one_epoch_recipe(directory):
    recipe = Recipe.create(directory)
    recipe.update_config(max_epoch=1)
    recipe.update_config("proxy", max_epoch=1)
    return recipe


@pytest.fixture(scope="module")
def reference_recipe(tmp_path_factory):
    """A recipe that has run all stages, with one epoch of each training."""
    recipe = create_one_epoch_recipe(tmp_path_factory.mktemp("reference") / "recipe")
    recipe.run(*ON_CPU)
    return recipe


@pytest.fixture
def trained_recipe(reference_recipe, tmp_path):
    """A copy of `reference_recipe` in which stages 1 to 8 are up to date."""
    recipe = reference_recipe.copy(tmp_path / "recipe")
    recipe.run(*ON_CPU, "--stop_stage", 8)  # rebuilds the outputs that store absolute paths
    return recipe


def replace_audio(recipe, split):
    """Change one clip's samples but keep its size and modification time, as `cp -p` can."""
    path = min((recipe.corpus_directory / split).iterdir())
    new_path = recipe.directory / "new.wav"
    samples, sample_rate = soundfile.read(path)
    soundfile.write(new_path, samples[::-1] / 4, sample_rate)
    shutil.copystat(path, new_path)
    shutil.copy2(new_path, path)


def replace_captions(recipe, split):
    recipe.edit_captions(split, lambda table: table.update({min(table): ["A zebra brays."] * 2}))


def read_results(recipe):
    return {name: (recipe.experiment_directory / name).read_bytes() for name in RESULT_FILES}


def get_output_states(recipe, pattern):
    """Return the states of the matching files, except logs, locks and scp tables."""
    file_states = get_file_states(recipe.directory, pattern)
    ignored_suffixes = (".log", ".lock", ".scp")
    return {
        path: state for path, state in file_states.items() if path.suffix not in ignored_suffixes
    }


# Each change, with the first stage that it makes stale.
CHANGES = {
    "clips": (1, lambda recipe: recipe.edit_captions("development", dict.popitem)),
    "audio": (1, lambda recipe: replace_audio(recipe, "development")),
    "captions": (1, lambda recipe: replace_captions(recipe, "development")),
    "frontend": (2, lambda recipe: recipe.update_config(frontend_conf={"n_mels": 16})),
    "tokens": (3, lambda recipe: recipe.update_config(token_type="bpe", nbpe=60)),
    "proxy_config": (5, lambda recipe: recipe.update_config("proxy", seed=4)),
    "config": (7, lambda recipe: recipe.update_config(batch_size=10)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_run_after_change_rejects_stale_outputs_and_matches_clean_run(
    change, trained_recipe, tmp_path, capsys
):
    recipe = trained_recipe
    old_results = read_results(recipe)
    first_stale_stage, apply_change = CHANGES[change]
    apply_change(recipe)
    capsys.readouterr()

    for stage in (8, 9, 10):
        assert recipe.get_exit_code("--stage", stage) == 1
        assert re.search(r"[Rr]un stage [1-7]\b", capsys.readouterr().err)
    if first_stale_stage < 7:
        assert recipe.get_exit_code("--stage", 7, "--tag", "new") == 1
        assert f"Run stage {first_stale_stage} first" in capsys.readouterr().err
    assert recipe.get_exit_code(*ON_CPU) == 1
    assert "--tag" in capsys.readouterr().err
    assert read_results(recipe) == old_results

    recipe.run(*ON_CPU, "--tag", "new", "--stop_stage", 7)
    clean_recipe = create_one_epoch_recipe(tmp_path / "clean")
    apply_change(clean_recipe)
    clean_recipe.run(*ON_CPU, "--stop_stage", 7)
    assert are_weights_equal(recipe.load_weights("new"), clean_recipe.load_weights())
    assert not are_weights_equal(recipe.load_weights("new"), recipe.load_weights())


def test_run_detects_changed_encoder_weights_and_bert(recipe, stub_weights, monkeypatch, capsys):
    bert_directory = shutil.copytree(stub_weights["BERT"], recipe.directory / "bert")
    weights_path = shutil.copyfile(stub_weights["ATCNN_WEIGHTS"], recipe.directory / "cnn.pth")
    monkeypatch.setenv("ATCNN_WEIGHTS", str(weights_path))
    recipe.update_config(frontend_conf={}, encoder_conf={"pretrained": "atcnn"})
    recipe.update_config(max_epoch=1, num_iters_per_epoch=1, batch_size=5)
    recipe.update_config("proxy", word_embedding="bert", max_epoch=1)
    recipe.run("--stop_stage", 7)

    torch.save(torch.load(weights_path) | {"init_bn.bias": torch.ones(64)}, weights_path)
    assert recipe.get_exit_code("--stage", 7) == 1
    assert "built with different initial weights" in capsys.readouterr().err

    config_path = bert_directory / "config.json"
    config_path.write_text(config_path.read_text().replace("gelu", "relu"))
    assert recipe.get_exit_code("--stage", 5, "--tag", "new") == 1
    assert "Run stage 4 first" in capsys.readouterr().err


def test_run_rebuilds_only_what_a_change_affects(trained_recipe):
    recipe = trained_recipe
    recipe.run()
    output_states = get_output_states(recipe, "[de]*/**/*")
    recipe.run("--nj", 1, "--train_args", "--num_workers 1")
    assert get_output_states(recipe, "[de]*/**/*") == output_states

    weight_states = get_output_states(recipe, "exp/**/*.pth")
    feature_states = get_output_states(recipe, "dump/**/*.npy")
    old_results = read_results(recipe)
    scores_file = "decode_evaluation/scores.json"
    replace_audio(recipe, "evaluation")
    replace_captions(recipe, "evaluation")
    min((recipe.corpus_directory / "development").iterdir()).touch()
    recipe.run("--stop_stage", 8)
    assert not (recipe.experiment_directory / scores_file).exists()

    recipe.run("--stage", 9)
    assert get_output_states(recipe, "exp/**/*.pth") == weight_states
    new_feature_states = get_output_states(recipe, "dump/**/*.npy")
    assert len(new_feature_states) == len(feature_states) + 1
    assert new_feature_states.items() >= feature_states.items()
    assert read_results(recipe)["model.zip"] == old_results["model.zip"]
    assert read_results(recipe)[scores_file] != old_results[scores_file]


@pytest.mark.parametrize(
    ("pattern", "stage"),
    [
        ("data/tiny/development/text", 1),
        ("dump/features_*/arrays/*.npy", 2),
        ("dump/tokens_*/tokens.txt", 3),
        ("exp/proxy_*/centroids/vectors/0.npy", 6),
    ],
)
def test_truncated_output_is_reported_and_rebuilt(pattern, stage, trained_recipe, capsys):
    contents = {path: path.read_bytes() for path in trained_recipe.directory.glob(pattern)}
    for path, content in contents.items():
        path.write_bytes(content[:-8])
    assert trained_recipe.get_exit_code("--stage", 7, "--tag", "new") == 1
    assert f"Run stage {stage} first" in capsys.readouterr().err
    trained_recipe.run(*ON_CPU, "--stop_stage", 6)
    assert {path: path.read_bytes() for path in contents} == contents


def test_corrupt_weights_are_neither_used_nor_overwritten(trained_recipe, capsys):
    directory = trained_recipe.experiment_directory
    (directory / "valid.cider_d.best.pth").write_bytes(b"truncated")
    checkpoint = (directory / "checkpoint.pth").read_bytes()
    for stage in (7, 8):
        assert trained_recipe.get_exit_code("--stage", stage) == 1
        assert "valid.cider_d.best.pth is missing or has changed" in capsys.readouterr().err
    assert (directory / "checkpoint.pth").read_bytes() == checkpoint


def test_held_out_data_does_not_affect_tokens_centroids_or_weights(reference_recipe, tmp_path):
    """With one epoch of each training, validation has no epoch to choose."""

    def read_tokens(recipe):
        (path,) = recipe.directory.glob("dump/tokens_*/tokens.txt")
        return path.read_text()

    def read_centroids(recipe):
        (table_path,) = recipe.directory.glob("exp/proxy_*/centroids/centroids.scp")
        array_paths = read_kaldi_table(table_path)
        return {clip_id: np.load(path).tolist() for clip_id, path in array_paths.items()}

    recipe = create_one_epoch_recipe(tmp_path / "changed")
    for split in ("validation", "evaluation"):
        replace_audio(recipe, split)
        replace_captions(recipe, split)
    recipe.run(*ON_CPU, "--stop_stage", 7)
    assert read_tokens(recipe) == read_tokens(reference_recipe)
    assert read_centroids(recipe) == read_centroids(reference_recipe)
    assert len(read_centroids(recipe)) == TINY_CLIP_COUNTS["development"]
    assert are_weights_equal(recipe.load_weights(), reference_recipe.load_weights())


def test_run_detects_edit_to_custom_class_but_ignores_formatting(recipe, monkeypatch, capsys):
    def write_loss(expression):
        (recipe.directory / "edited_loss.py").write_text(
            "from espnet_plugins.losses.base import CaptionLoss\n"
            "class CustomLoss(CaptionLoss):\n"
            "    def forward(self, batch):\n"
            f"        return {expression}\n"
        )
        monkeypatch.delitem(sys.modules, "edited_loss", raising=False)
        linecache.clearcache()

    write_loss("batch.hidden.mean()")
    monkeypatch.syspath_prepend(recipe.directory)
    recipe.update_config(losses={"custom": {"class": "edited_loss.CustomLoss"}}, max_epoch=1)
    options = ("--proxy_weight", 0, "--stop_stage", 7)
    recipe.run(*options)
    write_loss("batch.hidden.mean( )  # a comment")
    recipe.run(*options)
    write_loss("batch.hidden.square().mean()")
    assert recipe.get_exit_code(*options) == 1
    assert "built with different code.edited_loss.CustomLoss" in capsys.readouterr().err


def test_new_revision_of_hub_model_gets_new_feature_store(recipe, monkeypatch):
    recipe.update_config(frontend="pretrained", frontend_conf={"model": "lab/ast"})
    recipe.update_config(encoder="projection", encoder_conf={})
    for seed in (0, 1):
        snapshot_directory = write_tiny_ast(recipe.directory / f"revision{seed}", seed)
        monkeypatch.setattr(
            "huggingface_hub.snapshot_download", lambda *_, path=snapshot_directory, **__: path
        )
        recipe.run("--stop_stage", 2)
    assert len(list(recipe.directory.glob("dump/features_*"))) == 2


def test_regenerating_demo_corpus_of_earlier_release_keeps_experiment(recipe, monkeypatch, capsys):
    for split, clip_count in TINY_CLIP_COUNTS.items():
        monkeypatch.setitem(demo.DEFAULT_CLIP_COUNTS, split, clip_count)
    recipe.update_config(max_epoch=1)
    options = ("--corpus", "demo", "--config", "conf/default.yaml", "--proxy_weight", 0)
    recipe.run(*options, "--tag", "demo", "--stop_stage", 7)
    # Earlier releases recorded a hash of demo.py in place of a version number.
    manifest_path = recipe.directory / "data/demo_source/demo.made_from.json"
    write_json(manifest_path, load_json(manifest_path) | {"made_from": {"code": "0123abcd"}})
    recipe.run(*options, "--tag", "demo", "--stop_stage", 7)
    assert load_json(manifest_path)["made_from"] == {"version": demo.DEMO_CORPUS_VERSION}
    assert "Up to date: exp/demo/captioner" in capsys.readouterr().err
