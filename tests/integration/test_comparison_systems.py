"""Table I's comparison systems from their shipped configs, and training in phases."""

import pytest
import torch
from support.paths import load_json
from support.recipe import Recipe, write_overfitting_corpus
from support.stubs import are_weights_equal

from espnet_plugins import Audio2Text
from espnet_plugins.tables.captions import read_predictions
from espnet_plugins.text.normalizer import normalize_caption
from espnet_plugins.utils.filesystem import get_file_state

SYSTEMS = ["precnn_transformer", "temporal_attention", "transformer_lm", "cl4ac"]
SMALL_ENCODER_ARGS = (
    "--encoder_conf pretrained=null --encoder_conf channels=[4,4,8,32] --frontend_conf n_mels=16"
    " --frontend_conf hop_length=2048"
)
PHASES = {
    "tagger": {"task": "keywords", "batch_size": 3},
    "words": {"task": "word2vec"},
    "lm": {"task": "lm"},
    "frozen": {"freeze_param": ["encoder", "decoder.embedding"], "inference_model": "latest.pth"},
}


def build_options(system, train_args):
    if system == "transformer_lm":
        train_args += " --lm_conf unit=8"
    return ["--config", f"conf/paper/{system}.yaml", "--tag", "tiny", "--train_args", train_args]


def assert_packed_model_matches_predictions(recipe, corpus_directory):
    experiment = recipe.experiment_directory
    predictions = read_predictions(experiment / "decode_evaluation/predictions.csv")
    paths = [corpus_directory / "evaluation" / name for name in predictions]
    assert Audio2Text.from_pretrained(experiment / "model.zip")(paths) == [*predictions.values()]


@pytest.mark.parametrize("system", SYSTEMS)
def test_system_trains_with_regularizer(system, recipe):
    recipe.run(*build_options(system, f"{SMALL_ENCODER_ARGS} --max_epoch 1"), "--proxy_weight", 0.5)
    experiment = recipe.experiment_directory
    assert load_json(experiment / "history.json")[0]["train_loss_proxy"] > 0
    assert all(len(load_json(path)) == 1 for path in experiment.glob("phase_*/history.json"))
    assert_packed_model_matches_predictions(recipe, recipe.corpus_directory)


@pytest.mark.slow
@pytest.mark.parametrize("system", SYSTEMS)
def test_system_runs_at_full_size_on_real_audio(
    system, recipe, real_data, stub_weights, monkeypatch
):
    monkeypatch.setenv("PANN_WEIGHTS", stub_weights["PANN_WEIGHTS"])
    train_args = "--max_epoch 1 --num_iters_per_epoch 1 --batch_size 2"
    recipe.run("--corpus", real_data / "clotho_mini", *build_options(system, train_args))
    assert_packed_model_matches_predictions(recipe, real_data / "clotho_mini")


@pytest.mark.slow
@pytest.mark.parametrize("system", SYSTEMS)
def test_system_overfits_four_clips(system, recipe, real_data):
    corpus = recipe.directory / "four_clips"
    captions = write_overfitting_corpus(real_data / "clotho_mini", corpus)
    train_args = SMALL_ENCODER_ARGS + (
        " --max_epoch 2 --num_iters_per_epoch 80 --specaug null --scheduler null"
        " --encoder_conf dropout_rate=0 --decoder_conf dropout_rate=0 --optim_conf lr=2e-3"
        " --decoder_conf hidden_size=64 --inference_model latest.pth"
    )
    recipe.run("--corpus", corpus, *build_options(system, train_args), "--stop_stage", 8)
    predictions_path = recipe.experiment_directory / "decode_evaluation/predictions.csv"
    expected = {name: normalize_caption(caption) for name, caption in captions.items()}
    assert read_predictions(predictions_path) == expected


def create_phased_recipe(directory):
    recipe = Recipe.create(directory)
    recipe.update_config(
        phases=PHASES,
        lm="seq_rnn",
        lm_conf={"unit": 8},
        max_epoch=2,
        model_conf={"proxy_weight": 0},
        search_conf={"lm_weight": 0.2},
    )
    return recipe


@pytest.fixture(scope="module")
def phased_recipe(tmp_path_factory):
    recipe = create_phased_recipe(tmp_path_factory.mktemp("phased") / "recipe")
    recipe.run("--stop_stage", 7, "--ngpu", 0)
    return recipe


def test_phase_weights_initialize_later_phases(phased_recipe):
    frozen_weights = phased_recipe.load_weights("tiny/phase_frozen")
    final_weights = phased_recipe.load_weights()
    for phase, prefix in (("tagger", "encoder."), ("words", "decoder."), ("lm", "lm.")):
        checkpoint = phased_recipe.load_weights(f"tiny/phase_{phase}", "valid.loss.best.pth")
        trained = {key: value for key, value in checkpoint.items() if key.startswith(prefix)}
        assert trained
        assert are_weights_equal(trained, {key: frozen_weights[key] for key in trained})
        is_unchanged = are_weights_equal(trained, {key: final_weights[key] for key in trained})
        assert is_unchanged == (phase == "lm")
    change = final_weights["decoder.key.weight"] - frozen_weights["decoder.key.weight"]
    assert change.abs().max() < 0.1


@pytest.mark.parametrize(
    "directory_name", ["phase_tagger", "phase_words", "phase_lm", "phase_frozen", "tiny"]
)
def test_training_resumes_after_interrupt_in_any_phase(
    directory_name, phased_recipe, tmp_path, monkeypatch, on_cpu
):
    recipe = create_phased_recipe(tmp_path / "recipe")
    original_save = torch.save
    saved_paths = []
    is_word2vec = directory_name == "phase_words"

    def save_and_interrupt(value, target):
        """Corrupt the phase's second checkpoint, or word2vec's only file."""
        original_save(value, target)
        path = str(getattr(target, "name", target)) if hasattr(target, "write") else str(target)
        if f"{directory_name}/checkpoint.pth" in path or (is_word2vec and directory_name in path):
            saved_paths.append(path)
            if len(saved_paths) == 2 or is_word2vec:
                (recipe.directory / path).write_bytes(b"truncated")
                raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save_and_interrupt)
        assert recipe.get_exit_code("--stop_stage", 7) == 130
    best_paths = recipe.experiment_directory.glob("phase_*/*.best.pth")
    completed_paths = [path for path in best_paths if path.parent.name != directory_name]
    states_before = [get_file_state(path) for path in completed_paths]
    recipe.run("--stop_stage", 7)
    assert [get_file_state(path) for path in completed_paths] == states_before
    assert are_weights_equal(recipe.load_weights(), phased_recipe.load_weights())


def test_more_epochs_keep_completed_phases(recipe):
    recipe.update_config(phases={"first": {}}, model_conf={"proxy_weight": 0}, max_epoch=1)
    recipe.run("--stop_stage", 7)
    phase_checkpoint = recipe.experiment_directory / "phase_first/checkpoint.pth"
    state_before = get_file_state(phase_checkpoint)
    recipe.run("--stop_stage", 7, "--train_args", "--max_epoch 2")
    assert len(load_json(recipe.experiment_directory / "history.json")) == 2
    assert get_file_state(phase_checkpoint) == state_before
