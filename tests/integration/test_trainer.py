"""Training through the recipe: schedules, seeds, losses and model selection."""

import argparse
import contextlib
import sys

import numpy as np
import pytest
from support.paths import load_json
from support.stubs import are_weights_equal

from espnet_plugins import CfsrError
from espnet_plugins.inference.loading.archive import read_packed_model
from espnet_plugins.inference.loading.trained_model import select_network_weights
from espnet_plugins.models.decoders.recurrent import RecurrentDecoder
from espnet_plugins.tables.kaldi import read_kaldi_table
from espnet_plugins.training.tasks.captioning import CaptioningTask
from espnet_plugins.utils.yaml import read_yaml


def test_training_follows_learning_rate_and_teacher_forcing_schedules(recipe, monkeypatch):
    teacher_forcing_ratios = []
    original_method = RecurrentDecoder.compute_hidden_states

    def record_ratio(self, encoded, lengths, tokens, teacher_forcing=1, token_counts=None):
        is_memory_probe = len(tokens) == 1
        if self.training and not is_memory_probe:
            teacher_forcing_ratios.append(teacher_forcing)
        return original_method(self, encoded, lengths, tokens, teacher_forcing, token_counts)

    monkeypatch.setattr(RecurrentDecoder, "compute_hidden_states", record_ratio)
    recipe.update_config(
        scheduler="warmup_step", scheduler_conf={"warmup_epochs": 1, "step_epochs": 2}
    )
    recipe.run("--stop_stage", 7, "--proxy_weight", 0, "--tag", "tiny")

    history = load_json(recipe.experiment_directory / "history.json")
    assert [epoch["train_optim0_lr0"] for epoch in history] == pytest.approx([0.01, 0.02, 0.002])
    step_count = 9
    expected_ratios = [1 - 0.3 * (step + 0.5) / step_count for step in range(step_count)]
    assert teacher_forcing_ratios == pytest.approx(expected_ratios)
    assert read_yaml(recipe.experiment_directory / "config.yaml")["scheduler"] == "warmup_step"


def test_best_checkpoint_has_highest_validation_cider(completed_recipe):
    directory = completed_recipe.experiment_directory
    history = load_json(directory / "history.json")
    best_epoch = max(history, key=lambda epoch: epoch["valid_cider_d"])
    link_target = (directory / "valid.cider_d.best.pth").readlink()
    assert link_target.name == f"{best_epoch['epoch']}epoch.pth"

    decoded_cider = load_json(directory / "decode_validation/scores.json")["cider_d"]
    assert decoded_cider == pytest.approx(best_epoch["valid_cider_d"])
    assert decoded_cider > 0


def test_trained_weights_depend_on_seed_but_not_on_worker_counts(recipe, on_cpu):
    recipe.run("--stop_stage", 7, "--nj", 1)
    parallel_options = ["--nj", 3, "--train_args", "--num_workers 2"]
    recipe.run("--stop_stage", 7, *parallel_options, "--dumpdir", "dump2", "--expdir", "exp/again")
    recipe.run("--stop_stage", 7, "--seed", 1)
    assert are_weights_equal(recipe.load_weights(), recipe.load_weights("again/tiny"))
    assert not are_weights_equal(recipe.load_weights(), recipe.load_weights("tiny_seed1"))


def test_recipe_with_non_finite_loss_stops_before_decoding(recipe, capsys):
    assert recipe.get_exit_code("--train_args", "--optim_conf lr=1e36", "--proxy_weight", 0) == 1
    assert "not finite" in capsys.readouterr().err
    assert not list(recipe.directory.glob("exp/*/decode_*"))


def test_recipe_with_word2vec_phase_and_no_gensim_stops_before_stage_1(recipe, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gensim", None)  # Python then treats it as not installed
    recipe.update_config(phases={"embeddings": {"task": "word2vec"}})
    assert recipe.get_exit_code() == 1
    assert "install the `word2vec` extra" in capsys.readouterr().err
    assert not (recipe.directory / "data/tiny/development").exists()


def test_captioning_task_with_missing_centroids_raises(completed_recipe, tmp_path):
    args = argparse.Namespace(**read_yaml(completed_recipe.experiment_directory / "config.yaml"))
    args.output_dir = str(tmp_path)
    *other_entries, (centroids_path, name, data_type) = args.train_data_path_and_name_and_type
    table_text = (completed_recipe.directory / centroids_path).read_text()
    removed_line, *remaining_lines = table_text.splitlines(keepends=True)
    removed_clip_id = removed_line.split()[0]
    incomplete_path = tmp_path / "centroids.scp"
    incomplete_path.write_text("".join(remaining_lines))

    with contextlib.chdir(completed_recipe.directory):
        incomplete_entry = [str(incomplete_path), name, data_type]
        args.train_data_path_and_name_and_type = [*other_entries, incomplete_entry]
        with pytest.raises(CfsrError, match=f"no centroid for:\n  {removed_clip_id}"):
            CaptioningTask.main_worker(args)
        args.train_data_path_and_name_and_type = other_entries
        with pytest.raises(CfsrError, match="no centroids"):
            CaptioningTask.main_worker(args)


def test_recipe_with_averaging_in_bfloat16_packs_the_averaged_weights(recipe):
    recipe.update_config(
        keep_nbest_models=2, inference_model="valid.cider_d.ave.pth", precision="bfloat16"
    )
    recipe.run()
    expected = select_network_weights(recipe.load_weights(name="valid.cider_d.ave_2best.pth"))
    actual = read_packed_model(recipe.experiment_directory / "model.zip").weights
    assert are_weights_equal(dict(actual), expected)


def test_shuffle_centroids_gives_each_clip_another_clips_centroid(recipe):
    recipe.run("--stop_stage", 7, "--train_args", "--shuffle_centroids true --max_epoch 1")
    config = read_yaml(recipe.experiment_directory / "config.yaml")
    shuffled_path, _, _ = config["train_data_path_and_name_and_type"][-1]
    (original_path,) = recipe.directory.glob("exp/proxy_*/centroids/centroids.scp")
    original = read_kaldi_table(original_path)
    shuffled = read_kaldi_table(recipe.directory / shuffled_path)
    assert sorted(shuffled.values()) == sorted(original.values())
    assert all(shuffled[clip_id] != original[clip_id] for clip_id in original)


def test_encoder_constraint_adds_to_loss_only_with_positive_proxy_weight(recipe):
    recipe.update_config(model_conf={"encoder_proxy_ratio": 4}, max_epoch=1)
    recipe.run()
    (epoch,) = load_json(recipe.experiment_directory / "history.json")
    constraint_loss = epoch["train_loss_proxy"] + 4 * epoch["train_loss_encoder"]
    expected_loss = epoch["train_loss_ce"] + 0.5 * constraint_loss
    assert epoch["train_loss"] == pytest.approx(expected_loss, rel=1e-4)

    # Fine-tuning must discard the constraint's projection layer, which the baseline does not have.
    recipe.update_config(init_model=str(recipe.experiment_directory / "model.zip"))
    recipe.run("--proxy_weight", 0, "--tag", "baseline", "--stop_stage", 7)
    (epoch,) = load_json(recipe.directory / "exp/baseline/history.json")
    assert epoch["train_loss"] == epoch["train_loss_ce"]


def test_recipe_with_sentence_caption_encoder_learns_a_proxy_space(recipe, stub_weights):
    bert_hidden_size = 16
    phrase_size = 64
    recipe.update_config(
        "proxy",
        word_embedding=None,
        caption_encoder="sentence",
        caption_encoder_conf={"model": stub_weights["BERT"], "phrase_size": phrase_size},
    )
    recipe.run()
    (proxy_directory,) = recipe.directory.glob("exp/proxy_*")
    centroid = np.load(proxy_directory / "centroids/vectors/0.npy")
    assert centroid.shape == (bert_hidden_size + phrase_size,)

    history = load_json(proxy_directory / "history.json")
    best_recall = max(epoch["valid_r_at_1"] for epoch in history)
    retrieval_scores = load_json(proxy_directory / "retrieval.json")
    assert retrieval_scores["validation"]["r_at_1"] == pytest.approx(best_recall)
    assert best_recall > 0.4  # the chance level is 0.2
