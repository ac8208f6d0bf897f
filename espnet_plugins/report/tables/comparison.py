"""Build the table of `cfsr compare`, whose cells and notes `cfsr table1` also uses."""

from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean, stdev

from msgspec.structs import replace

from espnet_plugins.corpora.splits import TEST
from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.registry import get_default_label, sort_metrics
from espnet_plugins.report.tables.rendering import Cell, ResultRow, ResultTable
from espnet_plugins.report.tables.run_groups import (
    RunGroup,
    list_runs,
    load_run,
    require_comparable,
)
from espnet_plugins.report.training_description import LOSSES_LABEL, describe_run
from espnet_plugins.scoring.score_files import has_scores
from espnet_plugins.scoring.scores import NOT_COMPUTED, MetricResult
from espnet_plugins.scoring.significance import (
    CONFIDENCE_LEVEL,
    compute_difference_interval,
    compute_p_value,
)

T_TEST_NOTE = (
    "p is from a two-sided Student's two-sample t-test over runs, with no correction for multiple "
    "comparisons. It is n/a unless each group has at least two runs and the scores vary."
)
_NOT_APPLICABLE_CELL = Cell("n/a")
_MIN_RESAMPLE_COUNT = 100


def load_run_group(
    name: str, directories: Sequence[Path], split: str | None, trusted_metrics: Collection[str] = ()
) -> RunGroup:
    """Load the runs of one `--group` option.

    Args:
        name: The group's display name.
        directories: One per run: an experiment directory, or a directory of score files.
        split: The expected split. For an experiment directory, it defaults to evaluation.
        trusted_metrics: The custom metrics that may be imported.

    Raises:
        CfsrError: If there are no runs, or one is missing, duplicated or of another split.
    """
    if not directories:
        raise CfsrError(f"group {name!r} has no runs; pass --group NAME RUN [RUN ...]")
    runs = {}
    resolved_directories = set()
    for directory in directories:
        if not directory.is_dir():
            raise CfsrError(f"{directory}: is not a directory")
        expected_split = split
        score_directory = directory
        if not has_scores(directory):  # an experiment directory
            expected_split = split or TEST
            score_directory = directory / f"decode_{expected_split}"
        if score_directory.resolve() in resolved_directories:
            raise CfsrError(
                f"{directory}: listed twice in group {name!r}, which would understate the "
                "standard deviation; remove the duplicate"
            )
        resolved_directories.add(score_directory.resolve())
        runs[score_directory] = load_run(score_directory, expected_split, trusted_metrics)
    return RunGroup(name, runs)


def build_comparison_table(
    groups: Sequence[RunGroup], metrics: Sequence[str] | None, resample_count: int, seed: int
) -> ResultTable:
    """Build a table of each group's scores, then of each later group's difference from the first.

    Args:
        groups: The baseline, followed by the systems to compare with it.
        metrics: The columns. None selects the metrics that every run has.
        resample_count: The number of bootstrap resamples.
        seed: The seed of the bootstrap.

    Raises:
        CfsrError: If the runs are not comparable, or `resample_count` or `seed` is too small.
    """
    if resample_count < _MIN_RESAMPLE_COUNT:
        raise CfsrError(f"--resamples must be at least {_MIN_RESAMPLE_COUNT}, got {resample_count}")
    if seed < 0:
        raise CfsrError(f"--seed must be at least 0, got {seed}")
    omitted_metrics: list[str] = []
    if metrics is None:
        metrics, omitted_metrics = _select_common_metrics(groups)
    require_comparable(groups, metrics)

    rows = []
    for group in groups:
        cells = [build_mean_cell(group, metric) for metric in metrics]
        rows.append(ResultRow([group.name, str(len(group.runs))], cells))
    baseline, *systems = groups
    for system in systems:
        rows += _build_difference_rows(baseline, system, metrics, resample_count, seed)

    split = next((run.split for run in list_runs(groups) if run.split), None)
    split_text = f"the {split} split" if split else "a split that the runs do not record"
    notes = [
        f"Scored on {len(baseline.first_run.clip_names):,} clips of {split_text}.",
        format_mean_note(groups, metrics),
    ]
    if systems:
        notes += [_format_interval_note(groups, resample_count), T_TEST_NOTE]
    notes += list_loss_notes(groups)
    if omitted_metrics:
        labels = ", ".join(get_metric_labels(groups, omitted_metrics).values())
        notes.append(
            f"Omitted, because not every run has them: {labels}. Use --metrics to show them."
        )
    notes += collect_run_notes(groups, metrics)
    return ResultTable(["System", "Runs"], get_metric_labels(groups, metrics), rows, notes)


def get_metric_labels(groups: Sequence[RunGroup], metrics: Sequence[str]) -> dict[str, str]:
    """Return the column heading of each of `metrics`."""
    results = _collect_results(groups)
    return {
        metric: results[metric].label if metric in results else get_default_label(metric)
        for metric in metrics
    }


def format_scale_note(results: Collection[MetricResult]) -> str:
    """Return a sentence, without its full stop, that says which scores are multiplied by 100."""
    exceptions = ", ".join(result.label for result in results if result.scale != 100)
    if exceptions:
        return f"Scores other than {exceptions} are multiplied by 100"
    return "Scores are multiplied by 100"


def format_mean_note(groups: Sequence[RunGroup], metrics: Sequence[str]) -> str:
    """Return the note that explains the cells of `build_mean_cell`."""
    results = [result for metric, result in _collect_results(groups).items() if metric in metrics]
    return f"{format_scale_note(results)}: the mean over runs ± the sample standard deviation."


def collect_run_notes(groups: Sequence[RunGroup], metrics: Sequence[str]) -> list[str]:
    """Return the distinct notes of all runs, except those about metrics not in `metrics`."""
    notes: list[str] = []
    for run in list_runs(groups):
        results = {name: result for name, result in run.results.items() if name in metrics}
        reasons = {name: reason for name, reason in run.not_computed.items() if name in metrics}
        notes += replace(run, results=results, not_computed=reasons).get_notes()
    return list(dict.fromkeys(notes))


def build_mean_cell(group: RunGroup, metric: str) -> Cell:
    """Build the cell of a group's mean score and, for several runs, its standard deviation."""
    if metric not in group.corpus_scores:
        return Cell(NOT_COMPUTED)
    scores = group.corpus_scores[metric]
    result = group.first_run.results[metric]
    statistics = {"mean": fmean(scores)}
    if len(scores) > 1:
        statistics["sd"] = stdev(scores)
    text = " ± ".join(result.format_score(value) for value in statistics.values())
    return _build_scaled_cell(text, result, **statistics)


def build_difference_cell(baseline: RunGroup, system: RunGroup, metric: str) -> Cell:
    """Build the cell of the system's mean score minus the baseline's."""
    if not _is_common_metric([baseline, system], metric):
        return _NOT_APPLICABLE_CELL
    result = system.first_run.results[metric]
    difference = fmean(system.corpus_scores[metric]) - fmean(baseline.corpus_scores[metric])
    text = result.format_score(difference, signed=True)
    return _build_scaled_cell(text, result, difference=difference)


def build_p_value_cell(baseline: RunGroup, system: RunGroup, metric: str) -> Cell:
    """Build the cell of the t-test between the runs of two groups."""
    p_value = compute_p_value(
        baseline.corpus_scores.get(metric, []), system.corpus_scores.get(metric, [])
    )
    if p_value is None:
        return _NOT_APPLICABLE_CELL
    return Cell("< 0.001" if p_value < 0.001 else f"{p_value:.3f}", {"p": p_value})


def _format_interval_note(groups: Sequence[RunGroup], resample_count: int) -> str:
    """Return the note that says which sources of variance the intervals cover."""
    bootstrap = f"a paired bootstrap over clips ({resample_count:,} resamples)"
    if all(len(group.runs) == 1 for group in groups):
        return (
            f"The interval is from {bootstrap}. "
            "It reflects the sampling of clips, not the variance between training runs."
        )
    note = (
        "The interval covers both the sampling of clips and the variance between training runs: "
        f"it combines {bootstrap} with the t-test over runs. p covers only the runs, so it can be "
        "small although the interval includes 0."
    )
    if len(groups[0].runs) == 1 and any(len(group.runs) == 1 for group in groups[1:]):
        note += " The interval between two single runs covers only the clips."
    return note


def list_loss_notes(groups: Sequence[RunGroup]) -> list[str]:
    """Return a note for each distinct set of losses in each group's experiments."""
    notes = [
        f"Losses of {group.name}: {losses}."
        for group in groups
        for directory in group.runs
        if (losses := describe_run(directory).get(LOSSES_LABEL))
    ]
    return list(dict.fromkeys(notes))


def _select_common_metrics(groups: Sequence[RunGroup]) -> tuple[list[str], list[str]]:
    """Return the metrics that every run has (or all, if none is common), and the other ones."""
    all_metrics = sort_metrics(metric for run in list_runs(groups) for metric in run.metrics)
    selected = [metric for metric in all_metrics if _is_common_metric(groups, metric)]
    selected = selected or all_metrics
    return selected, [metric for metric in all_metrics if metric not in selected]


def _build_difference_rows(
    baseline: RunGroup, system: RunGroup, metrics: Sequence[str], resample_count: int, seed: int
) -> list[ResultRow]:
    """Build the rows of the difference between two groups, its interval and its p-value."""
    cells_by_label = {
        "difference": [build_difference_cell(baseline, system, metric) for metric in metrics],
        f"{CONFIDENCE_LEVEL:.0%} interval": [
            _build_interval_cell(baseline, system, metric, resample_count, seed)
            for metric in metrics
        ],
        "p": [build_p_value_cell(baseline, system, metric) for metric in metrics],
    }
    return [
        ResultRow([f"{system.name} vs {baseline.name}: {label}", ""], cells)
        for label, cells in cells_by_label.items()
    ]


def _build_interval_cell(
    baseline: RunGroup, system: RunGroup, metric: str, resample_count: int, seed: int
) -> Cell:
    """Build the cell of the interval of the difference between two groups."""
    if not _is_common_metric([baseline, system], metric):
        return _NOT_APPLICABLE_CELL
    if not system.first_run.can_resample(metric) or len(system.first_run.clip_names) < 2:
        return _NOT_APPLICABLE_CELL
    result = system.first_run.results[metric]
    low, high = compute_difference_interval(
        list_runs([baseline]), list_runs([system]), metric, resample_count, seed
    )
    text = f"[{result.format_score(low, signed=True)}, {result.format_score(high, signed=True)}]"
    return _build_scaled_cell(text, result, low=low, high=high)


def _build_scaled_cell(text: str, result: MetricResult, **statistics: float) -> Cell:
    """Build a cell whose `statistics` are multiplied by the metric's display scale."""
    return Cell(text, {name: result.scale * value for name, value in statistics.items()})


def _collect_results(groups: Sequence[RunGroup]) -> dict[str, MetricResult]:
    """Return one result for each metric that any run has, as a source of its label and scale."""
    return {metric: result for run in list_runs(groups) for metric, result in run.results.items()}


def _is_common_metric(groups: Sequence[RunGroup], metric: str) -> bool:
    """Return whether every run in `groups` has `metric`."""
    return all(metric in group.corpus_scores for group in groups)
