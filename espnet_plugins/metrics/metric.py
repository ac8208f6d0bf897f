"""The base class of metrics, and the captions that a metric receives."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Captions:
    """The input of a metric. Each field has one entry per clip.

    Attributes:
        predictions: Tokenized predictions: lowercase, space-separated, without punctuation.
        references: Each clip's references, tokenized in the same way.
        written_predictions: The predictions before tokenization.
        written_references: The references before tokenization.
        is_degenerate: Whether the prediction is a long repetition or exceeds the length limits.
    """

    predictions: Sequence[str]
    references: Sequence[Sequence[str]]
    written_predictions: Sequence[str]
    written_references: Sequence[Sequence[str]]
    is_degenerate: Sequence[bool]

    def blank_degenerate(self, predictions: Sequence[str]) -> list[str]:
        """Return `predictions` with each degenerate one replaced by an empty string.

        Use this in a metric that is slow on repetitive text or does not penalize it.
        """
        return [
            "" if is_degenerate else prediction
            for prediction, is_degenerate in zip(predictions, self.is_degenerate, strict=True)
        ]


class Metric:
    """Base class of metrics. Select a subclass with `--metrics module.Class`.

    A metric whose corpus score is the mean of its clip scores overrides only `statistics`.

    Example:
        >>> class WordRecall(Metric):
        ...     label = "Word recall"
        ...
        ...     def statistics(self, captions):
        ...         scores = []
        ...         for prediction, references in zip(captions.predictions, captions.references):
        ...             words = set(" ".join(references).split())
        ...             scores.append(len(words & set(prediction.split())) / max(1, len(words)))
        ...         return scores
        >>> predictions = ["a dog barks", "rain"]
        >>> references = [["a dog barks", "a dog growls"], ["heavy rain falls outside"]]
        >>> captions = Captions(predictions, references, predictions, references, [False, False])
        >>> metric = WordRecall()
        >>> metric.statistics(captions)
        [0.75, 0.25]
        >>> metric.corpus_score(metric.statistics(captions))
        0.5

    Attributes:
        label: The column heading in tables. Defaults to the name given in `--metrics`.
        scale: The factor by which tables multiply the score. Score files are unscaled.
        decimals: The number of decimal places in tables.
        higher_is_better: False for an error rate.
        has_clip_scores: False for a corpus-level metric, which gets no bootstrap interval.
        is_english_only: Whether the default metric set skips it for references in other scripts.
        parts: The names of the metrics whose statistics are passed to `statistics`.
        sentence_model: The value of `--sentence-model`, set by the scorer.
        training_references: The references of every training clip if the metric is a reward, and
            otherwise None. A reward scores many small batches, in which clips recur, so it must
            take any corpus statistics from these, and should keep what is slow to load.
    """

    label = ""
    scale: float = 100
    decimals = 1
    higher_is_better = True
    has_clip_scores = True
    is_english_only = False
    parts: tuple[str, ...] = ()
    sentence_model: str
    training_references: Sequence[Sequence[str]] | None = None

    def obstacle(self) -> str | None:
        """Return a message that names a missing dependency and its fix, or None."""
        return None

    def objection(self, references: Sequence[Sequence[str]]) -> str | None:
        """Return the reason why the metric is undefined for `references`, or None."""
        return None

    def models(self) -> dict[str, str]:
        """Return the identity of each pretrained model that the metric uses, by role.

        Runs are compared on the metric only if they were scored with the same models.
        """
        return {}

    def statistics(self, captions: Captions, *parts: Any) -> Sequence[Any]:
        """Compute one entry per clip: its score, or a list of counts for `from_totals`.

        Args:
            captions: The predictions and references.
            *parts: The statistics of each metric in `self.parts`, in that order.
        """
        raise NotImplementedError

    def start(self, captions: Captions) -> AbstractContextManager[Callable[..., Sequence[Any]]]:
        """Start computing the statistics. Override this to run the metric in a subprocess.

        Returns:
            A context manager that yields a function. The function takes `*parts`, blocks until
            the statistics are ready and returns them.
        """
        return nullcontext(lambda *parts: self.statistics(captions, *parts))

    def from_totals(self, totals: np.ndarray, clips: np.ndarray) -> np.ndarray:
        """Compute the score of each sample of clips from its summed statistics.

        Args:
            totals: (samples,) or (samples, statistics), summed over each sample's clips.
            clips: (samples,), the number of clips in each sample.

        Returns:
            The scores, (samples,). The default is the mean over clips.
        """
        return totals / clips

    def corpus_score(self, statistics: Sequence[Any]) -> float:
        """Compute the score of the corpus from the statistics of all its clips."""
        totals = np.asarray(statistics, dtype=float).sum(axis=0, keepdims=True)
        return self.from_totals(totals, np.array([len(statistics)])).item()
