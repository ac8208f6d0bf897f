"""Learning curves and the t-SNE map."""

import math

import numpy as np
import pytest

from espnet_plugins.report.media.learning_curves import TrainingRun, build_run_charts
from espnet_plugins.report.media.tsne import build_tsne_map


def test_build_run_charts_plots_only_finite_losses_and_scores():
    plotted = {"train_loss_ce": 3.0, "valid_loss_ce": 4.0, "valid_cider_d": 0.5, "train_loss": 3.5}
    ignored = {"train_loss_scale": 1.0, "train_time": 9.0, "valid_loss": 4.0}
    history = [
        {"epoch": 1, **plotted, **ignored},
        {"epoch": 2, "train_loss_ce": math.nan, "train_loss_my_term": 0.25},
    ]
    values_by_title = {
        chart.title: {series.label: series.values for series in chart.series}
        for chart in build_run_charts(TrainingRun(history, chosen_epochs=[1]))
    }
    assert values_by_title == {
        "CIDEr-D \N{MULTIPLICATION SIGN} 100": {"validation": {1: 50}},
        "Cross-entropy": {"training": {1: 3}, "validation": {1: 4}},
        "Loss: my_term": {"training": {2: 0.25}},
        "Total loss": {"training": {1: 3.5}},
    }


@pytest.mark.parametrize("losses", [[0.0], [2.0, 2.0], [1e6, math.inf, 1e-3]])
def test_chart_svg_marks_chosen_epoch_with_a_dotted_line(losses):
    history = [{"epoch": epoch, "valid_loss_ce": loss} for epoch, loss in enumerate(losses, 1)]
    for chosen_epochs in ([1], []):
        (chart,) = build_run_charts(TrainingRun(history, chosen_epochs))
        assert chart.svg.count("stroke-dasharray") == len(chosen_epochs)


def test_build_tsne_map_places_each_caption_nearest_to_its_clip():
    generator = np.random.default_rng(0)
    embeddings = np.repeat(np.eye(8), 5, axis=0) + generator.normal(0, 0.05, (40, 8))
    clip_names = [str(row // 5) for row in range(40)]
    clusters = build_tsne_map(embeddings, clip_names, clip_names).clusters
    centers = [(cluster.center.x, cluster.center.y) for cluster in clusters]
    assert len(clusters) == 8
    for cluster_index, cluster in enumerate(clusters):
        for point in cluster.points:
            distances = [math.dist(center, (point.x, point.y)) for center in centers]
            assert np.argmin(distances) == cluster_index
