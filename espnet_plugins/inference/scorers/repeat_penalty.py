"""A scorer that discourages repeating a token, or any inflection of it."""

from collections import defaultdict
from typing import ClassVar

import torch
from torch import Tensor

from espnet_plugins.inference.scorers.base import TokenScorer
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.text.stemming import strip_inflection

# Lower ids are the special tokens and the most frequent words, which a caption may repeat.
_FIRST_PENALIZED_ID = 10


class RepeatPenalty(TokenScorer):
    """Subtracts 1 from a token's score for each time that it occurs in the hypothesis.

    Attributes:
        stem: Whether English words with the same stem count as the same token. It is not a
            constructor argument, because those are stored in configs and in their hashes.
    """

    stem: ClassVar[bool] = False

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        keys = [strip_inflection(token) if self.stem else token for token in vocabulary.token_list]
        ids_by_key = defaultdict(list)
        for token_id, key in enumerate(keys):
            ids_by_key[key].append(token_id)
        groups = [
            ids_by_key[key] if max(ids_by_key[key]) >= _FIRST_PENALIZED_ID else [] for key in keys
        ]
        # Row i lists the tokens that token i penalizes. The end token, which is never penalized,
        # pads the rows.
        width = max(map(len, groups))
        rows = [group + [vocabulary.end_id] * (width - len(group)) for group in groups]
        self._penalized_ids = torch.tensor(rows, dtype=torch.long)

    def next_scores(self, prefix_tokens: Tensor) -> Tensor:
        """Return the negated repeat counts, of shape (hypotheses, vocabulary_size)."""
        device = prefix_tokens.device
        self._penalized_ids = self._penalized_ids.to(device)
        penalized_ids = self._penalized_ids[prefix_tokens].flatten(1)
        is_penalized = penalized_ids < self.vocabulary.end_id
        scores = torch.zeros(len(prefix_tokens), len(self.vocabulary), device=device)
        return scores.scatter_add_(1, penalized_ids, -is_penalized.float())


class StemPenalty(RepeatPenalty):
    """The `stem_penalty` scorer: "birds chirp" also penalizes "bird" and "chirps"."""

    stem = True
