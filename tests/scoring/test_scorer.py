"""The scorer and the `score` and `install-spice` commands, on a machine without Java."""

import json
import re
import subprocess
import sys
from itertools import product

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from support.paths import load_json
from support.synthetic_scores import (
    generate_predictions,
    generate_references,
    score_captions,
    write_caption_tables,
)

from espnet_plugins.cli.main import main
from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.registry import BLEU_METRICS
from espnet_plugins.scoring.pairing import read_caption_pairs
from espnet_plugins.scoring.score_files import has_scores, load_scores
from espnet_plugins.scoring.scorer import (
    format_saved_scores,
    has_complete_scores,
    require_metrics,
    score_and_save,
)

REFERENCES = generate_references(12)
PREDICTIONS = generate_predictions(REFERENCES, seed=1) | {"clip 3.wav": ""}


@pytest.fixture(autouse=True)
def no_java(monkeypatch, tmp_path):
    """Make `tmp_path` the only directory on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))


def build_score_command(references_path, predictions_path, *options):
    arguments = ["--references", references_path, "--predictions", predictions_path, *options]
    return ["score", *map(str, arguments)]


def write_shell_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_bleu_matches_pycocoevalcap(tmp_path):
    corpus_scores = score_captions(tmp_path, REFERENCES, dict(reversed(PREDICTIONS.items())))
    predictions = {name: [text] for name, text in PREDICTIONS.items()}
    expected, expected_clip_scores = Bleu().compute_score(REFERENCES, predictions, verbose=0)
    assert [corpus_scores[metric] for metric in BLEU_METRICS] == pytest.approx(expected)
    clip_scores = load_scores(tmp_path).get_clip_scores()
    for metric, expected_values in zip(BLEU_METRICS, expected_clip_scores, strict=True):
        assert clip_scores[metric] == pytest.approx(expected_values)


def test_unavailable_default_metrics_are_omitted_and_explained(tmp_path):
    corpus_scores = score_captions(tmp_path, REFERENCES, PREDICTIONS, metrics=None)
    assert list(corpus_scores) == [*BLEU_METRICS, "rouge_l", "cider_d"]
    assert load_json(tmp_path / "scores.json") == corpus_scores
    table = format_saved_scores(tmp_path)
    for text in ("METEOR   not computed", "SPIDEr   not computed", "install-spice", "normalizer"):
        assert text in table


def test_scorer_without_java_normalizes_case_and_punctuation(tmp_path):
    scores = score_captions(tmp_path, {"a": ["Rain falls."]}, {"a": "rain, FALLS"}, ["rouge_l"])
    assert scores == {"rouge_l": pytest.approx(1)}


@pytest.mark.parametrize("metric", ["meteor", "spice", "spider"])
def test_unavailable_requested_metric_raises_with_install_command(tmp_path, metric):
    with pytest.raises(CfsrError, match=r"conda install .* openjdk=25"):
        score_captions(tmp_path, REFERENCES, PREDICTIONS, [metric])
    assert not has_scores(tmp_path)
    with pytest.raises(CfsrError, match=r"conda install .* openjdk=25"):
        require_metrics(["bleu", metric])


def test_require_metrics_with_old_jdk_rejects_only_spice(tmp_path):
    write_shell_script(tmp_path / "java", "echo jdk.compiler@21.0.4")
    require_metrics(["meteor"])
    with pytest.raises(CfsrError, match="needs JDK 25"):
        require_metrics(["spice"])


def test_scorer_with_broken_java_falls_back_to_normalizer(tmp_path):
    write_shell_script(tmp_path / "java", "exit 1")
    score_captions(tmp_path, REFERENCES, PREDICTIONS)
    assert load_scores(tmp_path).tokenizer == "normaliser"


def test_cider_d_of_one_clip_is_skipped_by_default_and_raises_if_requested(tmp_path):
    references = {"a": ["rain falls"]}
    predictions = {"a": "rain falls"}
    assert "cider_d" not in score_captions(tmp_path, references, predictions, metrics=None)
    assert "at least 2 clips" in format_saved_scores(tmp_path)
    with pytest.raises(CfsrError, match="at least 2 clips"):
        score_captions(tmp_path, references, predictions, metrics=["cider_d"])


def test_score_command_with_json_prints_scores_to_stdout_and_notes_to_stderr(tmp_path, capsys):
    tables = write_caption_tables(tmp_path, REFERENCES, PREDICTIONS)
    assert main(build_score_command(*tables, "--json", "--output", tmp_path / "out")) == 0
    output = capsys.readouterr()
    assert json.loads(output.out) == load_scores(tmp_path / "out").get_corpus_scores()
    assert "METEOR not computed" in output.err


def test_score_command_gives_same_score_for_every_table_layout(real_data, capsys):
    directory = real_data / "field_cases/table-layouts"
    table_pairs = list(product(directory.glob("references*"), directory.glob("predictions*")))
    assert len(table_pairs) == 9
    for tables in table_pairs:
        assert read_caption_pairs(*tables) == read_caption_pairs(*table_pairs[0])
        assert main(build_score_command(*tables, "--metrics", "cider", "--json")) == 0
        scores = json.loads(capsys.readouterr().out)
        assert scores == {"cider_d": pytest.approx(3.42333, abs=1e-5)}


def test_score_command_gives_low_score_only_to_degenerate_caption(real_data, tmp_path):
    directory = real_data / "field_cases/runaway-caption"
    tables = (directory / "references.csv", directory / "predictions.csv")
    options = ["--metrics", "rouge_l,cider_d", "--output", tmp_path]
    assert main(build_score_command(*tables, *options)) == 0
    for degenerate_score, *other_scores in load_scores(tmp_path).get_clip_scores().values():
        assert degenerate_score < 0.05
        assert min(other_scores) > 0.5


def test_vocabulary_size_matches_published_conette_value(real_data, capsys):
    references_path = real_data / "clotho_v2/clotho_captions_evaluation.csv"
    predictions_path = real_data / "conette/predictions.csv"
    assert main(build_score_command(references_path, predictions_path, "--metrics", "vocab")) == 0
    assert re.match(r"Vocabulary +636\n", capsys.readouterr().out)


def test_install_spice_without_maven_names_both_fixes(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CFSR_CORENLP", str(tmp_path / "corenlp"))
    assert main(["install-spice"]) == 1
    error_output = capsys.readouterr().err
    assert "apt install maven" in error_output
    assert "set CFSR_CORENLP" in error_output


def test_install_spice_discards_jar_with_wrong_checksum(tmp_path, monkeypatch, capsys):
    # Maven's fifth argument is -DoutputDirectory=<path>.
    write_shell_script(tmp_path / "mvn", 'echo corrupt > "${5#*=}/stanford-corenlp-3.6.0.jar"')
    monkeypatch.setenv("CFSR_CORENLP", str(tmp_path / "corenlp"))
    assert main(["install-spice"]) == 1
    assert "wrong checksum" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.jar"))


def test_scoring_and_reports_import_neither_torch_nor_espnet(tmp_path):
    program = (
        "import sys; from espnet_plugins.cli.main import main;"
        "import espnet_plugins.report.html.experiment, espnet_plugins.report.tables.table1;"
        "sys.exit(main(sys.argv[1:]) or bool({'torch', 'espnet2'} & set(sys.modules)))"
    )
    command = build_score_command(*write_caption_tables(tmp_path, REFERENCES, PREDICTIONS))
    assert subprocess.run([sys.executable, "-c", program, *command]).returncode == 0


def test_has_complete_scores_after_edit_to_custom_metric_is_false(tmp_path, monkeypatch):
    source = (
        "from espnet_plugins.metrics.metric import Metric\n"
        "def score_caption(caption): return 1\n"
        "class Edited(Metric):\n"
        "    def statistics(self, captions): return [*map(score_caption, captions.predictions)]\n"
    )
    (tmp_path / "rescored_metric.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    arguments = (
        *write_caption_tables(tmp_path, REFERENCES, PREDICTIONS),
        ["rescored_metric.Edited"],
    )
    score_and_save(*arguments)
    assert has_complete_scores(*arguments)
    (tmp_path / "rescored_metric.py").write_text(source.replace("return 1", "return 2"))
    assert not has_complete_scores(*arguments)
