"""Fixed-size TF-IDF vectors of captions, by feature hashing."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.text.stemming import truncate_to_stem


class HashedTfidfVectorizer:
    """Binary TF-IDF over a caption's words, stems and stem bigrams.

    A term that is not in the training captions gets the maximum IDF, and is not discarded.

    Args:
        training_captions: The normalized captions from which document frequencies are counted.
        size: The number of hash buckets.
    """

    def __init__(self, training_captions: Sequence[str], size: int) -> None:
        self.size = size
        self.document_count = len(training_captions)
        self.document_frequencies = Counter(
            term for caption in training_captions for term in _extract_terms(caption)
        )

    def __call__(self, captions: Sequence[str]) -> Tensor:
        """Return the L2-normalized vectors of normalized captions, (len(captions), size)."""
        vectors = np.zeros((len(captions), self.size), np.float32)
        for vector, caption in zip(vectors, captions, strict=True):
            for term in _extract_terms(caption):
                idf = math.log((1 + self.document_count) / (1 + self.document_frequencies[term]))
                term_hash = zlib.crc32(term.encode())
                bucket = (term_hash >> 1) % self.size
                # With a pseudo-random sign, hash collisions cancel in expectation.
                vector[bucket] += idf if term_hash & 1 else -idf
        return F.normalize(torch.from_numpy(vectors), dim=1)


def _extract_terms(caption: str) -> list[str]:
    """Return the distinct words, stems and stem bigrams of `caption`, in that order."""
    words = caption.split()
    stems = [f"{truncate_to_stem(word)}-" for word in words]  # "-" distinguishes them from words
    bigrams = [" ".join(pair) for pair in pairwise(stems)]
    return list(dict.fromkeys([*words, *stems, *bigrams]))
