"""Load groups of scored runs, and check that they are comparable."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path

from msgspec.structs import replace

from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.errors import CfsrError
from espnet_plugins.scoring.score_files import load_scores
from espnet_plugins.scoring.scores import Scores


@dataclass(frozen=True)
class RunGroup:
    """The runs of one system, typically one per seed, keyed by their score directories."""

    name: str
    runs: dict[Path, Scores]

    @cached_property
    def corpus_scores(self) -> dict[str, list[float]]:
        """Each run's corpus score, for the metrics that every run has."""
        runs = self.runs.values()
        metrics = {metric for run in runs for metric in run.results}
        return {
            metric: [run.results[metric].corpus for run in runs]
            for metric in metrics
            if all(metric in run.results for run in runs)
        }

    @property
    def first_run(self) -> Scores:
        """The scores of the group's first run."""
        return next(iter(self.runs.values()))


def list_runs(groups: Sequence[RunGroup]) -> list[Scores]:
    """Return the scores of every run in `groups`."""
    return [run for group in groups for run in group.runs.values()]


def load_run(directory: Path, split: str | None, trusted_metrics: Collection[str] = ()) -> Scores:
    """Load the scores in `directory`. If they record no split, infer it from the directory name.

    Raises:
        CfsrError: If the scores cannot be loaded, or belong to a split other than `split`.
    """
    scores = load_scores(directory, trusted_metrics)
    scored_split = scores.split or _infer_split(directory)
    if split and scored_split and scored_split != split:
        raise CfsrError(
            f"{directory}: contains scores of the {scored_split} split, expected {split}; "
            "pass another directory or --split"
        )
    return replace(scores, split=scored_split)


def require_comparable(groups: Sequence[RunGroup], metrics: Sequence[str]) -> None:
    """Check that all runs used the same references, tokenizer and models for `metrics`.

    Raises:
        CfsrError: If two runs differ in one of them.
    """
    runs = [item for group in groups for item in group.runs.items()]
    for (earlier_directory, earlier_run), (directory, run) in combinations(runs, 2):
        if reason := run.find_mismatch(earlier_run, metrics):
            raise CfsrError(f"{directory} and {earlier_directory} were scored {reason}")


def _infer_split(directory: Path) -> str | None:
    """Return the split of a directory named decode_<split> or decode_<split>_<key>."""
    name = directory.resolve().name
    for split in SPLITS:
        if name == f"decode_{split}" or name.startswith(f"decode_{split}_"):
            return split
    return None
