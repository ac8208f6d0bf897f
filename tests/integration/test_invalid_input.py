"""Invalid input gives a message and a non-zero exit code before any stage starts.

tests/config checks the parser's errors. The cases here need the models or the runner.
"""

import shutil
import sys
from types import SimpleNamespace

import pytest
import yaml
from filelock import FileLock
from support.recipe import TINY_CONFIG, TINY_PROXY_CONFIG, Recipe
from support.shell import run_shell

from espnet_plugins.cli.main import main


@pytest.fixture(scope="module")
def shared_recipe(tmp_path_factory):
    """One recipe for all cases, since none of them gets as far as writing an output."""
    return Recipe.create(tmp_path_factory.mktemp("invalid") / "recipe")


def assert_rejected_before_stage1(recipe, capsys, options, message):
    had_expdir = (recipe.directory / "exp").exists()
    assert recipe.get_exit_code(*options) == 1
    assert message in capsys.readouterr().err
    assert not (recipe.directory / "data").exists()
    assert (recipe.directory / "exp").exists() == had_expdir


def write_config(recipe, config):
    (recipe.directory / "conf/invalid.yaml").write_text(yaml.safe_dump(config))
    return "conf/invalid.yaml"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_epochs": 3}, "setting 'max_epochs'; did you mean 'max_epoch'?"),
        ({"encoder": "no_such.Encoder"}, "cannot import no_such.Encoder"),
        ({"encoder_conf": {"channels": []}}, "channels must be a list"),
        ({"encoder_conf": {"pretrained": "pann"}}, "with preset pann"),
        ({"optim_conf": {"rate": 1}}, "optim_conf: unknown argument 'rate'"),
        ({"optim_conf": {"lr": 1e-5}}, "final_lr 0.01 is above the peak learning rate, lr 1e-05"),
        ({"scheduler": "steep"}, "scheduler must be one of"),
        ({"scheduler": None}, "scheduler_conf has no effect"),
        ({"scheduler_conf": {"warmup_steps": 9}}, "unknown argument 'warmup_steps'"),
        ({"search_conf": {"scorers": {"lm": {}}}}, "must be one of repeat_penalty"),
        ({"search_conf": {"lm_weight": 0.2}}, "lm_weight=0.2 requires"),
        ({"losses": {"ce": {"weight": 2}}}, "the label 'ce' is reserved"),
        ({"losses": {"relu": {"class": "torch.nn.ReLU"}}}, "is not a subclass of CaptionLoss"),
        ({"specaug_conf": {"p": 1}}, "specaug_conf: unknown argument 'p'"),
        ({"specaug_conf": {"probability": "often"}}, "got 'often'"),
        ({"init_model": "missing.zip"}, "missing.zip: no such file"),
        ({"frontend": "pretrained", "frontend_conf": {}}, "model must be a Hugging Face model"),
        ({"frontend": "pretrained", "frontend_conf": {"pool": 0}}, "pool must be"),
        ({"frontend_conf": {"n_fft": 512}}, "win_length must be at most n_fft (512), got 1024"),
        ({"inference_model": "valid.acc.best.pth"}, "inference_model must be one of"),
        ({"best_model_criterion": [["valid", "wer", "min"]]}, "these statistics"),
        ({"keep_nbest_models": 0}, "keep_nbest_models must be"),
        ({"freeze_param": "encodr"}, "encodr matches no parameter"),
        ({"freeze_param": ["encoder", "decoder", "constraint"]}, "leaves no parameter"),
        ({"extends": "missing.yaml"}, "got 'missing.yaml'"),
        ({"extends": "invalid.yaml"}, "circular extends"),
        ({"phases": {"a": {"task": "tags"}}}, "phases: a: task must be one of"),
        ({"phases": {"a": {"decoder": "gated_lstm"}}}, "decoder cannot be set in a phase"),
        ({"phases": {"a": {"max_epoch": 0}}}, "phases: a: max_epoch must be"),
        ({"phases": {"a": {"freeze_param": "encodr"}}}, "encodr matches no parameter"),
        ({"lm": "seq_rnn"}, "`task: lm` must be set together"),
    ],
)
def test_run_rejects_invalid_captioner_config(changes, message, shared_recipe, capsys):
    options = ["--config", write_config(shared_recipe, TINY_CONFIG | changes)]
    assert_rejected_before_stage1(shared_recipe, capsys, options, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"caption_encoder_conf": {"hidden": 3}}, "unknown argument 'hidden'"),
        ({"captions_per_clip": 1}, "captions_per_clip must be an integer >= 2"),
        ({"word_embedding": "./no/bert"}, "no/bert: neither a directory nor"),
        ({"word_embedding": None}, "requires a word_embedding"),
    ],
)
def test_run_rejects_invalid_proxy_config(changes, message, shared_recipe, capsys):
    options = ["--proxy_config", write_config(shared_recipe, TINY_PROXY_CONFIG | changes)]
    assert_rejected_before_stage1(shared_recipe, capsys, options, message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--corpus", "nowhere"], "nowhere"),
        (["--config", "missing.yaml"], "missing.yaml"),
        (["--config", "run.sh"], "run.sh"),
        (["--train_args", "--no_such 1"], "no_such"),
        (["--train_args", "--max_epoch 'three"], "--train_args"),
        (["--ngpu", 99], "GPU"),
        (["--stage", 7], "Run stage 1 first"),
        (["--stage", 5, "--stop_stage", 2], "--stop_stage"),
        (["--metrics", "blue"], "blue"),
        (["--test_sets", "validation"], "--stop_stage 9"),
    ],
)
def test_run_rejects_invalid_option(options, message, shared_recipe, capsys):
    assert_rejected_before_stage1(shared_recipe, capsys, options, message)


def test_run_rejects_mismatched_or_missing_weights(recipe, capsys, monkeypatch, stub_weights):
    options = ["--config", "conf/paper/pann_gru.yaml"]
    monkeypatch.setenv("PANN_WEIGHTS", stub_weights["ATCNN_WEIGHTS"])
    assert_rejected_before_stage1(recipe, capsys, options, "bn0.weight is missing")
    monkeypatch.setenv("PANN_WEIGHTS", "missing.pth")
    assert_rejected_before_stage1(recipe, capsys, options, "PANN_WEIGHTS")


def test_run_rejects_download_larger_than_free_disk(shared_recipe, capsys, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e9))
    options = ["--corpus", "clotho_v2"]
    assert_rejected_before_stage1(shared_recipe, capsys, options, "5.0 GB is free")


def test_run_rejects_locked_experiment(recipe, capsys):
    recipe.experiment_directory.mkdir(parents=True)
    with FileLock(recipe.experiment_directory / ".run.lock"):
        assert_rejected_before_stage1(recipe, capsys, [], "another run")


def test_run_sh_prints_help_and_rejects_abbreviated_option(shared_recipe):
    assert "--stop_stage " in run_shell("./run.sh --help", shared_recipe.directory).stdout
    process = run_shell("./run.sh --stop 3", shared_recipe.directory, check=False)
    assert process.returncode == 2
    assert "--stop" in process.stderr


def test_init_rejects_non_empty_directory(shared_recipe, capsys):
    assert main(["init", str(shared_recipe.directory)]) == 1
    assert "not an empty directory" in capsys.readouterr().err


def test_cli_import_loads_no_numerical_library(tmp_path):
    code = (
        "import sys, espnet_plugins.cli.main; print({'torch', 'espnet2', 'numpy'} & {*sys.modules})"
    )
    assert run_shell(f'"{sys.executable}" -c "{code}"', tmp_path).stdout == "set()\n"
