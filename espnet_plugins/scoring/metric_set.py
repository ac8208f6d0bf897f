"""Resolve the requested metrics and their dependencies, and compute their statistics."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.metrics import sbert_sim
from espnet_plugins.metrics.metric import Captions, Metric
from espnet_plugins.metrics.registry import (
    DEFAULT_METRICS,
    expand_metrics,
    import_metric_class,
    is_builtin_metric,
)
from espnet_plugins.text.language import is_other_language

_ENGLISH_ONLY_REASON = (
    "designed for English, but the references are in another language; "
    "list it in --metrics to compute it anyway"
)

type References = Sequence[Sequence[str]]


class MetricSet:
    """The requested metrics, with the metrics that they depend on through `Metric.parts`.

    Attributes:
        is_default: Whether the default set was requested. It skips a metric that cannot be
            computed, whereas an explicitly requested metric raises an error.
        requested_names: The metrics to report, in table order.
        metrics: An instance of each requested metric and of each dependency, by name.
    """

    def __init__(self, names: Sequence[str] | None, sentence_model: str | None = None) -> None:
        """Instantiate the metrics in `names`, or the default set for None.

        Raises:
            CfsrError: If a name is invalid, or no metric uses `sentence_model`.
        """
        self.is_default = names is None
        if names is None:
            names = DEFAULT_METRICS if sentence_model is None else [*DEFAULT_METRICS, "sbert_sim"]
        self._sentence_model = sbert_sim.resolve_model_name(sentence_model)
        if self._sentence_model != sbert_sim.FENSE_MODEL:
            names = ["sbert_sim_fl" if name == "fense" else name for name in expand_metrics(names)]
        self.requested_names = expand_metrics(names)
        self.metrics: dict[str, Metric] = {}
        for name in self.requested_names:
            self._add_metric(name)
        # Any custom metric may read `Metric.sentence_model`.
        are_all_builtin = all(map(is_builtin_metric, self.metrics))
        if sentence_model is not None and are_all_builtin and "sbert_sim" not in self.metrics:
            raise CfsrError(
                f"--sentence-model {sentence_model} has no effect, because no metric in --metrics "
                "uses it; add sbert_sim"
            )
        # These calls can download or hash a model, so each runs once per metric.
        self._get_obstacle = cache(lambda name: self.metrics[name].obstacle())
        self._get_direct_models = cache(lambda name: self.metrics[name].models())

    def find_skip_reason(self, name: str, references: References | None = None) -> str | None:
        """Return why the metric `name` or one of its dependencies cannot be computed, or None.

        Without `references`, only the installed tools and models are checked.
        """
        for dependency in self._list_with_dependencies(name):
            metric = self.metrics[dependency]
            if references:
                if reason := metric.objection(references):
                    return reason
                requires_english = self.is_default and metric.is_english_only
                if requires_english and is_other_language(references):
                    return _ENGLISH_ONLY_REASON
            if reason := self._get_obstacle(dependency):
                return reason
        return None

    def find_skipped_metrics(self, references: References | None = None) -> dict[str, str]:
        """Return the reason for each metric of the default set that cannot be computed.

        Raises:
            CfsrError: If an explicitly requested metric cannot be computed.
        """
        skip_reasons = {}
        failed_labels: dict[str, list[str]] = {}  # by reason
        for name in self.requested_names:
            reason = self.find_skip_reason(name, references)
            if not reason:
                continue
            if self.is_default and name in DEFAULT_METRICS:
                skip_reasons[name] = reason
            else:
                failed_labels.setdefault(reason, []).append(self.metrics[name].label)
        if failed_labels:
            lines = [f"{', '.join(labels)}: {reason}" for reason, labels in failed_labels.items()]
            raise CfsrError(format_list("cannot compute", lines))
        return skip_reasons

    def get_models(self, name: str) -> dict[str, str]:
        """Return the pretrained models of the metric `name` and of its dependencies, by role."""
        models: dict[str, str] = {}
        for dependency in self._list_with_dependencies(name):
            models.update(self._get_direct_models(dependency))
        return models

    def compute_statistics(
        self, names: Sequence[str], captions: Captions
    ) -> dict[str, Sequence[Any]]:
        """Compute the per-clip statistics of `names` and of their dependencies, each once.

        Raises:
            CfsrError: If a metric fails, or does not return one entry per clip.
        """
        required_names = dict.fromkeys(
            dependency for name in names for dependency in self._list_with_dependencies(name)
        )
        clip_count = len(captions.predictions)
        statistics: dict[str, Sequence[Any]] = {}
        with ExitStack() as stack:
            # In reverse table order, the slow SPICE is already running while METEOR filters its
            # paraphrase table.
            waiters = {
                name: stack.enter_context(self.metrics[name].start(captions))
                for name in reversed(required_names)
            }
            # The in-process metrics run first, in parallel with the subprocesses.
            for name in sorted(required_names, key=self._depends_on_subprocess):
                part_statistics = [statistics[part] for part in self.metrics[name].parts]
                statistics[name] = waiters[name](*part_statistics)
                if len(statistics[name]) != clip_count:
                    raise CfsrError(
                        f"{name}: statistics() must return one entry per clip ({clip_count}), "
                        f"got {len(statistics[name])}"
                    )
        return statistics

    def _add_metric(self, name: str) -> None:
        """Instantiate the metric `name` and its dependencies, unless they already exist."""
        if name in self.metrics:
            return
        metric = import_metric_class(name)()
        metric.label = metric.label or name
        metric.sentence_model = self._sentence_model
        self.metrics[name] = metric
        for part in metric.parts:
            self._add_metric(part)

    def _list_with_dependencies(self, name: str) -> list[str]:
        """Return the transitive dependencies of `name` in topological order, then `name`."""
        names = []
        for part in self.metrics[name].parts:
            names.extend(self._list_with_dependencies(part))
        return [*names, name]

    def _depends_on_subprocess(self, name: str) -> bool:
        """Return whether the metric `name` or one of its dependencies overrides `start`."""
        return any(
            type(self.metrics[dependency]).start is not Metric.start
            for dependency in self._list_with_dependencies(name)
        )
