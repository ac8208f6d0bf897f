"""The t-test and the bootstrap, against SciPy and pycocoevalcap."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from scipy import stats
from support.synthetic_scores import generate_predictions, generate_references, score_captions

from espnet_plugins.scoring.score_files import load_scores
from espnet_plugins.scoring.scores import MetricResult, Scores
from espnet_plugins.scoring.significance import (
    compute_difference_interval,
    compute_p_value,
    compute_score_intervals,
)

REFERENCES = generate_references(30)
RUN_SCORES = st.lists(st.integers(0, 1000).map(lambda value: value / 1000), min_size=2, unique=True)


@pytest.fixture
def build_run(tmp_path_factory, monkeypatch):
    """A function that scores synthetic predictions without Java."""
    monkeypatch.setenv("PATH", "")

    def build(seed, accuracy, references=REFERENCES):
        directory = tmp_path_factory.mktemp("run")
        score_captions(directory, references, generate_predictions(REFERENCES, seed, accuracy))
        return load_scores(directory)

    return build


@given(RUN_SCORES, RUN_SCORES)
def test_compute_p_value_matches_scipy(first_scores, second_scores):
    expected = stats.ttest_ind(first_scores, second_scores).pvalue
    assert compute_p_value(first_scores, second_scores) == pytest.approx(expected)


def test_compute_p_value_returns_none_for_one_run_or_zero_variance():
    assert compute_p_value([0.1], [0.2, 0.3]) is None
    assert compute_p_value([0.1, 0.1], [0.2, 0.2]) is None


def test_compute_difference_interval_with_single_runs_matches_scipy(build_run):
    baseline_runs = [build_run(seed=1, accuracy=0.6)]
    system_runs = [build_run(seed=2, accuracy=0.8)]
    mean_clip_scores = [
        np.mean([run.get_clip_scores()["cider_d"] for run in runs], axis=0)
        for runs in (baseline_runs, system_runs)
    ]
    expected = stats.bootstrap(
        mean_clip_scores,
        lambda baseline, system, axis: (system - baseline).mean(axis),
        paired=True,
        method="percentile",
        n_resamples=200_000,
        rng=1,
    ).confidence_interval
    interval = compute_difference_interval(baseline_runs, system_runs, "cider_d", 200_000, seed=0)
    assert interval == pytest.approx(expected, abs=0.01 * (expected.high - expected.low))


def simulate_runs(generator, run_count, run_deviation, clip_deviation):
    """Return runs whose clip scores have a mean of 0, a run effect, a clip effect and noise."""
    clip_count = 40
    clip_effects = generator.normal(0, clip_deviation, clip_count)
    runs = []
    for run_effect in generator.normal(0, run_deviation, run_count):
        clip_scores = run_effect + clip_effects + generator.normal(0, 0.1, clip_count)
        result = MetricResult("CIDEr-D", 100, 1, True, {}, clip_scores.mean(), [*clip_scores], None)
        runs.append(Scores(list(map(str, range(clip_count))), {"cider_d": result}, {}, "ptb", ""))
    return runs


@pytest.mark.parametrize(("run_deviation", "clip_deviation"), [(1, 0), (0, 1), (0.3, 1)])
def test_compute_difference_interval_with_several_seeds_covers_true_difference(
    run_deviation, clip_deviation
):
    generator = np.random.default_rng(0)
    is_covered = []
    for _ in range(200):
        groups = [simulate_runs(generator, 3, run_deviation, clip_deviation) for _ in range(2)]
        low, high = compute_difference_interval(*groups, "cider_d", 200, seed=0)
        is_covered.append(low < 0 < high)
        corpus_scores = [[run.results["cider_d"].corpus for run in runs] for runs in groups]
        assert is_covered[-1] or compute_p_value(*corpus_scores) < 0.05
    assert 0.91 <= np.mean(is_covered) <= 0.99  # 0.95, within 2.6 standard errors


def test_compute_difference_interval_pairs_clips_by_name(build_run):
    run = build_run(seed=1, accuracy=0.8)
    reversed_run = build_run(seed=1, accuracy=0.8, references=dict(reversed(REFERENCES.items())))
    interval = compute_difference_interval([run], [reversed_run], "rouge_l", 100, seed=0)
    assert interval == pytest.approx((0, 0))


def test_compute_score_intervals_matches_scipy(build_run):
    run = build_run(seed=1, accuracy=0.8)
    samples = [run.get_clip_scores()["cider_d"]]
    expected = stats.bootstrap(
        samples, np.mean, method="percentile", n_resamples=50_000, rng=1
    ).confidence_interval
    interval = compute_score_intervals(run, 50_000)["cider_d"]
    assert interval == pytest.approx(expected, abs=0.02 * (expected.high - expected.low))


def test_score_resamples_matches_corpus_bleu_of_the_resample(build_run):
    clip_counts = np.random.default_rng(0).integers(0, 3, len(REFERENCES))
    sampled_names = np.repeat(list(REFERENCES), clip_counts)
    predictions = generate_predictions(REFERENCES, seed=1, accuracy=0.8)
    expected_scores, _ = Bleu().compute_score(
        {index: REFERENCES[name] for index, name in enumerate(sampled_names)},
        {index: [predictions[name]] for index, name in enumerate(sampled_names)},
        verbose=0,
    )
    scores = build_run(seed=1, accuracy=0.8).score_resamples("bleu_4", clip_counts[None])
    assert scores == pytest.approx([expected_scores[3]])
