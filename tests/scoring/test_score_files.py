"""Score files: loading format 1, adding metrics, and protecting the user's files."""

import json
import sys

import numpy as np
import pytest
from support.paths import load_json
from support.synthetic_scores import (
    extract_format1_fixture,
    generate_predictions,
    generate_references,
    score_captions,
    write_caption_tables,
)

from espnet_plugins.cli.main import main
from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.registry import BLEU_METRICS
from espnet_plugins.scoring import score_files
from espnet_plugins.scoring.score_files import SCORE_FILES, load_scores, validate_output_directory
from espnet_plugins.scoring.scorer import has_complete_scores, score_and_save
from espnet_plugins.tables.captions import read_predictions, write_captions

REFERENCES = generate_references(8)
PREDICTIONS = generate_predictions(REFERENCES, seed=1)
CUSTOM_METRICS_SOURCE = """
from espnet_plugins.metrics.metric import Metric

class Length(Metric):
    def statistics(self, captions):
        return [len(text.split()) for text in captions.predictions]

class Ratio(Metric):
    def statistics(self, captions):
        return [[text.count("car"), len(text.split())] for text in captions.predictions]

    def from_totals(self, totals, clips):
        return totals[:, 0] / totals[:, 1]

class WrongLength(Metric):
    def statistics(self, captions):
        return [1]

class NotFinite(Metric):
    def statistics(self, captions):
        return [float("nan")] * len(captions.predictions)
"""


@pytest.fixture(autouse=True)
def no_java(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture(scope="module")
def format1_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format1")
    extract_format1_fixture(directory)
    return directory


@pytest.fixture
def custom_metrics(tmp_path, monkeypatch):
    """Put the module `custom` in the working directory."""
    (tmp_path / "custom.py").write_text(CUSTOM_METRICS_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("custom", None)


def run_score_command(references_path, predictions_path, *options):
    arguments = ["--references", references_path, "--predictions", predictions_path, *options]
    return main(["score", *map(str, arguments)])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def update_stored_scores(directory, changes):
    details = load_json(directory / "scoring.json")
    details["scores"] |= changes
    (directory / "scoring.json").write_text(json.dumps(details))


def test_load_scores_reproduces_every_format1_score(format1_directory):
    directories = [path.parent for path in format1_directory.rglob("scoring.json")]
    assert len(directories) == 7
    for directory in directories:
        scores = load_scores(directory)
        expected = load_json(directory / "scores.json")
        assert scores.metrics == list(expected) == [*BLEU_METRICS, "rouge_l", "meteor", "cider_d"]
        assert scores.get_corpus_scores() == pytest.approx(expected, abs=1e-12)
        expected_clip_scores = np.loadtxt(
            directory / "per_clip_scores.csv", delimiter=",", skiprows=1, usecols=range(1, 8)
        )
        clip_scores = list(scores.get_clip_scores().values())
        assert np.allclose(clip_scores, expected_clip_scores.T, rtol=0, atol=1e-12)
        doubled_corpus = np.full((1, len(scores.clip_names)), 2.0)
        resampled_meteor = scores.score_resamples("meteor", doubled_corpus).item()
        assert resampled_meteor == pytest.approx(expected["meteor"])
        assert scores.split == (directory.name.partition("_")[2] or None)
        validate_output_directory(directory)


def test_has_complete_scores_accepts_format1_only_for_stored_metrics(format1_directory):
    references_path = format1_directory / "data/tiny/evaluation/references.csv"
    predictions_path = format1_directory / "exp/gru/decode_evaluation/predictions.csv"
    assert has_complete_scores(references_path, predictions_path, ["bleu", "meteor"])
    assert not has_complete_scores(references_path, predictions_path, ["bleu", "vocab"])


def test_save_scores_writes_the_keys_of_format2(tmp_path):
    score_captions(tmp_path, REFERENCES, PREDICTIONS)
    stored_scores = load_json(tmp_path / "scoring.json")["scores"]
    assert " ".join(stored_scores) == (
        "names results not_computed tokeniser references_digest predictions references skipped "
        "runaways split"
    )
    assert " ".join(stored_scores["results"]["bleu_1"]) == (
        "label scale decimals higher_is_better models corpus per_clip statistics"
    )


def test_save_scores_merges_metrics_across_clip_orders(tmp_path):
    score_captions(tmp_path / "expected", REFERENCES, PREDICTIONS, ["bleu", "rouge_l", "vocab"])
    tables = write_caption_tables(tmp_path, dict(reversed(REFERENCES.items())), PREDICTIONS)
    score_and_save(*tables, ["vocab", "bleu"], split="validation")
    assert not has_complete_scores(*tables, ["bleu", "rouge_l"])
    write_captions(tmp_path / "references.csv", REFERENCES)
    score_and_save(*tables, ["rouge_l"])
    assert has_complete_scores(*tables, ["bleu", "rouge_l"])
    assert load_scores(tmp_path).results == load_scores(tmp_path / "expected").results
    assert load_scores(tmp_path).split == "validation"


@pytest.mark.parametrize(
    ("references", "predictions"),
    [
        (REFERENCES | {"clip 0.wav": ["x"]}, PREDICTIONS),
        (REFERENCES, PREDICTIONS | {"clip 0.wav": "x"}),
    ],
    ids=["references", "predictions"],
)
def test_saved_scores_are_discarded_after_a_table_changes(tmp_path, references, predictions):
    score_captions(tmp_path, REFERENCES, PREDICTIONS, ["bleu"])
    tables = write_caption_tables(tmp_path, references, predictions)
    assert not has_complete_scores(*tables, ["bleu"])
    score_and_save(*tables, ["rouge_l"])
    assert load_scores(tmp_path).metrics == ["rouge_l"]


def test_load_scores_raises_if_predictions_changed(tmp_path):
    score_captions(tmp_path, REFERENCES, PREDICTIONS)
    write_caption_tables(tmp_path, REFERENCES, generate_predictions(REFERENCES, seed=2))
    with pytest.raises(CfsrError, match="changed since it was scored"):
        load_scores(tmp_path)


def test_interrupted_save_removes_stale_summary(tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    score_captions(tmp_path, REFERENCES, PREDICTIONS)
    monkeypatch.setattr(score_files, "write_text", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        score_captions(tmp_path, REFERENCES, PREDICTIONS, ["bleu"])
    assert not (tmp_path / "scores.json").exists()


def test_default_scores_become_incomplete_when_a_metric_becomes_available(tmp_path, monkeypatch):
    tables = write_caption_tables(tmp_path, REFERENCES, PREDICTIONS)
    score_and_save(*tables, ["bleu"])
    assert not has_complete_scores(*tables)
    score_and_save(*tables)
    assert has_complete_scores(*tables)
    assert not has_complete_scores(*tables, skipped_count=1)
    monkeypatch.setattr("espnet_plugins.metrics.meteor.has_java", lambda: True)
    assert not has_complete_scores(*tables)


@pytest.mark.parametrize("file_name", [*SCORE_FILES, "predictions.csv"])
@pytest.mark.parametrize("has_saved_scores", [False, True])
def test_score_output_does_not_overwrite_user_file(tmp_path, capsys, file_name, has_saved_scores):
    tables = write_caption_tables(tmp_path, REFERENCES, PREDICTIONS)
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    if has_saved_scores:
        assert run_score_command(*tables, "--output", output_directory) == 0
    user_file = output_directory / file_name
    is_json = user_file.suffix == ".json"
    user_file.write_text('{"bleu_1": 0.5}' if is_json else "file_name,caption_predicted\na,b\n")
    original_files = read_files(output_directory)
    assert run_score_command(*tables, "--output", output_directory) == 1
    assert f"error: {user_file}: " in capsys.readouterr().err
    assert read_files(output_directory) == original_files


def test_score_output_rejects_directory_of_another_run(tmp_path, capsys):
    score_captions(tmp_path / "out", REFERENCES, generate_predictions(REFERENCES, seed=2))
    tables = write_caption_tables(tmp_path, REFERENCES, PREDICTIONS)
    assert run_score_command(*tables, "--output", tmp_path / "out") == 1
    assert "contains different predictions" in capsys.readouterr().err


def test_score_output_in_input_directory_leaves_inputs_unchanged(tmp_path):
    predictions = {name.replace(".wav", ".flac"): text for name, text in PREDICTIONS.items()}
    tables = write_caption_tables(tmp_path, REFERENCES, predictions)
    original_files = read_files(tmp_path)
    for metric in ("bleu_1", "rouge_l"):
        assert run_score_command(*tables, "--output", tmp_path, "--metrics", metric) == 0
    assert load_scores(tmp_path).metrics == ["bleu_1", "rouge_l"]
    assert original_files.items() < read_files(tmp_path).items()


def test_score_output_converts_json_references_and_kaldi_predictions(tmp_path):
    references = {name.replace(" ", ""): texts for name, texts in REFERENCES.items()}
    predictions = dict(zip(references, PREDICTIONS.values(), strict=True))
    rows = [{"audio": name, "caption": text} for name in references for text in references[name]]
    references_path = tmp_path / "captions_validation.json"
    references_path.write_text(json.dumps(rows))
    predictions_path = tmp_path / "text"
    predictions_path.write_text("".join(f"{name} {text}\n" for name, text in predictions.items()))
    assert run_score_command(references_path, predictions_path, "--output", tmp_path / "out") == 0
    scores = load_scores(tmp_path / "out")
    assert scores.get_corpus_scores() == score_captions(tmp_path, REFERENCES, PREDICTIONS, None)
    assert scores.split == "validation"
    assert read_predictions(tmp_path / "out/predictions.csv") == predictions


@pytest.mark.parametrize("option", ["--skip_missing", "--skip-missing"])
def test_score_with_skip_missing_reports_skipped_count(tmp_path, capsys, option):
    predictions = dict(list(PREDICTIONS.items())[2:])
    references = {name: REFERENCES[name] for name in predictions}
    expected = score_captions(tmp_path / "subset", references, predictions, None)
    tables = write_caption_tables(tmp_path, REFERENCES, predictions)
    assert run_score_command(*tables) == 1
    assert "--skip_missing" in capsys.readouterr().err

    assert run_score_command(*tables, option, "--json", "--output", tmp_path / "out") == 0
    output = capsys.readouterr()
    assert json.loads(output.out) == expected | {"clips_left_out": 2}
    assert load_json(tmp_path / "out/scores.json") == json.loads(output.out)
    assert "2 of 8 clips were missing" in output.err
    score_captions(tmp_path / "all", REFERENCES, PREDICTIONS)
    mismatch = load_scores(tmp_path / "out").find_mismatch(load_scores(tmp_path / "all"), [])
    assert mismatch == "against different references (2 and 0 clips were skipped)"


def test_custom_metric_is_imported_only_if_named_by_the_caller(tmp_path, custom_metrics):
    corpus_scores = score_captions(
        tmp_path, REFERENCES, PREDICTIONS, ["custom:Length", "custom.Ratio"]
    )
    words = " ".join(PREDICTIONS.values()).split()
    mean_length = len(words) / 8
    ratio = words.count("car") / len(words)
    assert corpus_scores == {"custom.Length": mean_length, "custom.Ratio": ratio}

    del sys.modules["custom"]
    score_captions(tmp_path, REFERENCES, PREDICTIONS, ["rouge_l"])
    update_stored_scores(tmp_path, {"trusted_metrics": ["custom.Ratio"]})
    assert main(["compare", "--group", "a", str(tmp_path), "--group", "b", str(tmp_path)]) == 0
    scores = load_scores(tmp_path)
    clip_counts = np.ones((1, 8))
    assert scores.score_resamples("custom.Length", clip_counts) == mean_length
    assert not scores.can_resample("custom.Ratio")
    assert "custom" not in sys.modules

    trusted_scores = load_scores(tmp_path, trusted_metrics=["custom.Ratio"])
    assert trusted_scores.score_resamples("custom.Ratio", clip_counts) == ratio


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("custom.WrongLength", r"custom.WrongLength: .* one entry per clip \(8\), got 1"),
        ("custom.NotFinite", "custom.NotFinite: scores must be finite"),
        ("custom.Missing", "cannot import custom.Missing"),
        ("pathlib.Path", "pathlib.Path is not a subclass of Metric"),
    ],
)
def test_invalid_custom_metric_raises_with_its_name(tmp_path, custom_metrics, name, message):
    with pytest.raises(CfsrError, match=message):
        score_captions(tmp_path, REFERENCES, PREDICTIONS, [name])


@pytest.mark.parametrize(
    "changes", [{"results": 3}, {"names": []}, {"names": ["one"]}, {"not_computed": None}]
)
def test_load_scores_raises_on_corrupt_file(tmp_path, changes):
    score_captions(tmp_path, REFERENCES, PREDICTIONS)
    update_stored_scores(tmp_path, changes)
    with pytest.raises(CfsrError, match=r"scoring\.json: corrupt"):
        load_scores(tmp_path)
