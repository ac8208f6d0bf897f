"""The tables of `cfsr compare` and `cfsr table1`."""

import csv
import io
import shutil

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats
from support.synthetic_scores import (
    generate_predictions,
    generate_references,
    score_captions,
    write_caption_tables,
)

from espnet_plugins.cli.main import main
from espnet_plugins.scoring.score_files import load_scores, save_scores
from espnet_plugins.scoring.scorer import score_and_save

REFERENCES = generate_references(30)
PREDICTIONS = generate_predictions(REFERENCES, seed=1)
ACCURACY_BY_METHOD = {"baseline": 0.6, "cfsr": 0.8}
SEEDS = (1, 2, 3)


@pytest.fixture(autouse=True, scope="module")
def no_java():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        yield


@pytest.fixture(scope="module")
def experiments(tmp_path_factory):
    """A directory with three scored Table I runs of each method."""
    directory = tmp_path_factory.mktemp("exp")
    for method, accuracy in ACCURACY_BY_METHOD.items():
        for seed in SEEDS:
            decode_directory = get_run_directory(directory, method, seed) / "decode_evaluation"
            predictions = generate_predictions(REFERENCES, seed, accuracy)
            score_captions(decode_directory, REFERENCES, predictions, metrics=None)
    return directory


def get_run_directory(experiments, method, seed, corpus="clotho_v2"):
    return experiments / f"table1_{corpus}_pann_gru_{method}_seed{seed}"


def load_percent_scores(experiments, method, metric):
    """Return the corpus score of each seed, multiplied by 100."""
    directories = [get_run_directory(experiments, method, seed) for seed in SEEDS]
    runs = [load_scores(directory / "decode_evaluation") for directory in directories]
    return [100 * run.get_corpus_scores()[metric] for run in runs]


def build_group_options(experiments):
    options = []
    for method in ACCURACY_BY_METHOD:
        directories = [get_run_directory(experiments, method, seed) for seed in SEEDS]
        options += ["--group", method, *directories]
    return options


def capture_output(capsys, *arguments):
    """Run a command that must succeed, and return its standard output."""
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def capture_error(capsys, *arguments):
    """Run a command that must fail, and return its standard error."""
    assert main(list(map(str, arguments))) == 1
    return capsys.readouterr().err


def parse_metric_headings(markdown):
    return [heading.strip() for heading in markdown.splitlines()[0].split("|")[3:-1]]


def test_compare_csv_statistics_match_numpy_and_scipy(experiments, capsys):
    text = capture_output(capsys, "compare", *build_group_options(experiments), "--format", "csv")
    rows = {(row["system"], row["statistic"]): row for row in csv.DictReader(io.StringIO(text))}
    baseline = load_percent_scores(experiments, "baseline", "cider_d")
    system = load_percent_scores(experiments, "cfsr", "cider_d")
    expected = {
        ("cfsr", "mean"): np.mean(system),
        ("cfsr", "sd"): np.std(system, ddof=1),
        ("cfsr vs baseline: difference", "difference"): np.mean(system) - np.mean(baseline),
        ("cfsr vs baseline: p", "p"): stats.ttest_ind(baseline, system).pvalue,
    }
    assert {key: float(rows[key]["cider_d"]) for key in expected} == pytest.approx(expected)


def test_compare_shows_corpus_level_metric_without_interval(tmp_path, capsys):
    metrics = ["cider_d", "vocab"]
    score_captions(tmp_path / "a", REFERENCES, PREDICTIONS, metrics)
    score_captions(tmp_path / "b", REFERENCES, dict.fromkeys(REFERENCES, "a dog"), metrics)
    options = ["--group", "a", tmp_path / "a", "--group", "b", tmp_path / "b"]
    text = capture_output(capsys, "compare", *options)
    assert parse_metric_headings(text) == ["CIDEr-D", "Vocabulary"]
    word_count = len({word for caption in PREDICTIONS.values() for word in caption.split()})
    vocabulary_column = [line.split("|")[-2].strip() for line in text.splitlines()[2:7]]
    assert vocabulary_column == [str(word_count), "2", str(2 - word_count), "n/a", "n/a"]


def test_compare_defaults_to_metrics_common_to_all_runs(experiments, tmp_path, capsys):
    score_captions(tmp_path, REFERENCES, PREDICTIONS, ["cider_d", "vocab"])
    command = ["compare", *build_group_options(experiments), "--group", "a", tmp_path]
    text = capture_output(capsys, *command)
    assert parse_metric_headings(text) == ["CIDEr-D"]
    assert "not every run has them: BLEU-1," in text
    assert "not computed" not in text
    assert "SPICE not computed" in capture_output(capsys, *command, "--metrics", "spice")


def test_compare_rejects_metric_scored_with_different_sentence_models(tmp_path, capsys):
    for name in ("none", "small", "large"):
        score_captions(tmp_path / name, REFERENCES, PREDICTIONS)
    model_groups = []
    for name in ("small", "large"):
        scores = load_scores(tmp_path / name)
        result = replace(scores.results["rouge_l"], models={"sentence model": name})
        scores = replace(scores, results={"sbert_sim": result})
        save_scores(scores, tmp_path / name / "predictions.csv")
        model_groups += ["--group", name, tmp_path / name]
    all_groups = ["--group", "none", tmp_path / "none", *model_groups]

    message = "for sbert_sim with different models (large versus small)"
    assert message in capture_error(capsys, "compare", *model_groups)
    assert message in capture_error(capsys, "compare", *all_groups, "--metrics", "sbert_sim")
    text = capture_output(capsys, "compare", *model_groups, "--metrics", "cider_d")
    assert parse_metric_headings(text) == ["CIDEr-D"]


@pytest.mark.parametrize(
    ("directory_name", "recorded_split"),
    [("decode_evaluation", None), ("decode_evaluation_3fa9", None), ("renamed", "evaluation")],
)
def test_compare_rejects_scores_of_another_split(tmp_path, capsys, directory_name, recorded_split):
    tables = write_caption_tables(tmp_path / "run", REFERENCES, PREDICTIONS)
    score_and_save(*tables, ["cider_d"], split=recorded_split)
    directory = (tmp_path / "run").rename(tmp_path / directory_name)
    command = ["compare", "--group", "a", directory]
    error = capture_error(capsys, *command, "--split", "validation")
    assert "contains scores of the evaluation split, expected validation" in error
    assert "30 clips of the evaluation split" in capture_output(capsys, *command)


def test_compare_rejects_invalid_groups(experiments, tmp_path, capsys):
    run = get_run_directory(experiments, "cfsr", seed=1)
    score_captions(tmp_path, REFERENCES | {"clip 0.wav": ["something else"]}, PREDICTIONS)
    for arguments, message in [
        ([run, "--group", "b", tmp_path], "different references"),
        ([run, run / "decode_evaluation"], "listed twice"),
        ([run, "--split", "validation"], "contains no scores"),
        ([], "has no runs"),
    ]:
        assert message in capture_error(capsys, "compare", "--group", "a", *arguments)


def test_table1_labels_measured_and_paper_rows_and_lists_unscored_runs(
    experiments, tmp_path, capsys
):
    shutil.copytree(experiments, tmp_path, dirs_exist_ok=True)
    demo_run = get_run_directory(tmp_path, "cfsr", seed=1, corpus="demo")
    shutil.copytree(get_run_directory(experiments, "cfsr", seed=1), demo_run)
    unscored_run = get_run_directory(tmp_path, "cfsr", seed=4)
    unscored_run.mkdir()
    command = ["table1", tmp_path, "--corpora", "clotho_v2", "demo"]
    rows = list(csv.reader(io.StringIO(capture_output(capsys, *command, "--format", "csv"))))
    bleu_1_by_labels = {tuple(row[:6]): row[6] for row in rows}
    system_labels = ("clotho_v2", "PANN + GRU", "CFSR")
    assert bleu_1_by_labels[*system_labels, "paper", "3", "mean"] == "55.8"
    measured_score = float(bleu_1_by_labels[*system_labels, "measured", "3", "mean"])
    expected_score = np.mean(load_percent_scores(experiments, "cfsr", "bleu_1"))
    assert measured_score == pytest.approx(expected_score)
    assert {row[3] for row in rows if row[0] == "demo (synthetic)"} == {"measured"}
    assert f"not scored yet: {unscored_run.name}" in capture_output(capsys, *command)
