"""A tag restores its options, and no later command destroys an experiment's results."""

import re
import shutil

import numpy as np
import pytest
import soundfile
from filelock import FileLock
from support.experiments import get_file_states, run_cfsr
from support.paths import load_json
from support.recipe import Recipe
from support.stubs import are_weights_equal, write_tiny_ast

from espnet_plugins import Audio2Text
from espnet_plugins.models.decoders.gru import AttentionGruDecoder
from espnet_plugins.pipeline.stages.score import ScoreStage
from espnet_plugins.tables.captions import read_predictions
from espnet_plugins.utils.yaml import read_yaml

SHORT_SEARCH = "--search_conf max_length=2"


@pytest.fixture
def trained_recipe(completed_recipe, tmp_path):
    """A copy of `completed_recipe` in which stages 1 to 8 are up to date."""
    recipe = completed_recipe.copy(tmp_path / "recipe")
    recipe.run("--stop_stage", 6)  # rebuilds the outputs that store absolute paths
    return recipe


def get_weight_states(recipe):
    return get_file_states(recipe.directory, "**/*.pth")


def list_evaluation_audio(recipe):
    return sorted((recipe.corpus_directory / "evaluation").iterdir())


def read_decoded_captions(decode_directory):
    return list(read_predictions(decode_directory / "predictions.csv").values())


def test_tag_alone_restores_options_and_config(recipe, capsys):
    def run_tag(*options):
        return run_cfsr(recipe.directory, "run", "--tag", "X", *options)

    config_path = recipe.directory / "custom.yaml"
    shutil.move(recipe.directory / "conf/default.yaml", config_path)
    options = ["--config", "custom.yaml", "--seed", 3, "--train_args", "--max_epoch 1"]
    recipe.run(*options, "--tag", "X", "--stop_stage", 2, "--datadir", "elsewhere")
    assert run_tag("--stop_stage", 8) == 0
    saved = read_yaml(recipe.directory / "exp/X/config.yaml")
    assert (saved["seed"], saved["max_epoch"], saved["batch_size"]) == (3, 1, 15)
    assert not (recipe.directory / "data").exists()

    config_path.write_text("batch_size: 7")
    assert run_tag("--stage", 9, "--stop_stage", 9) == 0
    assert "bleu_1" in load_json(recipe.directory / "exp/X/decode_evaluation/scores.json")
    assert run_tag() == 1
    assert "batch_size (was 15, now 7)" in capsys.readouterr().err
    config_path.unlink()
    assert run_tag("--stop_stage", 9) == 0


def test_equivalent_config_is_same_experiment(trained_recipe):
    weight_states = get_weight_states(trained_recipe)
    trained_recipe.update_config(
        frontend_conf={"preset": "atcnn", "n_mels": 16.0, "fs": 44_100, "fmax": "8e3"},
        max_epoch=3.0,
        grad_clip=5,
        encoder="cnn10",
        optim_conf={"lr": "2e-2", "eps": 1e-8},
        specaug_conf={"time_masks": 2},
    )
    trained_recipe.update_config(
        "proxy", model_conf={"scale": 10}, keep_nbest_models=[1], log_interval=9
    )
    trained_recipe.run("--seed", 0, "--proxy_weight", 0.5, "--tag", "tiny", "--stop_stage", 8)
    assert get_weight_states(trained_recipe) == weight_states
    assert len(list(trained_recipe.directory.glob("dump/features_*"))) == 1


def test_changed_class_default_does_not_change_stored_model(trained_recipe, monkeypatch):
    recipe = trained_recipe
    weight_states = get_weight_states(recipe)
    # The config leaves the last argument, `tied`, at its default.
    monkeypatch.setattr(AttentionGruDecoder.__init__, "__defaults__", (24, 0.5, True))
    recipe.run("--stop_stage", 8)
    assert get_weight_states(recipe) == weight_states
    audio2text = Audio2Text.from_pretrained(recipe.experiment_directory / "model.zip")
    expected = read_decoded_captions(recipe.experiment_directory / "decode_evaluation")
    assert audio2text(list_evaluation_audio(recipe)) == expected


def test_second_search_and_more_metrics_keep_first_results(trained_recipe):
    recipe = trained_recipe
    directory = recipe.experiment_directory
    first_directory = directory / "decode_evaluation"
    prediction_states = get_file_states(first_directory, "predictions.csv")
    old_scores = load_json(first_directory / "scores.json")

    recipe.run("--stage", 8, "--stop_stage", 9, "--train_args", SHORT_SEARCH)
    (second_directory,) = directory.glob("decode_evaluation_max_length_2_*")
    assert all(len(caption.split()) <= 2 for caption in read_decoded_captions(second_directory))
    for model_path in (directory, directory / "model.zip"):
        captions = Audio2Text.from_pretrained(model_path)(list_evaluation_audio(recipe))
        assert captions == read_decoded_captions(first_directory)

    options = ("--tag", "tiny", "--stage", 9, "--stop_stage", 9, "--metrics", "rouge_l")
    assert run_cfsr(recipe.directory, "run", *options) == 0
    new_scores = load_json(first_directory / "scores.json")
    assert new_scores == old_scores | {"rouge_l": new_scores["rouge_l"]}
    assert get_file_states(first_directory, "predictions.csv") == prediction_states


def test_more_epochs_resume_and_keep_earlier_result(trained_recipe, capsys):
    def run_tag(*options):
        return run_cfsr(trained_recipe.directory, "run", "--tag", "tiny", *options)

    directory = trained_recipe.experiment_directory
    file_names = ["model.zip", "decode_evaluation/scores.json", "report.html", "history.json"]
    file_names.append("training_audio.json")
    old_contents = [(directory / name).read_bytes() for name in file_names]
    old_history = load_json(directory / "history.json")
    capsys.readouterr()

    assert run_tag("--train_args", "--max_epoch 5", "--stop_stage", 7) == 0
    assert re.findall(r"Epoch (\d)/5, validation", capsys.readouterr().err) == ["4", "5"]
    assert [(directory / "until_epoch3" / name).read_bytes() for name in file_names] == old_contents
    assert load_json(directory / "history.json")[:3] == old_history
    assert not (directory / "model.zip").exists()
    assert run_tag("--stage", 8, "--stop_stage", 8) == 0
    assert run_tag("--train_args", "--max_epoch 4") == 1
    assert "max_epoch (was 5, now 4)" in capsys.readouterr().err


def test_fine_tuning_reads_architecture_from_init_model(completed_recipe, recipe, capsys):
    conf_directory = recipe.directory / "conf"
    shutil.copy(conf_directory / "paper/pann_gru.yaml", conf_directory / "default.yaml")
    recipe.update_config("proxy", max_epoch=1)
    model_path = completed_recipe.experiment_directory / "model.zip"
    options = ("--stop_stage", 7, "--train_args", "--max_epoch 1")
    recipe.run("--init_model", model_path, *options)
    recipe.run("--train_args", f"--init_model {model_path}", *options)
    for tag in ("tiny_from_tiny", "tiny"):
        saved = read_yaml(recipe.directory / "exp" / tag / "config.yaml")
        assert saved["encoder_conf"]["channels"] == [4, 4, 8]

    options = ("--train_args", "--decoder_conf hidden_size=8", "--tag", "other")
    assert recipe.get_exit_code("--init_model", model_path, *options) == 1
    assert "decoder_conf.hidden_size: 16 in the model, 8 in the config" in capsys.readouterr().err


def test_fine_tuning_with_new_words_keeps_embedding_tied(completed_recipe, recipe):
    def is_tied(weights):
        return weights["decoder.embedding.weight"].equal(weights["decoder.output_layer.weight"])

    recipe.update_config(decoder_conf={"hidden_size": 16, "tied": True}, max_epoch=1)
    options = ("--proxy_weight", 0, "--stop_stage", 7)
    recipe.run(*options, "--tag", "tiny")
    recipe.edit_captions("development", lambda table: table[min(table)].append("a zither twangs"))
    train_args = "--max_epoch 1"
    recipe.run(*options, "--init_model", "exp/tiny", "--tag", "tuned", "--train_args", train_args)
    initial = recipe.load_weights()
    tuned = recipe.load_weights("tuned")
    assert is_tied(initial) and is_tied(tuned)
    assert not is_tied(completed_recipe.load_weights())
    assert len(tuned["decoder.embedding.weight"]) > len(initial["decoder.embedding.weight"])


def test_tied_decoder_rejects_init_param_with_two_tables(trained_recipe, capsys):
    def train_tied_decoder(tag, init_param):
        train_args = f"--max_epoch 1 --decoder_conf tied=true --init_param {init_param}"
        options = ("--tag", tag, "--train_args", train_args, "--stage", 7, "--stop_stage", 7)
        return trained_recipe.get_exit_code(*options)

    assert train_tied_decoder("both", "exp/tiny/latest.pth") == 1
    assert "tied=true" in capsys.readouterr().err
    assert train_tied_decoder("embedding", "exp/tiny/latest.pth:::decoder.output_layer") == 0


def test_experiment_keeps_frontend_weights_when_source_changes(recipe, capsys):
    directory = recipe.experiment_directory
    ast_directory = write_tiny_ast(recipe.directory / "ast", seed=0)
    recipe.update_config(frontend="pretrained", frontend_conf={"model": "ast"}, max_epoch=1)
    recipe.update_config(encoder="projection", encoder_conf={"output_size": 8})
    recipe.update_config("proxy", max_epoch=1)
    recipe.run("--stop_stage", 7)
    recipe.run("--train_args", "--init_model exp/tiny", "--tag", "same", "--stop_stage", 1)
    audio_path = list_evaluation_audio(recipe)[0]
    expected_nbest = Audio2Text.from_pretrained(directory).nbest(audio_path, 3)

    write_tiny_ast(ast_directory, seed=1)
    assert Audio2Text.from_pretrained(directory).nbest(audio_path, 3) == expected_nbest
    options = ("--config", "conf/default.yaml", "--tag", "other")
    assert recipe.get_exit_code("--init_model", directory, *options) == 1
    assert "remove frontend and frontend_conf" in capsys.readouterr().err

    shutil.rmtree(ast_directory)
    train_args = "--max_epoch 1"
    recipe.run("--init_model", directory, "--train_args", train_args, "--tag", "tuned")
    tuned = Audio2Text.from_pretrained(recipe.directory / "exp/tuned/model.zip")
    expected_features = Audio2Text.from_pretrained(directory).extract_features(audio_path)
    assert tuned.extract_features(audio_path).equal(expected_features)


def test_experiments_command_lists_completed_run(completed_recipe, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert run_cfsr(completed_recipe.directory, "experiments") == 0
    scores = load_json(completed_recipe.experiment_directory / "decode_evaluation/scores.json")
    expected_row = rf"\| tiny +\| packed +\|.*\| CIDEr-D {100 * scores['cider_d']:.1f} +\| +\|"
    assert re.search(expected_row, capsys.readouterr().out)


def test_clean_deletes_only_listed_paths_and_keeps_results(trained_recipe, capsys):
    recipe = trained_recipe
    directory = recipe.directory
    recipe.run("--train_args", "--frontend_conf n_mels=8", "--tag", "unused", "--stop_stage", 2)
    (directory / "dump/features_custom").mkdir()
    all_paths = set(directory.rglob("*"))
    capsys.readouterr()

    assert run_cfsr(directory, "clean", "--checkpoints") == 0
    listed_paths = {directory / path for path in re.findall(r"MB  (\S+):", capsys.readouterr().out)}
    assert recipe.experiment_directory / "checkpoint.pth" in listed_paths
    assert set(directory.rglob("*")) == all_paths
    with FileLock(recipe.experiment_directory / ".run.lock"):
        assert run_cfsr(directory, "clean", "--checkpoints") == 0
    assert not re.search("dump/|exp/tiny/", capsys.readouterr().out)

    assert run_cfsr(directory, "clean", "--checkpoints", "--delete") == 0
    deleted_paths = all_paths - set(directory.rglob("*"))
    assert {path for path in deleted_paths if path.parent not in deleted_paths} == listed_paths
    assert len(list(directory.glob("dump/features_*"))) == 2

    weight_states = get_weight_states(recipe)
    recipe.run("--train_args", SHORT_SEARCH)
    assert get_weight_states(recipe) == weight_states
    assert recipe.get_exit_code("--train_args", "--max_epoch 9") == 1
    assert "max_epoch to 9 requires checkpoint.pth" in capsys.readouterr().err


def test_training_logs_estimated_remaining_time(recipe, monkeypatch, capsys):
    clock_seconds = iter(range(0, 10**6, 600))
    monkeypatch.setattr("espnet_plugins.training.eta.monotonic", lambda: next(clock_seconds))
    recipe.run("--proxy_weight", 0, "--stop_stage", 7)
    expected_log = r"(?s)time remaining: .*?\d+ hours.*Epoch 1/3.*about \d+ hour.*remaining"
    assert re.search(expected_log, capsys.readouterr().err)


def test_run_rejects_directory_with_foreign_file_before_writing(recipe, capsys):
    directory = recipe.experiment_directory
    directory.mkdir(parents=True)
    (directory / "model.zip").write_text("user data")
    assert recipe.get_exit_code() == 1
    assert "model.zip was not created by this run" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in directory.iterdir()} == {
        "model.zip": "user data"
    }


def test_experiment_with_only_packed_model_is_not_overwritten(trained_recipe):
    directory = trained_recipe.experiment_directory
    for path in directory.glob("*.pth"):
        path.unlink()
    packed_model = (directory / "model.zip").read_bytes()
    assert trained_recipe.get_exit_code("--tag", "tiny", "--seed", 5) == 1
    trained_recipe.run()
    assert (directory / "model.zip").read_bytes() == packed_model


def test_decoding_needs_neither_last_epoch_nor_checkpoint(trained_recipe):
    directory = trained_recipe.experiment_directory
    for file_name in ("latest.pth", "checkpoint.pth"):
        (directory / file_name).unlink()
    trained_recipe.run("--stage", 8, "--stop_stage", 8, "--train_args", SHORT_SEARCH)
    assert len(list(directory.glob("decode_*_max_length_2_*/predictions.csv"))) == 2


def test_saved_config_trains_same_experiment_and_is_not_overwritten(trained_recipe, capsys):
    def read_dependencies(tag):
        manifest_path = trained_recipe.directory / "exp" / tag / "captioner.made_from.json"
        return load_json(manifest_path)["made_from"]

    config_path = trained_recipe.experiment_directory / "config.yaml"
    saved_config = config_path.read_bytes()
    assert trained_recipe.get_exit_code("--config", config_path, "--tag", "tiny") == 1
    assert "stage 7 writes this file" in capsys.readouterr().err
    trained_recipe.run("--config", config_path, "--tag", "copy", "--stop_stage", 7)
    assert config_path.read_bytes() == saved_config
    assert read_dependencies("copy") == read_dependencies("tiny")


@pytest.mark.parametrize("relative_path", ["config.yaml", "centroids/notes.txt", "1epoch.pth"])
def test_proxy_command_rejects_output_with_foreign_file(
    relative_path, completed_recipe, tmp_path, capsys
):
    foreign_path = tmp_path / relative_path
    foreign_path.parent.mkdir(exist_ok=True)
    foreign_path.write_text("user data")
    command = (
        "proxy --text data/tiny/development/text --utt2clip data/tiny/development/utt2spk "
        "--config conf/proxy.yaml"
    )
    assert run_cfsr(completed_recipe.directory, *command.split(), "--output", tmp_path) == 1
    assert "was not created by this run" in capsys.readouterr().err
    assert foreign_path.read_text() == "user data"


def test_scoring_ignores_data_directory_rewritten_by_another_run(
    trained_recipe, tmp_path, monkeypatch
):
    scores_path = trained_recipe.experiment_directory / "decode_evaluation/scores.json"
    expected_scores = load_json(scores_path)
    shutil.rmtree(scores_path.parent)
    other_recipe = Recipe.create(tmp_path / "other")  # its corpus is also named `tiny`
    other_recipe.edit_captions(
        "evaluation", lambda table: table.update({name: ["Zebras."] for name in table})
    )
    run_score_stage = ScoreStage.run

    def rewrite_data_and_score(stage):
        corpus_directory = other_recipe.corpus_directory
        trained_recipe.run("--corpus", corpus_directory, "--tag", "other", "--stop_stage", 1)
        run_score_stage(stage)

    monkeypatch.setattr(ScoreStage, "run", rewrite_data_and_score)
    trained_recipe.run("--stage", 8, "--stop_stage", 9)
    assert load_json(scores_path) == expected_scores


def test_invalid_corpus_leaves_no_experiment_directory(recipe):
    min((recipe.corpus_directory / "development").iterdir()).write_text("not audio")
    assert recipe.get_exit_code() == 1
    assert not (recipe.directory / "exp").exists()


def test_single_caption_corpus_trains_baseline_with_warning_in_stage_1(recipe, capsys, on_cpu):
    recipe.edit_captions(
        "development", lambda table: table.update({name: table[name][:1] for name in table})
    )
    recipe.update_config(max_epoch=1)
    recipe.update_config("proxy", word_embedding="./never/fetched")
    assert recipe.get_exit_code("--proxy_weight", 0.5) == 1
    log = capsys.readouterr().err
    assert "two or more captions each" in log and "Stage 2" not in log
    recipe.run()
    assert "as the baseline does" in capsys.readouterr().err.partition("Stage 2")[0]
    recipe.run("--proxy_weight", 0, "--stop_stage", 7)
    assert are_weights_equal(recipe.load_weights(), recipe.load_weights("tiny_weight0"))


def test_silent_clip_is_decoded_as_silence(trained_recipe):
    silent_path = list_evaluation_audio(trained_recipe)[0]
    soundfile.write(silent_path, np.zeros(16_000), 16_000)
    trained_recipe.run("--stop_stage", 8)
    predictions_path = trained_recipe.experiment_directory / "decode_evaluation/predictions.csv"
    predictions = read_predictions(predictions_path)
    assert [name for name in predictions if predictions[name] == "silence"] == [silent_path.name]
