"""Metric names and groups, and the parser of `--metrics`. Importing this loads no metric."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_plugins.config.registry import Registry
from espnet_plugins.errors import CfsrError

if TYPE_CHECKING:
    from espnet_plugins.metrics.metric import Metric

# Tables list the metrics in this order.
METRIC_REGISTRY = Registry(
    "metrics",
    "espnet_plugins.metrics.metric:Metric",
    {
        "bleu_1": "metrics.bleu:Bleu1",
        "bleu_2": "metrics.bleu:Bleu2",
        "bleu_3": "metrics.bleu:Bleu3",
        "bleu_4": "metrics.bleu:Bleu4",
        "rouge_l": "metrics.rouge:RougeL",
        "meteor": "metrics.meteor:Meteor",
        "cider_d": "metrics.cider:CiderD",
        "spice": "metrics.spice:Spice",
        "spider": "metrics.spider:Spider",
        "spider_fl": "metrics.spider_fl:SpiderFl",
        "sbert_sim": "metrics.sbert_sim:SbertSim",
        "fer": "metrics.fer:FluencyErrorRate",
        "fense": "metrics.fense:Fense",
        "sbert_sim_fl": "metrics.fense:SbertSimFl",
        "vocab": "metrics.vocab:VocabularySize",
    },
)
BLEU_METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4")
DEFAULT_METRICS = (*BLEU_METRICS, "rouge_l", "meteor", "cider_d", "spice", "spider")
PAPER_METRICS = ("bleu_1", "bleu_4", "rouge_l", "meteor", "cider_d", "spice", "spider")
METRIC_GROUPS = {
    "all": DEFAULT_METRICS,
    "bleu": BLEU_METRICS,
    "dcase": ("spider_fl", "sbert_sim", "fer", "fense", "vocab"),
}
_ALIASES = {"cider": "cider_d", "rouge": "rouge_l"}


def is_builtin_metric(name: str) -> bool:
    """Return whether `name` is a registered metric rather than a `module.Class` path."""
    return name in METRIC_REGISTRY.builtin_classes


def parse_metrics(text: str) -> list[str]:
    """Parse a comma- or space-separated list, such as "bleu,cider_d", with `expand_metrics`."""
    return expand_metrics(text.replace(",", " ").split())


def expand_metrics(names: Iterable[str]) -> list[str]:
    """Expand groups and aliases, and return the metric names in table order.

    A name that contains a dot or a colon is treated as a custom class, and is not imported.

    Raises:
        CfsrError: If a name is unknown, or `names` is empty.
    """
    valid_names = ", ".join([*METRIC_GROUPS, *METRIC_REGISTRY.builtin_classes])
    hint = f"choose from {valid_names}, or give a module.Class path"
    metrics: list[str] = []
    for name in names:
        key = name.lower().replace("-", "_")
        key = _ALIASES.get(key, key)
        class_path = name.replace(":", ".")
        if key in METRIC_GROUPS:
            metrics.extend(METRIC_GROUPS[key])
        elif is_builtin_metric(key):
            metrics.append(key)
        elif "." in class_path:
            metrics.append(class_path)
        else:
            raise CfsrError(f"unknown metric {name!r}; {hint}")
    if not metrics:
        raise CfsrError(f"--metrics is empty; {hint}")
    return sort_metrics(metrics)


def sort_metrics(metrics: Iterable[str]) -> list[str]:
    """Remove duplicates, and list built-in metrics in table order, then custom ones as given."""
    unique_names = dict.fromkeys(metrics)
    builtin_names = [name for name in METRIC_REGISTRY.builtin_classes if name in unique_names]
    custom_names = [name for name in unique_names if not is_builtin_metric(name)]
    return builtin_names + custom_names


def import_metric_class(name: str) -> type["Metric"]:
    """Import a metric's class. A custom class may be in the working directory.

    Importing runs the module's code, so a custom `name` must come from the user's command line,
    and never from a score file.

    Raises:
        CfsrError: If the class cannot be imported, or is not a subclass of `Metric`.
    """
    working_directory = None if is_builtin_metric(name) else str(Path.cwd())
    if working_directory and working_directory not in sys.path:
        sys.path.append(working_directory)
    return METRIC_REGISTRY.resolve_class(name)


def get_default_label(name: str) -> str:
    """Return the label of a metric that has no stored result, without importing a custom class."""
    return import_metric_class(name).label if is_builtin_metric(name) else name
