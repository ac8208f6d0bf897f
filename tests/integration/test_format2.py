"""The recipe directory that commit 59ce86a wrote still works: see tests/fixtures/README.md."""

import shutil

import pytest
from support.experiments import extract_fixture, get_file_states
from support.paths import load_json

from espnet_plugins import Audio2Text
from espnet_plugins.cli.main import main
from espnet_plugins.report.provenance import read_provenance
from espnet_plugins.scoring.score_files import load_scores
from espnet_plugins.tables.captions import read_predictions

FINISHED_TAGS = ["gru", "transformer", "frozen", "phases", "extended", "tuned"]
TEST_SETS = ["validation", "evaluation"]
# All that a run on a moved copy of the directory must leave untouched.
REUSED_PATTERNS = ("exp/**/*.pth", "exp/**/model.zip", "exp/**/predictions.csv", "dump/**/*.npy")


@pytest.fixture
def format2_recipe(tmp_path, monkeypatch):
    directory = extract_fixture("format2", tmp_path / "format2")
    monkeypatch.chdir(directory)
    monkeypatch.syspath_prepend(directory)  # for custom_loss.py
    return directory


def read_results(experiment_directory):
    """Return the captions and the corpus scores in each decode directory."""
    return {
        directory.name: (
            read_predictions(directory / "predictions.csv"),
            load_json(directory / "scores.json"),
        )
        for directory in experiment_directory.glob("decode_*")
    }


@pytest.mark.parametrize("tag", [*FINISHED_TAGS, "extended/until_epoch1"])
def test_format2_model_generates_stored_captions(format2_recipe, tag):
    experiment_directory = format2_recipe / "exp" / tag
    packed_path = shutil.move(experiment_directory / "model.zip", format2_recipe)
    for model_path in (packed_path, experiment_directory):
        audio2text = Audio2Text.from_pretrained(model_path)
        for split in TEST_SETS:
            expected = read_predictions(experiment_directory / f"decode_{split}/predictions.csv")
            audio_paths = [format2_recipe / "tiny" / split / name for name in expected]
            assert audio2text(audio_paths) == list(expected.values())


@pytest.mark.parametrize("tag", FINISHED_TAGS)
def test_format2_experiment_runs_without_training_and_reproduces_scores(format2_recipe, tag):
    experiment_directory = format2_recipe / "exp" / tag
    file_states = get_file_states(format2_recipe, *REUSED_PATTERNS)
    expected_results = read_results(experiment_directory)

    # The saved scores cover the saved metrics, so this run needs no JVM.
    assert main(["run", "--tag", tag, "--metrics", "cider_d"]) == 0
    assert get_file_states(format2_recipe, *REUSED_PATTERNS) == file_states
    assert read_results(experiment_directory) == expected_results

    shutil.rmtree(experiment_directory / "decode_evaluation")
    options = ["--stage", "8", "--stop_stage", "9", "--test_sets", "evaluation"]
    assert main(["run", "--tag", tag, "--metrics", "bleu,rouge_l,cider_d", *options]) == 0
    captions, scores = read_results(experiment_directory)["decode_evaluation"]
    expected_captions, expected_scores = expected_results["decode_evaluation"]
    del expected_scores["meteor"]  # not recomputed here, as it takes seconds to start
    assert captions == expected_captions
    assert scores == pytest.approx(expected_scores, rel=1e-12)


def test_format2_second_search_is_up_to_date_in_its_directory(format2_recipe):
    file_states = get_file_states(format2_recipe, *REUSED_PATTERNS)
    options = ["--train_args", "--search_conf beam_size=5", "--stop_stage", "8"]
    assert main(["run", "--tag", "gru", *options]) == 0
    assert get_file_states(format2_recipe, *REUSED_PATTERNS) == file_states


def test_format2_stopped_training_resumes(format2_recipe, capsys):
    assert main(["run", "--tag", "stopped", "--stop_stage", "8"]) == 0
    log = capsys.readouterr().err
    assert "Epoch 2/3" in log and "Epoch 1/3" not in log
    history = load_json(format2_recipe / "exp/stopped/history.json")
    assert [row["epoch"] for row in history] == [1, 2, 3]


def test_proxy_command_reuses_format2_output(format2_recipe):
    weight_states = get_file_states(format2_recipe, "exp/alone/*.pth")
    command = (
        "proxy --text data/tiny/development/text --utt2clip data/tiny/development/utt2spk "
        "--config conf/small_proxy.yaml --output exp/alone"
    )
    assert main(command.split()) == 0
    assert get_file_states(format2_recipe, "exp/alone/*.pth") == weight_states


def test_format2_score_files_and_provenance_load(format2_recipe):
    directories = [path.parent for path in format2_recipe.rglob("scoring.json")]
    assert len(directories) == 18
    for directory in directories:
        assert load_scores(directory).get_corpus_scores() == load_json(directory / "scores.json")
    for directory in (format2_recipe / "evaluated", format2_recipe / "exp/gru/decode_evaluation"):
        stored = load_json(directory / "origin.json")
        provenance = read_provenance(directory)
        assert provenance.metadata == stored["facts"]
        assert list(provenance.chosen_epochs) == stored["chosen_epochs"]
        assert provenance.audio_sources.keys() == stored["sounds"].keys()


def test_compare_prints_stored_format2_scores(format2_recipe, capsys):
    runs = {"gru": "exp/gru", "phases": "exp/phases", "scored": "scored", "evaluated": "evaluated"}
    groups = [argument for name, run in runs.items() for argument in ("--group", name, run)]
    assert main(["compare", *groups, "--metrics", "cider_d", "--resamples", "100"]) == 0
    lines = capsys.readouterr().out.splitlines()
    for name, run in runs.items():
        directory = f"{run}/decode_evaluation" if run.startswith("exp/") else run
        score = load_json(format2_recipe / directory / "scores.json")["cider_d"]
        row = next(line for line in lines if line.startswith(f"| {name} "))
        assert f"{100 * score:.1f}" in row
