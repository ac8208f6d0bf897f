"""The effect of training options on a recipe run."""

import numpy as np
import pytest
import torch
from support.paths import load_json
from support.stubs import are_weights_equal

from espnet_plugins.training import memory_estimate
from espnet_plugins.training.tasks import base as base_task
from espnet_plugins.training.tasks import captioning as captioning_task

BASELINE_OPTIONS = ("--proxy_weight", 0, "--tag", "tiny", "--stop_stage", 7)


def test_repeated_freeze_param_keeps_all_named_weights_at_init_param(completed_recipe, recipe):
    checkpoint_path = completed_recipe.experiment_directory / "latest.pth"
    recipe.run(
        *BASELINE_OPTIONS,
        *("--train_args", f"--init_param {checkpoint_path}:::constraint --freeze_param encoder"),
        *("--train_args", "--freeze_param decoder.key"),
    )
    initial = completed_recipe.load_weights()
    trained = recipe.load_weights()
    unchanged_keys = {key for key in trained if torch.equal(initial[key], trained[key])}
    assert unchanged_keys == {
        key for key in trained if key.startswith(("encoder.", "decoder.key."))
    }
    assert "encoder.norms.0.running_mean" in unchanged_keys


@pytest.mark.parametrize(
    ("train_args", "message"),
    [
        ("--init_param exp/tiny/latest.pth:encodr:encoder", "encodr matches no key"),
        ("--accum_grad 4", "accum_grad 4 exceeds the 3 batches"),
    ],
)
def test_stage7_rejects_an_option_that_would_have_no_effect(
    train_args, message, recipe_copy, capsys
):
    assert recipe_copy.get_exit_code("--stage", 7, "--tag", "new", "--train_args", train_args) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("min_iters", "expected_steps"), [(2, 3), (7, 7)])
def test_min_iters_per_epoch_repeats_a_corpus_with_fewer_batches(min_iters, expected_steps, recipe):
    recipe.run(
        *BASELINE_OPTIONS, "--train_args", f"--min_iters_per_epoch {min_iters} --max_epoch 1"
    )
    (epoch,) = load_json(recipe.experiment_directory / "history.json")
    assert epoch["train_total_count"] == expected_steps


def test_keep_nbest_models_above_max_epoch_averages_all_epochs(recipe):
    recipe.run(*BASELINE_OPTIONS, "--train_args", "--keep_nbest_models 10 --use_matplotlib true")
    key = "decoder.key.bias"
    epoch_biases = [recipe.load_weights(name=f"{epoch}epoch.pth")[key] for epoch in (1, 2, 3)]
    average_bias = recipe.load_weights(name="valid.cider_d.ave.pth")[key]
    torch.testing.assert_close(average_bias, sum(epoch_biases) / 3)
    assert (recipe.experiment_directory / "images/loss.png").exists()


def test_use_tensorboard_without_the_package_names_the_install_command(recipe, capsys, monkeypatch):
    monkeypatch.setattr(base_task, "find_spec", lambda name: None)
    assert recipe.get_exit_code("--train_args", "--use_tensorboard true") == 1
    assert "pip install tensorboard" in capsys.readouterr().err


def test_best_epoch_is_chosen_by_loss_while_cider_d_is_zero(recipe, monkeypatch):
    monkeypatch.setattr(captioning_task, "compute_cider_d", lambda *arguments: (0.0, []))
    recipe.run(*BASELINE_OPTIONS, "--train_args", "--patience 0")
    history = load_json(recipe.experiment_directory / "history.json")
    assert [epoch["valid_cider_d"] for epoch in history] == [0, 0, 0]
    assert min(history, key=lambda epoch: epoch["valid_loss"])["epoch"] == 3
    best_weights = recipe.load_weights(name="valid.cider_d.best.pth")
    assert are_weights_equal(best_weights, recipe.load_weights())


def test_stage7_checks_memory_before_it_writes_anything(recipe_copy, monkeypatch, capsys):
    monkeypatch.setattr(memory_estimate, "get_memory_bytes", lambda device: 1000)
    assert recipe_copy.get_exit_code("--stage", 7, "--tag", "new") == 1
    assert "Set batch_size" in capsys.readouterr().err
    assert not (recipe_copy.directory / "exp/new").exists()


def test_word_embedding_that_cannot_tokenize_the_captions_stops_the_run(
    recipe, stub_weights, capsys
):
    def replace_with_hindi(captions):
        captions.update(dict.fromkeys(captions, ["बारिश हो रही"] * 2))

    recipe.update_config("proxy", word_embedding=stub_weights["BERT"])
    recipe.edit_captions("development", replace_with_hindi)
    assert recipe.get_exit_code() == 1
    assert "bert-base-multilingual-cased" in capsys.readouterr().err


def test_degenerate_word_vectors_cause_a_new_proxy_space(recipe_copy):
    (vectors_path,) = recipe_copy.directory.glob("dump/word_vectors_*/vectors.npy")
    np.save(vectors_path, np.ones_like(np.load(vectors_path)))
    recipe_copy.run("--stop_stage", 6, "--tag", "new")
    assert len(list(recipe_copy.directory.glob("exp/proxy_*"))) == 2
