"""Raising and lowering `max_epoch`, and its effect on fine-tuned models."""

import shutil

import pytest
from support.experiments import extract_fixture, run_cfsr
from support.paths import load_json

from espnet_plugins.training.trainer import ResumableTrainer


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The format 2 fixture, where `gru` has 3 epochs and `tuned` was fine-tuned from it."""
    train_one_epoch = ResumableTrainer.train_one_epoch.__func__

    def train_one_step(cls, iterator, **arguments):
        return train_one_epoch(cls, iterator=[next(iter(iterator))], **arguments)

    monkeypatch.setattr(ResumableTrainer, "train_one_epoch", classmethod(train_one_step))
    monkeypatch.syspath_prepend(tmp_path)  # for custom_loss.py
    return extract_fixture("format2", tmp_path)


def train_until(directory, max_epoch, tag="gru", options=()):
    train_args = ["--train_args", f"--max_epoch {max_epoch}"]
    return run_cfsr(directory, "run", "--tag", tag, "--stop_stage", 7, *train_args, *options)


def interrupt_training(directory, last_epoch, tag="gru", options=()):
    """Start training for 300 epochs, and interrupt it after `last_epoch`."""
    train_one_epoch = ResumableTrainer.train_one_epoch.__func__

    def train_or_interrupt(cls, reporter, **arguments):
        if reporter.get_epoch() > last_epoch:
            raise SystemExit
        return train_one_epoch(cls, reporter=reporter, **arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ResumableTrainer, "train_one_epoch", classmethod(train_or_interrupt))
        train_until(directory, 300, tag, options)


def read_epochs(experiment_directory):
    return [row["epoch"] for row in load_json(experiment_directory / "history.json")]


def test_more_epochs_keep_user_files_and_earlier_results(directory):
    experiment_directory = directory / "exp/gru"
    packed_model = (experiment_directory / "model.zip").read_bytes()
    user_paths = [
        "decode_evaluation/phase_2_notes.txt",
        "decode_evaluation/.notes",
        "decode_by_hand/phase_1/notes.txt",
        "report_assets/phase_plot.png",
        "until_epoch3/notes.txt",
    ]
    for path in user_paths:
        (experiment_directory / path).parent.mkdir(parents=True, exist_ok=True)
        (experiment_directory / path).write_text("user data")
    assert train_until(directory, 4) == 0
    assert all((experiment_directory / path).exists() for path in user_paths)
    assert (experiment_directory / "until_epoch3_2/model.zip").read_bytes() == packed_model
    assert not list(experiment_directory.glob("decode_*/*.csv"))


def test_more_epochs_with_user_file_named_as_new_epoch_raises(directory, capsys):
    (directory / "exp/gru/4epoch.pth").write_text("user data")
    assert train_until(directory, 4) == 1
    assert "4epoch.pth was not created by this run" in capsys.readouterr().err
    assert (directory / "exp/gru/model.zip").exists()


@pytest.mark.parametrize(
    ("last_epoch", "max_epoch"),
    [(4, 5), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(4, 4), (5, 4), (4, 2)])],
)
def test_interrupted_extension_accepts_lower_max_epoch(directory, last_epoch, max_epoch):
    experiment_directory = directory / "exp/gru"
    packed_model = (experiment_directory / "model.zip").read_bytes()
    interrupt_training(directory, last_epoch)
    assert train_until(directory, max_epoch) == 0
    assert read_epochs(experiment_directory) == list(range(1, max_epoch + 1))
    assert (experiment_directory / "latest.pth").resolve().name == f"{max_epoch}epoch.pth"
    assert (experiment_directory / "until_epoch3/model.zip").read_bytes() == packed_model
    kept_weights = experiment_directory / f"interrupted_epoch{last_epoch}/latest.pth"
    assert kept_weights.exists() == (last_epoch > max_epoch)


@pytest.mark.parametrize("last_epoch", [pytest.param(3, marks=pytest.mark.slow), 4])
def test_interrupted_extension_with_earlier_max_epoch_restores_result(directory, last_epoch):
    names = ["model.zip", "latest.pth", "run.json", "decode_evaluation/scores.json"]
    paths = [directory / "exp/gru" / name for name in names]
    expected_contents = [path.read_bytes() for path in paths]
    interrupt_training(directory, last_epoch)
    assert train_until(directory, 3) == 0
    assert run_cfsr(directory, "run", "--tag", "gru", "--stage", 8, "--stop_stage", 8) == 0
    assert [path.read_bytes() for path in paths] == expected_contents


@pytest.mark.slow
def test_interrupted_phase_with_lower_max_epoch_trains_phase_again(directory):
    config = "extends: gru.yaml\nphases: {first: {max_epoch: 10}}\n"
    (directory / "conf/two_phases.yaml").write_text(config)
    options = ["--corpus", "tiny", "--config", "conf/two_phases.yaml", "--proxy_weight", 0]
    interrupt_training(directory, 2, "new", options)
    assert train_until(directory, 1, "new") == 0
    assert read_epochs(directory / "exp/new/phase_first") == [1]


@pytest.mark.parametrize("options", [["--seed", 9], ["--seed", 9, "--stage", 8]])
def test_run_with_other_settings_does_not_advise_deleting_weights(directory, capsys, options):
    assert run_cfsr(directory, "run", "--tag", "gru", "--stop_stage", 1) == 0
    assert run_cfsr(directory, "run", "--tag", "gru", *options) == 1
    error = capsys.readouterr().err
    assert "seed (was 0, now 9)" in error and "delete" not in error


def test_more_epochs_on_init_model_do_not_block_fine_tuned_model(directory):
    assert train_until(directory, 4) == 0
    assert train_until(directory, 2, "tuned") == 0
    assert run_cfsr(directory, "run", "--tag", "tuned", "--stop_stage", 8) == 0


@pytest.mark.parametrize("is_replaced", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_fine_tuned_model_without_its_init_model_decodes_but_does_not_train(directory, is_replaced):
    predictions_path = directory / "exp/tuned/decode_evaluation/predictions.csv"
    expected = predictions_path.read_text()
    shutil.rmtree(predictions_path.parent)
    shutil.rmtree(directory / "exp/gru")
    if is_replaced:
        shutil.copytree(directory / "exp/extended", directory / "exp/gru", symlinks=True)
    assert run_cfsr(directory, "run", "--tag", "transformer", "--stop_stage", 1) == 0
    assert run_cfsr(directory, "run", "--tag", "tuned", "--stage", 8, "--stop_stage", 8) == 0
    assert predictions_path.read_text() == expected
    assert run_cfsr(directory, "run", "--tag", "tuned", "--stop_stage", 7) == 1


@pytest.mark.slow
def test_more_epochs_on_init_param_do_not_block_initialized_model(directory):
    options = ["--corpus", "tiny", "--config", "conf/gru.yaml", "--proxy_weight", 0]
    train_args = "--max_epoch 1 --init_param exp/gru/latest.pth:encoder:encoder"
    command = ["run", "--tag", "new", "--stop_stage", 7]
    assert run_cfsr(directory, *command, *options, "--train_args", train_args) == 0
    assert train_until(directory, 4) == 0
    assert run_cfsr(directory, *command) == 0
