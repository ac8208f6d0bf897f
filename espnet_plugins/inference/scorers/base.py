"""The base class of beam search scorers that depend only on the generated tokens."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor

from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.models.espnet_legacy import BatchScorerInterface


class TokenScorer(BatchScorerInterface, ABC):
    """A stateless scorer whose weighted output is added to the decoder's log probabilities.

    Subclasses implement `next_scores`. The search injects `vocabulary`, and other constructor
    arguments come from the scorer's entry in `search_conf.scorers`.

    Example:
        A scorer that discourages one word::

            class WordPenalty(TokenScorer):
                def __init__(self, vocabulary, word):
                    super().__init__(vocabulary)
                    self.scores = torch.zeros(len(vocabulary.token_list))
                    self.scores[vocabulary.token_list.index(word)] = -1

                def next_scores(self, prefix_tokens):
                    return self.scores.to(prefix_tokens.device).expand(len(prefix_tokens), -1)

        The config that enables it, if it is defined in `my_scorer.py`::

            search_conf:
              scorers:
                no_loud: {class: my_scorer.WordPenalty, weight: 5, word: loud}
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    @abstractmethod
    def next_scores(self, prefix_tokens: Tensor) -> Tensor:
        """Score every token as the continuation of each hypothesis.

        Args:
            prefix_tokens: Token ids of shape (hypotheses, length), without the start token.
                `length` is 0 at the first step.

        Returns:
            Scores of shape (hypotheses, vocabulary_size), on the device of `prefix_tokens`.
        """

    def batch_score(self, ys: Tensor, states: Any, xs: Tensor) -> tuple[Tensor, None]:
        """Implement ESPnet's batched interface. `ys` is (hypotheses, 1 + length)."""
        return self.next_scores(ys[:, 1:]), None

    def score(self, y: Tensor, state: None, x: Tensor) -> tuple[Tensor, None]:
        """Implement ESPnet's interface for one hypothesis. `y` is (1 + length,)."""
        return self.next_scores(y[None, 1:])[0], None
