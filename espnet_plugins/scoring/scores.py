"""The scores of one set of predictions.

Scores are plain data, so opening a score file never imports a custom metric that it names.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics import fer, sbert_sim
from espnet_plugins.metrics.metric import Metric
from espnet_plugins.metrics.registry import (
    get_default_label,
    import_metric_class,
    is_builtin_metric,
    sort_metrics,
)
from espnet_plugins.scoring.metric_sources import hash_metric_sources
from espnet_plugins.scoring.tokenization import PTB_TOKENIZER, normalize_references
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.referenced_code import find_referenced_sources

NOT_COMPUTED = "not computed"
_FENSE_MODELS = {sbert_sim.MODEL_ROLE: sbert_sim.FENSE_MODEL, fer.MODEL_ROLE: fer.DETECTOR_FILE}
_MIN_LABEL_WIDTH = 8


class MetricResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """One metric's scores and display settings. The field names are stored in scoring.json.

    `label`, `scale`, `decimals` and `higher_is_better` are those of the `Metric`.

    Attributes:
        models: The pretrained models that were used, by role.
        corpus: The corpus score.
        per_clip: Each clip's score, or None for a corpus-level metric.
        statistics: Each clip's input to `Metric.from_totals`, or None if that is the default mean.
        code_hash: The value of `hash_metric_code`. Release 0.2.0 did not record it.
        source_hashes: The value of `hash_metric_sources`, which can be checked without an import.
    """

    label: str
    scale: float
    decimals: int
    higher_is_better: bool
    models: dict[str, str]
    corpus: int | float
    per_clip: list[float] | None
    statistics: list[Any] | None
    code_hash: str | None = None
    source_hashes: dict[str, str] = {}

    @classmethod
    def from_statistics(
        cls, metric: Metric, statistics: Sequence[Any], models: dict[str, str]
    ) -> Self:
        """Compute the corpus score and the clip scores from `metric`'s per-clip `statistics`.

        Raises:
            CfsrError: If a score is NaN or infinite.
        """
        clip_scores = None
        stored_statistics = None
        if metric.has_clip_scores:
            rows = np.asarray(statistics, dtype=float)
            clip_scores = metric.from_totals(rows, np.ones(len(rows))).tolist()
            if type(metric).from_totals is not Metric.from_totals:
                stored_statistics = rows.tolist()
        label = metric.label
        sentence_model = models.get(sbert_sim.MODEL_ROLE, sbert_sim.FENSE_MODEL)
        if sentence_model != sbert_sim.FENSE_MODEL:
            label += f" ({sentence_model.rpartition('/')[2]})"
        corpus_score = np.asarray(metric.corpus_score(statistics)).item()
        if not np.isfinite([corpus_score, *(clip_scores or [])]).all():
            raise CfsrError(f"{label}: scores must be finite, got NaN or infinity")
        return cls(
            label=label,
            scale=metric.scale,
            decimals=metric.decimals,
            higher_is_better=metric.higher_is_better,
            models=models,
            corpus=corpus_score,
            per_clip=clip_scores,
            statistics=stored_statistics,
            code_hash=hash_metric_code(metric),
            source_hashes=hash_metric_sources(type(metric)),
        )

    def format_score(self, score: float, signed: bool = False) -> str:
        """Scale and round `score` for a table. With `signed`, a positive value gets a "+"."""
        sign = "+" if signed else ""
        return f"{self.scale * score:{sign}.{self.decimals}f}"


class Scores(msgspec.Struct, frozen=True):
    """All results for one set of predictions.

    A field is stored in scoring.json under its `name=` argument, or else under its own name.

    Attributes:
        clip_names: The scored clips. Every per-clip list is in this order.
        results: The result of each computed metric.
        not_computed: The reason and the fix for each default metric that was skipped.
        tokenizer: The value of `get_tokenizer_name`.
        references_hash: The hash of the normalized references.
        predictions: Each clip's prediction. None in format 1.
        references: Each clip's references. None in format 1.
        skipped_count: The number of clips that were missing, and therefore not scored.
        degenerate_count: The number of repetitive or over-length predictions.
        split: The name of the split, if known.
        trusted_metrics: The custom metrics that the current command names, and that may therefore
            be imported. This field is never saved or loaded.
    """

    clip_names: list[str] = msgspec.field(name="names")
    results: dict[str, MetricResult]
    not_computed: dict[str, str]
    tokenizer: str = msgspec.field(name="tokeniser")
    references_hash: str = msgspec.field(name="references_digest")
    predictions: list[str] | None = None
    references: list[list[str]] | None = None
    skipped_count: int = msgspec.field(default=0, name="skipped")
    degenerate_count: int = msgspec.field(default=0, name="runaways")
    split: str | None = None
    trusted_metrics: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for metric, clip_scores in self.get_clip_scores().items():
            if len(clip_scores) != len(self.clip_names):
                raise CfsrError(
                    f"per_clip scores of {metric} have length {len(clip_scores)}, "
                    f"expected {len(self.clip_names)}"
                )

    @property
    def metrics(self) -> list[str]:
        """The names of the computed metrics, in table order."""
        return sort_metrics(self.results)

    def get_corpus_scores(self) -> dict[str, float]:
        """Return each metric's corpus score, unscaled."""
        return {metric: self.results[metric].corpus for metric in self.metrics}

    def get_summary(self) -> dict[str, float]:
        """Return the contents of scores.json: the corpus scores, and any skipped clip count."""
        summary = self.get_corpus_scores()
        if self.skipped_count:
            summary["clips_left_out"] = self.skipped_count
        return summary

    def get_clip_scores(self) -> dict[str, list[float]]:
        """Return the per-clip scores of each metric that has them."""
        return {
            metric: clip_scores
            for metric in self.metrics
            if (clip_scores := self.results[metric].per_clip)
        }

    def can_resample(self, metric: str) -> bool:
        """Return whether `score_resamples` supports `metric` without importing untrusted code."""
        result = self.results[metric]
        is_importable = is_builtin_metric(metric) or metric in self.trusted_metrics
        return result.per_clip is not None and (result.statistics is None or is_importable)

    def score_resamples(self, metric: str, clip_counts: np.ndarray) -> np.ndarray:
        """Compute the corpus score of each bootstrap resample.

        Args:
            metric: A metric for which `can_resample` is true.
            clip_counts: (resamples, clips), the number of times that a resample contains a clip.

        Returns:
            The scores, (resamples,).
        """
        assert self.can_resample(metric)
        result = self.results[metric]
        metric_class = Metric if result.statistics is None else import_metric_class(metric)
        totals = clip_counts @ np.asarray(result.statistics or result.per_clip, dtype=float)
        return metric_class().from_totals(totals, clip_counts.sum(axis=1))

    def select_clips(self, clip_names: Sequence[str]) -> Self:
        """Return a copy with the per-clip data of `clip_names`, in that order.

        The corpus scores are not recomputed.
        """
        index_by_name = {name: index for index, name in enumerate(self.clip_names)}

        def select_rows[T](rows: list[T] | None) -> list[T] | None:
            if not rows:
                return rows
            return [rows[index_by_name[name]] for name in clip_names]

        results = {
            metric: replace(
                result,
                per_clip=select_rows(result.per_clip),
                statistics=select_rows(result.statistics),
            )
            for metric, result in self.results.items()
        }
        return replace(
            self,
            clip_names=list(clip_names),
            results=results,
            predictions=select_rows(self.predictions),
            references=select_rows(self.references),
        )

    def matches_references(self, references: Mapping[str, Sequence[str]]) -> bool:
        """Return whether the scores were computed against `references`."""
        return self.references_hash == hash_json(normalize_references(references))

    def find_mismatch(self, other: "Scores", metrics: Iterable[str]) -> str | None:
        """Return why these scores and `other` are not comparable on `metrics`, or None.

        The text completes the sentence "A and B were scored ...".
        """
        if self.references_hash != other.references_hash:
            reason = "against different references"
            if self.skipped_count or other.skipped_count:
                reason += f" ({self.skipped_count} and {other.skipped_count} clips were skipped)"
            return reason
        if self.tokenizer != other.tokenizer:
            return (
                f"with different tokenizers ({self.tokenizer} and {other.tokenizer}); "
                "rescore both on the same machine"
            )
        for metric in metrics:
            if metric not in self.results or metric not in other.results:
                continue
            models = self.results[metric].models
            other_models = other.results[metric].models
            if models != other_models:
                return (
                    f"for {metric} with different models ({' and '.join(models.values())} versus "
                    f"{' and '.join(other_models.values())}); rescore one of them, or omit "
                    f"{metric} from --metrics"
                )
        return None

    def get_notes(self) -> list[str]:
        """Return the caveats to display with these scores."""
        labels_by_reason: dict[str, list[str]] = {}
        for metric, reason in self.not_computed.items():
            labels_by_reason.setdefault(reason, []).append(get_default_label(metric))
        notes = [
            f"{', '.join(labels)} {NOT_COMPUTED}: {reason}"
            for reason, labels in labels_by_reason.items()
        ]
        if not self.tokenizer.startswith(PTB_TOKENIZER):
            notes.append(
                "Scored without Java, using the recipe's text normalizer instead of the PTB "
                "tokenizer: scores may differ from published ones"
            )
        if self.skipped_count:
            total_count = self.skipped_count + len(self.clip_names)
            notes.append(
                f"{self.skipped_count:,} of {total_count:,} clips were missing, and are left out"
            )
        if self.degenerate_count:
            notes.append(
                f"{self.degenerate_count:,} prediction(s) are repetitive or exceed the caption "
                "length limit"
            )
        used_models = dict.fromkeys(
            role_and_model
            for result in self.results.values()
            for role_and_model in result.models.items()
        )
        for role, model in used_models:
            if role in _FENSE_MODELS and model != _FENSE_MODELS[role]:
                notes.append(
                    f"The {role} is {model}: its scores are not comparable with published ones"
                )
        return notes


def hash_metric_code(metric: Metric) -> str | None:
    """Return a hash of the code that a custom metric uses, or None for a built-in one."""
    sources = find_referenced_sources(type(metric))
    return hash_json(sources) if sources else None


def format_scores(scores: Scores) -> str:
    """Format the corpus scores for a terminal: one line per metric, then the notes."""
    rows = {metric: (get_default_label(metric), NOT_COMPUTED) for metric in scores.not_computed}
    for metric, result in scores.results.items():
        rows[metric] = (result.label, result.format_score(result.corpus))
    label_width = max(_MIN_LABEL_WIDTH, *(len(label) for label, _ in rows.values()))
    lines = []
    for metric in sort_metrics(rows):
        label, score_text = rows[metric]
        lines.append(f"{label:<{label_width}} {score_text:>5}")
    return "\n".join([*lines, *scores.get_notes()])
