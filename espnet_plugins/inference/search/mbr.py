"""Minimum Bayes risk (MBR) reranking: score candidates against samples from the decoder."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

type TokenIds = Sequence[int]

_MAX_NGRAM_ORDER = 4
_LENGTH_STD_TOKENS = 6.0


def compute_mbr_scores(
    candidates: Sequence[TokenIds], samples: Sequence[TokenIds], idf: Sequence[float] | np.ndarray
) -> list[float]:
    """Compute the expected utility of each candidate, with `samples` as pseudo-references.

    The utility resembles CIDEr-D: the cosine between n-gram vectors, averaged over the orders 1 to
    4, times a Gaussian penalty on the difference from the samples' mean length. An n-gram's weight
    is the highest `idf` of its tokens. Repeating an n-gram increases only the vector's norm, so it
    lowers the score.

    Args:
        candidates: The token ids of the captions to score.
        samples: The token ids of the captions from `sample_captions`.
        idf: The inverse document frequency of each token, of shape (vocabulary_size,).

    Returns:
        A score from 0 to 1 for each candidate.
    """
    captions = [*candidates, *samples]
    caption_count = len(captions)
    candidate_count = len(candidates)
    lengths = np.array([len(caption) for caption in captions])

    # All captions are concatenated. These arrays have one element for each token.
    tokens = np.fromiter(chain.from_iterable(captions), np.int64)
    token_idf = np.asarray(idf)[tokens]
    caption_indices = np.arange(caption_count).repeat(lengths)
    caption_ends = lengths.cumsum()[caption_indices]

    # These have one element for each occurrence of an n-gram of the current order.
    starts = np.arange(len(tokens))
    ngram_ids = tokens
    weights = token_idf

    cosine_sums = np.zeros(caption_count)
    for order in range(1, _MAX_NGRAM_ORDER + 1):
        cosine_sums += _sum_sample_cosines(
            ngram_ids, weights, caption_indices[starts], candidate_count, caption_count
        )
        # Extend each n-gram by the next token of its caption, and renumber the results densely.
        has_next_token = starts + order < caption_ends[starts]
        starts = starts[has_next_token]
        extended_keys = ngram_ids[has_next_token] * len(idf) + tokens[starts + order]
        _, ngram_ids = np.unique(extended_keys, return_inverse=True)
        weights = np.maximum(weights[has_next_token], token_idf[starts + order])

    mean_cosines = cosine_sums / (len(samples) * _MAX_NGRAM_ORDER)
    length_deviations = (lengths - lengths[candidate_count:].mean()) / _LENGTH_STD_TOKENS
    scores = mean_cosines * np.exp(-(length_deviations**2) / 2)
    return scores[:candidate_count].tolist()


def _sum_sample_cosines(
    ngram_ids: np.ndarray,
    weights: np.ndarray,
    caption_indices: np.ndarray,
    first_sample_index: int,
    caption_count: int,
) -> np.ndarray:
    """Return each caption's summed cosine with the samples, of shape (caption_count,).

    The three arrays have one element for each occurrence of an n-gram, all of one order.
    """
    # Keep one element for each distinct (n-gram, caption) pair.
    pair_keys = ngram_ids * caption_count + caption_indices
    _, first_occurrences, counts = np.unique(pair_keys, return_index=True, return_counts=True)
    ngram_ids = ngram_ids[first_occurrences]
    weights = weights[first_occurrences]
    caption_indices = caption_indices[first_occurrences]

    squared_norms = np.bincount(caption_indices, (weights * counts) ** 2)
    unit_weights = weights / squared_norms[caption_indices] ** 0.5
    is_sample = caption_indices >= first_sample_index
    sample_vector_sum = np.bincount(ngram_ids, unit_weights * is_sample)
    return np.bincount(caption_indices, unit_weights * sample_vector_sum[ngram_ids], caption_count)
