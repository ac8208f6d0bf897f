"""The parts of the matcher that need no torch, so that a search starts quickly."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import safetensors.numpy

from espnet_plugins.text.stemming import strip_inflection

TERMS_KEY = "terms"  # of the serialized matcher

_MIN_ROOT_PROBABILITY = 0.1  # probabilities under 0.01 do not affect a match
_MIN_NORM = 1e-12


class FrozenMatcher:
    """A trained `TagMatcher`, evaluated with NumPy.

    Args:
        content: The result of `TagMatcher.serialize`.

    Attributes:
        id_by_term: The row of each known term in the embedding.
        class_idf: As for `TagMatcher`.
    """

    def __init__(self, content: bytes) -> None:
        terms, weights = read_matcher(content)
        self.id_by_term = {term: term_id for term_id, term in enumerate(terms)}
        self.class_idf = weights["class_idf"].astype(np.float32)
        self._embedding = weights["embedding.weight"]
        self._output_weight = weights["output_layer.weight"].astype(np.float32)
        self._output_bias = weights["output_layer.bias"].astype(np.float32)

    def predict_tags(self, terms: Iterable[str]) -> np.ndarray:
        """Return the class probabilities, (527,), of a text with the distinct `terms`."""
        hidden = self._embedding[find_term_ids(terms, self.id_by_term)].sum(0, dtype=np.float32)
        gelu = [value * (1 + math.erf(value / math.sqrt(2))) / 2 for value in hidden.tolist()]
        logits = self._output_weight @ np.array(gelu, np.float32) + self._output_bias
        return (1 + np.tanh(logits / 2)) / 2  # the sigmoid, without an overflow


def read_matcher(content: bytes) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return the terms and the state dict in the result of `TagMatcher.serialize`."""
    weights = safetensors.numpy.load(content)
    return weights.pop(TERMS_KEY).tobytes().decode().split("\n"), weights


def extract_terms(text: str) -> list[str]:
    """Return the distinct stems of the normalized `text`, and its pairs of adjacent stems."""
    stems = [strip_inflection(word) for word in text.split()]
    return list(dict.fromkeys([*stems, *map(" ".join, pairwise(stems))]))


def find_term_ids(terms: Iterable[str], id_by_term: Mapping[str, int]) -> list[int]:
    """Return the ids of those of `terms` that are known."""
    return [id_by_term[term] for term in terms if term in id_by_term]


def embed_probabilities(probabilities: Any, class_idf: Any) -> Any:
    """Map class probabilities, (..., classes), to unit vectors that emphasize rare classes.

    The arguments are both arrays or both tensors. A row without a detected class becomes zeros.
    """
    vectors = (probabilities**0.5 - _MIN_ROOT_PROBABILITY).clip(min=0) * class_idf
    return vectors / ((vectors**2).sum(-1) ** 0.5).clip(min=_MIN_NORM)[..., None]
