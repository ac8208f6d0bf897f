"""A text model that predicts AudioSet tags, to measure how well a caption matches a clip's tags."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Self

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.tag_captioner.matching import (
    TERMS_KEY,
    embed_probabilities,
    extract_terms,
    find_term_ids,
    read_matcher,
)

_HIDDEN_SIZE = 128
_EMBEDDING_INIT_STD = 0.1


class TagMatcher(nn.Module):
    """Predicts the tags of a text from its bag of terms.

    The match of a text with a clip is the dot product of `embed_tags` of its predicted tags and of
    the clip's, from 0 to 1. It falls if the text omits a detected sound, or adds an undetected one.

    Args:
        terms: The known results of `extract_terms`. Other terms are ignored.

    Attributes:
        class_idf: The inverse document frequency of each class in the training labels, (527,).
    """

    class_idf: Tensor

    def __init__(self, terms: Sequence[str]) -> None:
        super().__init__()
        self.terms = tuple(terms)
        self._id_by_term = {term: term_id for term_id, term in enumerate(terms)}
        self.embedding = nn.EmbeddingBag(len(terms), _HIDDEN_SIZE, mode="sum")
        nn.init.normal_(self.embedding.weight, std=_EMBEDDING_INIT_STD)
        self.output_layer = nn.Linear(_HIDDEN_SIZE, NUM_AUDIOSET_CLASSES)
        self.register_buffer("class_idf", torch.ones(NUM_AUDIOSET_CLASSES))

    @classmethod
    def deserialize(cls, content: bytes) -> Self:
        """Load the result of `serialize`."""
        terms, weights = read_matcher(content)
        matcher = cls(terms)
        matcher.load_state_dict({key: torch.from_numpy(array) for key, array in weights.items()})
        return matcher.eval()

    def serialize(self) -> bytes:
        """Return the terms and the float16 weights in the safetensors format."""
        weights = {key: tensor.half() for key, tensor in self.state_dict().items()}
        terms = torch.tensor(list("\n".join(self.terms).encode()), dtype=torch.uint8)
        return safetensors.torch.save({**weights, TERMS_KEY: terms})

    def get_term_ids(self, text: str) -> list[int]:
        """Return the ids of the known terms of the normalized `text`."""
        return find_term_ids(extract_terms(text), self._id_by_term)

    def forward(self, term_ids: Sequence[Sequence[int]]) -> Tensor:
        """Return the class logits, (texts, 527), of texts given as results of `get_term_ids`."""
        device = self.class_idf.device
        ids = torch.tensor(list(chain.from_iterable(term_ids)), dtype=torch.long, device=device)
        offsets = torch.tensor([0, *accumulate(map(len, term_ids))][:-1], device=device)
        return self.output_layer(F.gelu(self.embedding(ids, offsets)))

    @torch.no_grad()
    def predict_tags(self, texts: Sequence[str]) -> Tensor:
        """Return the class probabilities, (texts, 527), of normalized `texts`."""
        return self([self.get_term_ids(text) for text in texts]).sigmoid()

    def embed_tags(self, probabilities: Tensor) -> Tensor:
        """Map class probabilities, (..., 527), to unit vectors that emphasize rare classes.

        A row without any detected class becomes a vector of zeros.
        """
        return embed_probabilities(probabilities, self.class_idf)
