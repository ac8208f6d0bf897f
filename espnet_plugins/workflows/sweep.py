"""`cfsr sweep`: validate many runs of the recipe, run them in one process, and compare them."""

import gc
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from espnet_plugins.config.serialization import get_training_settings, to_dict
from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.context import RunContext, requires_workers
from espnet_plugins.pipeline.experiments.saved_run import restore_options
from espnet_plugins.pipeline.options import RunOptions
from espnet_plugins.pipeline.preflight import run_offline_checks, run_preflight_checks
from espnet_plugins.pipeline.runner import run_recipe
from espnet_plugins.pipeline.stages.graph import StageGraph
from espnet_plugins.pipeline.stages.score import ScoreStage
from espnet_plugins.report.tables.comparison import build_comparison_table, load_run_group
from espnet_plugins.report.tables.rendering import ResultTable
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.subprocess_call import call_in_subprocess


class SweepRun(NamedTuple):
    """One run of a sweep.

    Attributes:
        group_name: The name of its settings, which the runs of all seeds share.
        cli_options: The fields of `RunOptions` that its command line sets.
    """

    group_name: str
    cli_options: Mapping[str, Any]

    @property
    def options(self) -> RunOptions:
        """All options. A sweep never restores saved ones, so its command defines its results."""
        return RunOptions(**self.cli_options)

    def __str__(self) -> str:
        return f"{self.options.experiment_directory} ({self.group_name})"


def validate_runs(runs: Sequence[SweepRun], split: str | None, is_dry_run: bool) -> list[SweepRun]:
    """Check every run without running a stage, and return those that repeat no earlier one.

    Args:
        runs: The runs of the sweep.
        split: The split to compare, if the user named one.
        is_dry_run: Whether to omit the checks that build a model, which may download weights.

    Raises:
        CfsrError: If a run is invalid, or two different experiments have the same name.
    """
    run_by_key: dict[str, SweepRun] = {}
    training_key_by_directory: dict[Path, str] = {}
    for run in runs:
        try:
            with _build_context(run) as context:
                run_checks = run_offline_checks if is_dry_run else run_preflight_checks
                run_checks(context, StageGraph(context))
            if split and split not in context.options.test_sets:
                raise CfsrError(f"--split is {split}, which is not decoded; add it to --test_sets")
            training_key = _hash_training_inputs(context)
            directory = context.experiment_directory
            if training_key_by_directory.setdefault(directory, training_key) != training_key:
                raise CfsrError("another run has the same name; give each its own --variant name")
        except CfsrError as error:
            raise CfsrError(f"{run}: {error}") from error
        key = hash_json([training_key, to_dict(context.settings)])
        if key in run_by_key:
            _print_status(f"Skipping {run}: its settings equal those of {run_by_key[key]}")
        run_by_key.setdefault(key, run)
    return list(run_by_key.values())


def execute_runs(runs: Sequence[SweepRun]) -> list[tuple[SweepRun, str]]:
    """Run or resume each of `runs`, and return the failed ones with their error messages."""
    failures = []
    for number, run in enumerate(runs, 1):
        _print_status(f"== Run {number} of {len(runs)}: {run}")
        try:
            # A CUDA context that an earlier run left in this process would block the workers.
            if requires_workers(run.options):
                _print_status(call_in_subprocess(run_recipe, run.cli_options, False))
            else:
                _print_status(run_recipe(run.cli_options, use_saved_options=False))
        except Exception as error:  # such as an out-of-memory error, or one in a custom class
            is_expected = isinstance(error, CfsrError | OSError)
            _print_status(f"cfsr: error: {error}" if is_expected else traceback.format_exc())
            failures.append((run, str(error) if is_expected else repr(error)))
        gc.collect()  # Reference cycles would keep this run's model in memory during the next.
    return failures


def build_sweep_tables(
    runs: Sequence[SweepRun], split: str | None, resample_count: int
) -> list[ResultTable]:
    """Build the table of `cfsr compare` for each corpus of the completed `runs` that are scored.

    Args:
        runs: The completed runs. The first group of each corpus is its baseline.
        split: The split to compare. The default is the last of the first run's `--test_sets`.
        resample_count: The number of bootstrap resamples.

    Raises:
        CfsrError: If the runs on one corpus are not comparable.
    """
    groups_by_corpus: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    requested_metrics: set[str] = set()
    for run in runs:
        if run.options.stop_stage < ScoreStage.number:
            continue
        split = split or run.options.test_sets[-1]
        with _build_context(run) as context:
            directory = StageGraph(context).decode.get_directory(split)
        groups_by_corpus[run.options.corpus][run.group_name].append(directory)
        requested_metrics.update(run.options.metrics or ())
    tables = []
    for directories_by_name in groups_by_corpus.values():
        groups = [
            load_run_group(name, directories, split, requested_metrics)
            for name, directories in directories_by_name.items()
        ]
        tables.append(build_comparison_table(groups, None, resample_count, seed=0))
    return tables


@contextmanager
def _build_context(run: SweepRun) -> Iterator[RunContext]:
    """Yield the context of `run`, on the CPU so that it creates no CUDA context."""
    options, saved_run = restore_options(run.cli_options, use_saved_options=False)
    with saved_run.restore_environment():
        yield RunContext(replace(options, ngpu=0), saved_run)


def _hash_training_inputs(context: RunContext) -> str:
    """Return a hash of the corpus options and the settings that determine the trained weights."""
    options = context.options
    proxy_settings = context.config.proxy
    return hash_json(
        [
            [options.corpora, options.layout, options.skip_missing],
            get_training_settings(context.settings),
            get_training_settings(proxy_settings) if proxy_settings else None,
        ]
    )


def _print_status(text: str) -> None:
    """Print `text` to stderr, so that stdout has only the table."""
    print(text, file=sys.stderr, flush=True)
