"""The size of the vocabulary that a system generates."""

from collections.abc import Sequence
from typing import Any

from espnet_plugins.metrics.metric import Captions, Metric


class VocabularySize(Metric):
    """The number of distinct words in all predictions."""

    label = "Vocabulary"
    scale = 1
    decimals = 0
    has_clip_scores = False

    def statistics(self, captions: Captions, *parts: Any) -> list[list[str]]:
        """Return the words of each prediction."""
        return [prediction.split() for prediction in captions.predictions]

    def corpus_score(self, statistics: Sequence[Any]) -> int:
        """Count the distinct words."""
        return len(set().union(*statistics))
