"""A scorer that favors infrequent tokens."""

from torch import Tensor

from espnet_plugins.inference.scorers.base import TokenScorer
from espnet_plugins.inference.search.vocabulary import Vocabulary

# Without a cap, words that occur once in the training captions would get the largest bonus.
_MAX_IDF = 3.5
# Subtracted from every bonus, so that the scorer does not favor longer captions.
_TYPICAL_IDF = 1.5


class RarityBonus(TokenScorer):
    """Scores each token by its capped and centered inverse document frequency (IDF)."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._bonuses = vocabulary.estimate_idf().clamp(max=_MAX_IDF) - _TYPICAL_IDF

    def next_scores(self, prefix_tokens: Tensor) -> Tensor:
        """Return the same bonuses for each hypothesis, as (hypotheses, vocabulary_size)."""
        self._bonuses = self._bonuses.to(prefix_tokens.device)
        return self._bonuses.expand(len(prefix_tokens), -1)
