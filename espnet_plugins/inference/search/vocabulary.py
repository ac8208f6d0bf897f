"""A model's tokens, with the statistics of its training captions that the search uses."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from espnet_plugins.config.schema import TokenType
from espnet_plugins.text.ngrams import count_ngrams
from espnet_plugins.text.non_final_words import get_english_non_final_tokens
from espnet_plugins.text.tokenizer import WORD_START, join_tokens

# An n-gram is non-final if it occurs at least _MIN_NGRAM_COUNT times, and less than
# _MIN_FINAL_FRACTION of its occurrences end a caption.
_MIN_NGRAM_COUNT = 20
_MIN_FINAL_FRACTION = 0.01
_IDF_RANK_SCALE = 4


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The tokens of a model. The field names are keys of `model.json` and `config.yaml`.

    Attributes:
        token_list: The blank and unknown tokens, the others by descending frequency, and the end
            token.
        token_type: Whether the tokens are words or SentencePiece units.
        longest_caption: The length in tokens of the longest training caption.
        open_endings: The non-final n-grams: tokens, or pairs separated by a space, that cannot
            end a caption.
    """

    token_list: tuple[str, ...]
    token_type: TokenType
    longest_caption: int
    open_endings: tuple[str, ...]

    @classmethod
    def from_captions(
        cls, token_list: Sequence[str], token_type: TokenType, captions: Iterable[Sequence[int]]
    ) -> Self:
        """Estimate the statistics from `captions`, the training captions as token ids."""
        counts: Counter[tuple[int, ...]] = Counter()
        final_counts: Counter[tuple[int, ...]] = Counter()
        max_length = 1
        for caption in captions:
            counts.update(count_ngrams(caption, 1))
            counts.update(count_ngrams(caption, 2))
            final_counts.update({tuple(caption[-1:]), tuple(caption[-2:])})
            max_length = max(max_length, len(caption))

        # English function words need no minimum count, so that small corpora benefit too.
        function_words = set(get_english_non_final_tokens(token_type))
        non_final_ngrams = set()
        for ngram, count in counts.items():
            is_function_word = len(ngram) == 1 and token_list[ngram[0]] in function_words
            is_rarely_final = final_counts[ngram] < _MIN_FINAL_FRACTION * count
            if is_rarely_final and (count >= _MIN_NGRAM_COUNT or is_function_word):
                non_final_ngrams.add(ngram)

        # A bigram is redundant if its last token is non-final by itself.
        open_endings = tuple(
            " ".join(token_list[token_id] for token_id in ngram)
            for ngram in sorted(non_final_ngrams)
            if len(ngram) == 1 or ngram[1:] not in non_final_ngrams
        )
        return cls(
            token_list=tuple(token_list),
            token_type=token_type,
            longest_caption=max_length,
            open_endings=open_endings,
        )

    def __len__(self) -> int:
        return len(self.token_list)

    @property
    def end_id(self) -> int:
        """The id of the token that starts and ends every caption."""
        return len(self) - 1

    def decode(self, token_ids: Iterable[int]) -> str:
        """Convert `token_ids` to the text of a caption."""
        return join_tokens([self.token_list[token_id] for token_id in token_ids], self.token_type)

    def get_non_final_ngrams(self) -> set[tuple[int, ...]]:
        """Return the token ids of `open_endings` and of a bare word boundary.

        N-grams with a token that is not in the vocabulary are skipped.
        """
        id_by_token = {token: token_id for token_id, token in enumerate(self.token_list)}
        ngrams = (ending.split() for ending in (*self.open_endings, WORD_START))
        return {
            tuple(id_by_token[token] for token in ngram)
            for ngram in ngrams
            if all(token in id_by_token for token in ngram)
        }

    def estimate_idf(self) -> Tensor:
        """Estimate each token's inverse document frequency from its rank, by Zipf's law.

        Returns:
            A tensor of shape (vocabulary_size,). Special tokens count as the most frequent.
        """
        # The most frequent word has id 2 and rank 1.
        ranks = (torch.arange(len(self)) - 1).clamp(min=1)
        idf = (ranks / _IDF_RANK_SCALE).log1p()
        idf[self.end_id] = idf[0]
        return idf
