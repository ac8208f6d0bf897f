"""Significance tests: a t-test over seeds, and a bootstrap over clips."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, pvariance, stdev

import numpy as np

from espnet_plugins.scoring.scores import Scores

CONFIDENCE_LEVEL = 0.95
_MAX_BATCH_ELEMENTS = 4_000_000  # resamples times clips; bounds the memory of the bootstrap


def compute_p_value(first_scores: Sequence[float], second_scores: Sequence[float]) -> float | None:
    """Return the two-sided p-value of Student's two-sample t-test, with equal variances.

    Returns None if either sample has fewer than two scores, or both have zero variance.
    """
    if min(len(first_scores), len(second_scores)) < 2:
        return None
    if stdev(first_scores) == stdev(second_scores) == 0:
        return None
    from scipy.stats import ttest_ind_from_stats  # slow to import

    first_summary = (fmean(first_scores), stdev(first_scores), len(first_scores))
    second_summary = (fmean(second_scores), stdev(second_scores), len(second_scores))
    return float(ttest_ind_from_stats(*first_summary, *second_summary, equal_var=True).pvalue)


def compute_difference_interval(
    baseline_runs: Sequence[Scores],
    system_runs: Sequence[Scores],
    metric: str,
    resample_count: int,
    seed: int,
) -> tuple[float, float]:
    """Return the 95% interval of the system's mean minus the baseline's, over clips and runs.

    The margin for clips is from a paired bootstrap: every run is scored on the same resamples, with
    clips paired by name. Each resample is scored as a corpus, because BLEU and METEOR are not means
    over clips. If a group has several runs, the margin of the t-test in `compute_p_value` is added
    in quadrature, so the interval excludes 0 only if that p-value is below 0.05.
    """
    baseline_scores = [run.results[metric].corpus for run in baseline_runs]
    system_scores = [run.results[metric].corpus for run in system_runs]
    baseline_runs = [run.select_clips(sorted(run.clip_names)) for run in baseline_runs]
    system_runs = [run.select_clips(sorted(run.clip_names)) for run in system_runs]
    clip_count = len(baseline_runs[0].clip_names)
    differences = [
        _compute_mean_scores(system_runs, metric, clip_counts)
        - _compute_mean_scores(baseline_runs, metric, clip_counts)
        for clip_counts in _generate_resamples(clip_count, resample_count, seed)
    ]
    low, high = _compute_percentile_interval(differences)
    run_margin = _compute_run_margin(baseline_scores, system_scores)
    if not run_margin:
        return low, high
    difference = fmean(system_scores) - fmean(baseline_scores)
    return (
        difference - math.hypot(difference - low, run_margin),
        difference + math.hypot(high - difference, run_margin),
    )


def compute_score_intervals(scores: Scores, resample_count: int) -> dict[str, tuple[float, float]]:
    """Return the 95% bootstrap interval of each metric that can be resampled.

    The result is empty for a corpus of one clip.
    """
    clip_count = len(scores.clip_names)
    if clip_count < 2:
        return {}
    batches_by_metric: dict[str, list[np.ndarray]] = {
        metric: [] for metric in scores.metrics if scores.can_resample(metric)
    }
    for clip_counts in _generate_resamples(clip_count, resample_count, seed=0):
        for metric, batches in batches_by_metric.items():
            batches.append(scores.score_resamples(metric, clip_counts))
    return {
        metric: _compute_percentile_interval(batches)
        for metric, batches in batches_by_metric.items()
    }


def _compute_run_margin(first_scores: Sequence[float], second_scores: Sequence[float]) -> float:
    """Return the half-width of Student's interval of a difference in means; 0 for single runs."""
    samples = (first_scores, second_scores)
    degrees_of_freedom = sum(len(sample) - 1 for sample in samples)
    if degrees_of_freedom == 0:
        return 0.0
    from scipy.special import stdtrit  # slow to import

    pooled_variance = (
        sum(len(sample) * pvariance(sample) for sample in samples) / degrees_of_freedom
    )
    standard_error = math.sqrt(pooled_variance * sum(1 / len(sample) for sample in samples))
    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2)) * standard_error


def _generate_resamples(clip_count: int, resample_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield batches, (resamples, clips), of the number of times that each clip was sampled."""
    generator = np.random.default_rng(seed)
    max_batch_size = max(1, _MAX_BATCH_ELEMENTS // clip_count)
    for start in range(0, resample_count, max_batch_size):
        batch_size = min(max_batch_size, resample_count - start)
        clip_indices = generator.integers(clip_count, size=(batch_size, clip_count))
        counts = [np.bincount(indices, minlength=clip_count) for indices in clip_indices]
        yield np.array(counts, dtype=float)


def _compute_percentile_interval(batches: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the central `CONFIDENCE_LEVEL` interval of the values in `batches`."""
    quantiles = [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]
    low, high = np.quantile(np.concatenate(batches), quantiles)
    return float(low), float(high)


def _compute_mean_scores(
    runs: Sequence[Scores], metric: str, clip_counts: np.ndarray
) -> np.ndarray:
    """Return each resample's score, averaged over `runs`."""
    return np.mean([run.score_resamples(metric, clip_counts) for run in runs], axis=0)
