"""Hard constraints that keep every hypothesis a well-formed caption."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from espnet_plugins.inference.scorers.base import TokenScorer
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.text.tokenizer import BLANK_ID, UNKNOWN_ID, WORD_START

# Both are added to log probabilities. The search returns a truncated hypothesis only if it has no
# complete one, and never returns a forbidden one.
TRUNCATION_PENALTY = -1e5
FORBIDDEN_PENALTY = -1e7


class _Tables(NamedTuple):
    """The non-final n-grams as tensors.

    Attributes:
        is_non_final: Whether each token is non-final, (vocabulary_size,).
        bigram_keys: The sorted `first_id * vocabulary_size + second_id` of the non-final bigrams,
            followed by a key that is greater than that of any bigram.
    """

    is_non_final: Tensor
    bigram_keys: Tensor


class CaptionConstraints(TokenScorer):
    """Forbids special tokens, lengths outside the limits, and ending on a non-final n-gram.

    `min_length` and `max_length` count tokens, excluding the end token.
    """

    def __init__(self, vocabulary: Vocabulary, min_length: int, max_length: int) -> None:
        super().__init__(vocabulary)
        self.min_length = min_length
        self.max_length = max_length
        self._non_final_ngrams = vocabulary.get_non_final_ngrams()
        self._tables = self._build_tables()
        # SentencePiece has a token for a bare word boundary. Without one, use the blank token,
        # which is forbidden anyway.
        tokens = vocabulary.token_list
        self._word_start_id = tokens.index(WORD_START) if WORD_START in tokens else BLANK_ID

    def is_incomplete(self, token_ids: Sequence[int]) -> bool:
        """Return whether `token_ids` ends with a non-final unigram or bigram."""
        return (
            tuple(token_ids[-1:]) in self._non_final_ngrams
            or tuple(token_ids[-2:]) in self._non_final_ngrams
        )

    def next_scores(self, prefix_tokens: Tensor) -> Tensor:
        """Return (hypotheses, vocabulary_size) penalties, which are 0 for allowed tokens."""
        hypothesis_count, length = prefix_tokens.shape
        end_id = self.vocabulary.end_id
        self._tables = _Tables(*(table.to(prefix_tokens.device) for table in self._tables))
        penalties = self._compute_shared_penalties(length).repeat(hypothesis_count, 1)
        if length == 0:
            return penalties

        # At the length limit an incomplete hypothesis must be able to end, to be truncated later.
        end_penalty = TRUNCATION_PENALTY if length >= self.max_length else FORBIDDEN_PENALTY
        penalties[:, end_id].add_(self._find_incomplete(prefix_tokens), alpha=end_penalty)
        ends_in_word_start = prefix_tokens[:, -1] == self._word_start_id
        penalties[:, self._word_start_id].masked_fill_(ends_in_word_start, FORBIDDEN_PENALTY)
        return penalties

    def _build_tables(self) -> _Tables:
        size = len(self.vocabulary)
        ngrams = self._non_final_ngrams
        is_non_final = torch.zeros(size, dtype=torch.bool)
        is_non_final[[ngram[0] for ngram in ngrams if len(ngram) == 1]] = True
        bigram_keys = sorted(ngram[0] * size + ngram[1] for ngram in ngrams if len(ngram) == 2)
        return _Tables(is_non_final, torch.tensor([*bigram_keys, size**2]))

    def _find_incomplete(self, prefix_tokens: Tensor) -> Tensor:
        """Compute `is_incomplete` for each row of `prefix_tokens`, (hypotheses, length >= 1)."""
        is_non_final, bigram_keys = self._tables
        is_incomplete = is_non_final[prefix_tokens[:, -1]]
        if prefix_tokens.size(1) > 1:
            keys = prefix_tokens[:, -2] * len(self.vocabulary) + prefix_tokens[:, -1]
            is_incomplete |= bigram_keys[torch.searchsorted(bigram_keys, keys)] == keys
        return is_incomplete

    def _compute_shared_penalties(self, length: int) -> Tensor:
        """Return the (vocabulary_size,) penalties of every hypothesis of `length` tokens."""
        end_id = self.vocabulary.end_id
        is_non_final = self._tables.is_non_final
        penalties = torch.zeros(len(self.vocabulary), device=is_non_final.device)
        for token_id in (BLANK_ID, UNKNOWN_ID):
            penalties[token_id].fill_(FORBIDDEN_PENALTY)
        if length >= self.max_length:
            penalties[:end_id].fill_(FORBIDDEN_PENALTY)
        elif length == self.max_length - 1:
            penalties.masked_fill_(is_non_final, FORBIDDEN_PENALTY)
        if length < self.min_length:
            penalties[end_id].fill_(FORBIDDEN_PENALTY)
        return penalties
