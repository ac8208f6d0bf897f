"""Build learning curves from training histories, and draw them as SVG."""

import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from espnet_plugins.metrics.registry import import_metric_class, is_builtin_metric

type History = Sequence[Mapping[str, float]]  # one row per epoch, as in history.json

# Each has a contrast ratio of at least 3:1 against both the light and the dark background.
SERIES_COLORS = (
    "#2b7bd1",
    "#d4660f",
    "#1f9468",
    "#b457c9",
    "#d6456b",
    "#8a8400",
    "#0e90a6",
    "#80858e",
)
_PHASE_LABELS = {"train": "training", "valid": "validation"}
_LOSS_TITLES = {
    "loss_ce": "Cross-entropy",
    "loss_proxy": "Proxy constraint loss",
    "loss_encoder": "Encoder constraint loss",
    "loss": "Total loss",
}
_FIGURE_SIZE_INCHES = (3.4, 2.2)
_MATPLOTLIB_STYLE = {
    "svg.fonttype": "none",  # emits <text> elements, which the page's CSS can color
    "svg.hashsalt": "cfsr",  # makes element ids reproducible
    "font.size": 9,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.formatter.useoffset": False,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "grid.color": "#80858e",
    "grid.alpha": 0.3,
}
_STANDALONE_SVG_MARKUP = re.compile(
    r"""
    \A.*?(?=<svg)                # the XML prolog
    | <metadata>.*?</metadata>
    | [ ]xmlns\S+                # namespaces, which inline SVG does not need
    | (?<=<g)[ ]id="[^"]*"       # group ids, which would be duplicated across charts
    """,
    re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True)
class TrainingRun:
    """One run's history, with its label and color in a comparison.

    `run_suffix`, such as " #2", distinguishes the runs of one system.
    """

    history: History
    chosen_epochs: Sequence[int]
    system_name: str = ""
    run_suffix: str = ""
    color: str = SERIES_COLORS[0]


@dataclass(frozen=True)
class Series:
    """One line of a chart, with `values` by epoch. Equal labels share a legend entry."""

    label: str
    color: str
    values: Mapping[int, float]
    chosen_epochs: Sequence[int]
    run_suffix: str = ""


@dataclass(frozen=True)
class Chart:
    """A line chart of one loss or score against the epoch."""

    title: str
    series: Sequence[Series]

    @property
    def epochs(self) -> list[int]:
        """The epochs at which any series has a value, in ascending order."""
        return sorted({epoch for series in self.series for epoch in series.values})

    @cached_property
    def svg(self) -> str:
        """The chart as inline SVG.

        Templates insert it unescaped, so it must contain no user-supplied text. They add the
        title and the legend themselves.
        """
        from matplotlib import style  # slow to import
        from matplotlib.figure import Figure

        output = io.StringIO()
        with style.context(["default", _MATPLOTLIB_STYLE]):
            figure = Figure(_FIGURE_SIZE_INCHES, layout="constrained")
            axes = figure.subplots()
            for series in self.series:
                values = series.values
                color = series.color
                axes.plot(list(values), list(values.values()), ".-", color=color, ms=4)
                for epoch in values.keys() & series.chosen_epochs:
                    axes.axvline(epoch, color=color, linestyle=":", linewidth=1, alpha=0.6)
                    axes.plot(epoch, values[epoch], "o", color=color, mfc="none", ms=10)
            axes.set_xlabel("epoch")
            axes.margins(y=0.08)
            axes.locator_params("x", integer=True, min_n_ticks=1)
            axes.locator_params(nbins=6)
            figure.savefig(output, format="svg", transparent=True)
        return _STANDALONE_SVG_MARKUP.sub("", output.getvalue())


def build_run_charts(run: TrainingRun) -> list[Chart]:
    """Build a chart for each loss and score, with a training and a validation series."""
    charts = []
    for name, title, scale in _list_quantities([run]):
        series = [
            Series(label, color, values, run.chosen_epochs)
            for (phase, label), color in zip(_PHASE_LABELS.items(), SERIES_COLORS, strict=False)
            if (values := _extract_values(run, f"{phase}_{name}", scale))
        ]
        if series:
            charts.append(Chart(title, series))
    return charts


def build_comparison_charts(runs: Sequence[TrainingRun]) -> list[Chart]:
    """Build a training and a validation chart for each loss and score, with a series per run."""
    charts = []
    for name, title, scale in _list_quantities(runs):
        for phase, label in _PHASE_LABELS.items():
            series = [
                Series(run.system_name, run.color, values, run.chosen_epochs, run.run_suffix)
                for run in runs
                if (values := _extract_values(run, f"{phase}_{name}", scale))
            ]
            if series:
                charts.append(Chart(f"{title}, {label}", series))
    return charts


def _list_quantities(runs: Sequence[TrainingRun]) -> Iterator[tuple[str, str, float]]:
    """Yield the name, chart title and display scale of each score and loss in the histories."""
    keys = [key for run in runs for row in run.history for key in row]
    names = dict.fromkeys(key.partition("_")[2] for key in keys)  # without the phase prefix
    for name in filter(is_builtin_metric, names):
        metric = import_metric_class(name)
        yield name, f"{metric.label} \N{MULTIPLICATION SIGN} {metric.scale:g}", metric.scale
    # ESPnet's loss_scale is the factor of the gradient scaler, not a loss.
    loss_names = [name for name in names if name.startswith("loss_") and name != "loss_scale"]
    if len(loss_names) != 1:  # the total would duplicate a single term
        loss_names.append("loss")
    for name in loss_names:
        yield name, _LOSS_TITLES.get(name, f"Loss: {name.removeprefix('loss_')}"), 1


def _extract_values(run: TrainingRun, key: str, scale: float) -> dict[int, float]:
    """Return the finite values of the history column `key`, times `scale`, by epoch."""
    if key == "valid_loss":  # not a total, because validation skips the constraint losses
        return {}
    return {
        int(row["epoch"]): scale * row[key]
        for row in run.history
        if key in row and math.isfinite(row[key])
    }
