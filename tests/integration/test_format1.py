"""The recipe directory that commit c493914 wrote still works: see tests/fixtures/README.md."""

import shutil
import sys

import pytest
import yaml
from support.experiments import extract_fixture, get_file_states
from support.paths import load_json
from support.shell import run_shell

from espnet_plugins import Audio2Text, CfsrError
from espnet_plugins.cli.main import main
from espnet_plugins.tables.captions import read_predictions
from espnet_plugins.utils.yaml import read_yaml

OPTIONS_BY_TAG = {"gru": [], "transformer": [], "frozen": ["--proxy_weight", "0"]}
WEIGHTS_PATTERN = "exp/**/*.pth"


@pytest.fixture
def format1_recipe(tmp_path, monkeypatch):
    directory = extract_fixture("format1", tmp_path / "format1")
    monkeypatch.chdir(directory)
    return directory


def build_run_options(tag, *options):
    """Return the options that the experiment `tag` was trained with, followed by `options`."""
    return [
        *("--corpus", "tiny", "--tag", tag, "--metrics", "cider_d"),
        *("--config", f"conf/{tag}.yaml", "--proxy_config", "conf/small_proxy.yaml"),
        *OPTIONS_BY_TAG[tag],
        *options,
    ]


def run_experiment(tag, *options):
    return main(["run", *build_run_options(tag, *options)])


def read_stored_captions(directory, tag, split="evaluation"):
    return read_predictions(directory / f"exp/{tag}/decode_{split}/predictions.csv")


@pytest.mark.parametrize("tag", OPTIONS_BY_TAG)
def test_format1_model_generates_stored_captions(format1_recipe, tag):
    packed_path = shutil.move(format1_recipe / f"exp/{tag}/model.zip", format1_recipe)
    for model_path in (packed_path, format1_recipe / "exp" / tag):
        audio2text = Audio2Text.from_pretrained(model_path)
        for split in ("validation", "evaluation"):
            expected = read_stored_captions(format1_recipe, tag, split)
            audio_paths = [format1_recipe / "tiny" / split / name for name in expected]
            assert audio2text(audio_paths) == list(expected.values())


@pytest.mark.parametrize("tag", OPTIONS_BY_TAG)
def test_format1_experiment_on_lossy_audio_runs_without_training(format1_recipe, tag):
    patterns = (WEIGHTS_PATTERN, "exp/*/model.zip", "exp/*/*/predictions.csv", "dump/*/arrays/*")
    file_states = get_file_states(format1_recipe, *patterns)
    directories = sorted(format1_recipe.glob("[de]*/*"))
    scores_path = format1_recipe / f"exp/{tag}/decode_evaluation/scores.json"
    expected_scores = load_json(scores_path)
    expected_captions = read_stored_captions(format1_recipe, tag)

    assert run_experiment(tag) == 0
    # Stage 2 adds arrays for the lossy files, which FFmpeg decodes differently.
    assert get_file_states(format1_recipe, *patterns).items() >= file_states.items()
    assert sorted(format1_recipe.glob("[de]*/*")) == directories
    assert load_json(scores_path) == expected_scores

    shutil.rmtree(scores_path.parent)
    assert main(["run", "--tag", tag, "--stage", "8", "--stop_stage", "8"]) == 0
    assert read_stored_captions(format1_recipe, tag) == expected_captions


def test_format1_run_sh_prints_stored_captions(format1_recipe):
    weight_states = get_file_states(format1_recipe, WEIGHTS_PATTERN)
    command = " ".join(["./run.sh", *build_run_options("gru", "--stop_stage", "9")])
    output = run_shell(command, format1_recipe, CFSR_PYTHON=sys.executable).stdout
    assert get_file_states(format1_recipe, WEIGHTS_PATTERN) == weight_states
    for caption in read_stored_captions(format1_recipe, "gru").values():
        assert caption in output


def test_format1_stopped_training_resumes_with_old_default(format1_recipe, capsys):
    options = ("--tag", "stopped", "--seed", "1", "--stop_stage", "8")
    assert run_experiment("gru", *options) == 0
    log = capsys.readouterr().err
    assert "Epoch 2/3" in log and "Epoch 1/3" not in log
    assert read_yaml(format1_recipe / "exp/stopped/config.yaml")["captions_per_clip"] == 5
    assert len(load_json(format1_recipe / "exp/stopped/history.json")) == 3
    assert run_experiment("gru", *options) == 0
    assert "Up to date: exp/stopped/captioner" in capsys.readouterr().err


def test_new_experiment_reuses_format1_proxy_space_with_new_default(format1_recipe):
    proxy_states = get_file_states(format1_recipe, "exp/proxy_*/*.pth")
    options = ("--tag", "new", "--stop_stage", "7")
    train_args = "--max_epoch 1 --num_iters_per_epoch 2"
    assert run_experiment("gru", *options, "--train_args", train_args) == 0
    assert get_file_states(format1_recipe, "exp/proxy_*/*.pth") == proxy_states
    assert read_yaml(format1_recipe / "exp/new/config.yaml")["captions_per_clip"] == 1


def test_format1_experiment_with_equivalent_config_is_up_to_date(format1_recipe):
    proxy_path = format1_recipe / "conf/small_proxy.yaml"
    explicit_defaults = {"seed": 0, "model_conf": {"scale": 10.0}}
    proxy_path.write_text(yaml.safe_dump(read_yaml(proxy_path) | explicit_defaults))
    weight_states = get_file_states(format1_recipe, WEIGHTS_PATTERN)
    train_args = "--captions_per_clip 5 --frontend_conf fmin=0.0"
    assert run_experiment("gru", "--train_args", train_args, "--stop_stage", "8") == 0
    assert get_file_states(format1_recipe, WEIGHTS_PATTERN) == weight_states


def test_format1_captioner_is_up_to_date_after_proxy_space_and_dump_are_deleted(format1_recipe):
    for directory in (*format1_recipe.glob("exp/proxy_*"), format1_recipe / "dump"):
        shutil.rmtree(directory)
    weight_states = get_file_states(format1_recipe, "exp/gru/*.pth")
    assert run_experiment("gru", "--stop_stage", "8") == 0
    assert get_file_states(format1_recipe, "exp/gru/*.pth") == weight_states


def test_format1_experiment_rejects_changed_settings_and_audio(format1_recipe, capsys):
    assert run_experiment("gru", "--train_args", "--captions_per_clip 1") == 1
    assert "captions_per_clip (was 5, now 1)" in capsys.readouterr().err
    source_path, target_path = sorted(format1_recipe.glob("tiny/development/*.ogg"))[:2]
    shutil.copyfile(source_path, target_path)
    assert run_experiment("gru") == 1
    assert "built with different audio.development" in capsys.readouterr().err


def test_format1_experiment_rejects_changed_frontend_model(format1_recipe):
    (format1_recipe / "exp/frozen/model.zip").unlink()
    config_path = format1_recipe / "ast/config.json"
    config_path.write_text(config_path.read_text() + " ")
    with pytest.raises(CfsrError, match="frontend model ast has changed"):
        Audio2Text.from_pretrained(format1_recipe / "exp/frozen")


def test_proxy_command_reuses_format1_output(format1_recipe):
    weight_states = get_file_states(format1_recipe, "exp/alone/*.pth")
    command = (
        "proxy --text data/tiny/development/text --utt2clip data/tiny/development/utt2spk "
        "--config conf/small_proxy.yaml --output exp/alone"
    )
    assert main(command.split()) == 0
    assert get_file_states(format1_recipe, "exp/alone/*.pth") == weight_states
