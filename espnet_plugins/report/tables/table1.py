"""Build the paper's Table I from measured runs, next to the scores that the paper reports."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain, product
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.report.tables.comparison import (
    T_TEST_NOTE,
    build_difference_cell,
    build_mean_cell,
    build_p_value_cell,
    collect_run_notes,
    format_mean_note,
    get_metric_labels,
    list_loss_notes,
)
from espnet_plugins.report.tables.rendering import Cell, ResultRow, ResultTable
from espnet_plugins.report.tables.run_groups import RunGroup, load_run, require_comparable
from espnet_plugins.scoring.score_files import has_scores
from espnet_plugins.tables.reader import read_table

# The paper reports these systems with and without CFSR.
_MAIN_SYSTEMS = {
    "pann_gru": "PANN + GRU",
    "pann_transformer": "PANN + Transformer",
    "atcnn_gru": "Pretrain-CNN + GRU",
    "atcnn_transformer": "Pretrain-CNN + Transformer",
}
# The paper reports each of these on one corpus, and only without CFSR.
_COMPARISON_SYSTEMS = {
    "precnn_transformer": "Fine-tuned PreCNN Transformer",
    "temporal_attention": "Temporal attention model",
    "transformer_lm": "Transformer + RNN-LM",
    "cl4ac": "CL4AC",
}
_METHOD_LABELS = {"baseline": "baseline", "cfsr": "CFSR"}
_KEY_COLUMNS = ("corpus", "system", "method")
_PAPER_RUN_COUNT = 3
_MEASURED_SOURCE = "measured"
_PAPER_SOURCE = "paper"


def build_table1(
    experiments_directory: Path, corpora: Sequence[str], split: str, metrics: Sequence[str]
) -> ResultTable:
    """Build Table I from the experiments named table1_<corpus>_<system>_<method>_seed<N>.

    Runs that are not scored yet are listed in a note. The paper's scores are included only for
    the evaluation split, on which they were measured.

    Raises:
        CfsrError: If no run is scored, or the runs of a corpus are not comparable.
    """
    paper_scores = _read_paper_scores() if split == "evaluation" else {}
    systems = _MAIN_SYSTEMS | _COMPARISON_SYSTEMS
    rows: list[ResultRow] = []
    groups_by_corpus: dict[str, list[RunGroup]] = {corpus: [] for corpus in corpora}
    unscored_names: list[str] = []
    for corpus, system in product(corpora, systems):
        model_labels = ["demo (synthetic)" if corpus == "demo" else corpus, systems[system]]
        groups_by_method = {}
        for method, method_label in _METHOD_LABELS.items():
            key = (corpus, system, method)
            run_directories = _find_run_directories(experiments_directory, key)
            runs = {}
            for run_directory in run_directories:
                decode_directory = run_directory / f"decode_{split}"
                if has_scores(decode_directory):
                    runs[decode_directory] = load_run(decode_directory, split)
                else:
                    unscored_names.append(run_directory.name)
            labels = [*model_labels, method_label]
            groups_by_method[method] = RunGroup(", ".join(labels), runs)
            if system in _MAIN_SYSTEMS or run_directories or key in paper_scores:
                rows.append(_build_measured_row(labels, groups_by_method[method], metrics))
            if key in paper_scores:
                rows.append(_build_paper_row(labels, paper_scores[key], metrics))
        groups_by_corpus[corpus] += groups_by_method.values()
        rows += _build_difference_rows(
            model_labels, groups_by_method["baseline"], groups_by_method["cfsr"], metrics
        )
    groups = list(chain.from_iterable(groups_by_corpus.values()))
    if not any(group.runs for group in groups):
        raise CfsrError(
            f"{experiments_directory}: no scored run named "
            f"table1_<corpus>_<system>_<method>_seed<N> for {', '.join(corpora)}"
        )
    for corpus_groups in groups_by_corpus.values():
        require_comparable(corpus_groups, metrics)

    notes = [format_mean_note(groups, metrics), T_TEST_NOTE, *list_loss_notes(groups)]
    notes += collect_run_notes(groups, metrics)
    if any(_PAPER_SOURCE in row.labels for row in rows):
        notes.insert(
            0, f'"{_PAPER_SOURCE}" rows are quoted from Table I of the paper, not measured here.'
        )
    if unscored_names:
        notes.append(f"Omitted, because they are not scored yet: {', '.join(unscored_names)}")
    label_columns = ["Corpus", "Model", "Method", "Source", "Runs"]
    return ResultTable(label_columns, get_metric_labels(groups, metrics), rows, notes)


def _find_run_directories(experiments_directory: Path, key: Sequence[str]) -> list[Path]:
    """Return the experiment directory of each seed of a (corpus, system, method) key."""
    pattern = re.escape("_".join(["table1", *key, "seed"])) + r"\d+"
    return sorted(
        path for path in experiments_directory.iterdir() if re.fullmatch(pattern, path.name)
    )


def _read_paper_scores() -> dict[tuple[str, ...], Mapping[str, str]]:
    """Return the paper's scores as printed, by (corpus, system, method) and then by metric."""
    rows = read_table(Path(__file__).with_name("paper_table1.csv"), [_KEY_COLUMNS]).rows
    return {tuple(row[column] for column in _KEY_COLUMNS): row.cells for row in rows}


def _build_measured_row(
    labels: Sequence[str], group: RunGroup, metrics: Sequence[str]
) -> ResultRow:
    """Build the row of a group's mean scores."""
    cells = [
        build_mean_cell(group, metric) if group.runs else Cell("not run") for metric in metrics
    ]
    return ResultRow([*labels, _MEASURED_SOURCE, str(len(group.runs))], cells)


def _build_paper_row(
    labels: Sequence[str], scores: Mapping[str, str], metrics: Sequence[str]
) -> ResultRow:
    """Build a row of the paper's scores, with empty cells for metrics that it does not report."""
    cells = [
        Cell(scores[metric], {"mean": float(scores[metric])}) if metric in scores else Cell("")
        for metric in metrics
    ]
    return ResultRow([*labels, _PAPER_SOURCE, str(_PAPER_RUN_COUNT)], cells)


def _build_difference_rows(
    model_labels: Sequence[str], baseline: RunGroup, system: RunGroup, metrics: Sequence[str]
) -> list[ResultRow]:
    """Build the rows of the difference and its p-value, if both groups have runs."""
    if not (baseline.runs and system.runs):
        return []
    difference_cells = [build_difference_cell(baseline, system, metric) for metric in metrics]
    p_value_cells = [build_p_value_cell(baseline, system, metric) for metric in metrics]
    return [
        ResultRow([*model_labels, "difference", _MEASURED_SOURCE, ""], difference_cells),
        ResultRow([*model_labels, "p", _MEASURED_SOURCE, ""], p_value_cells),
    ]
