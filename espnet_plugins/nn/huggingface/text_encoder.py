"""Text embeddings from the mean-pooled hidden states of a `transformers` model."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

import torch
from torch import Tensor, nn

from espnet_plugins.nn.huggingface.loading import load_pretrained_model, load_tokenizer
from espnet_plugins.nn.padding import pool_mean
from espnet_plugins.utils.progress import track_progress

_BATCH_SIZE = 64


class TextEncoder(nn.Module):
    """Maps each text to one vector. A subclass can override `pool_states`.

    Args:
        name: A Hugging Face model ID or a local directory.
        network: A model to use with the tokenizer of `name`, in place of its pretrained weights.
    """

    max_tokens: int | None = None  # the truncation length; None selects the tokenizer's limit

    def __init__(self, name: str, network: Any = None) -> None:
        super().__init__()
        self.tokenizer = load_tokenizer(name, with_weights=network is None)
        self.network = load_pretrained_model(name) if network is None else network
        self.output_size: int = self.network.config.hidden_size

    def forward(self, texts: Sequence[str], progress_label: str | None = None) -> Tensor:
        """Embed `texts` as (len(texts), output_size). A `progress_label` enables a progress bar."""
        encoding = self.tokenizer(list(texts), truncation=True, max_length=self.max_tokens)
        token_ids = encoding.input_ids
        # Sorting by length minimizes padding.
        sorted_indices = sorted(range(len(token_ids)), key=lambda index: len(token_ids[index]))
        batches: Iterable[tuple[int, ...]] = list(batched(sorted_indices, _BATCH_SIZE))
        if progress_label:
            batches = track_progress(batches, progress_label)

        embeddings = []
        for batch_indices in batches:
            inputs = self.tokenizer.pad(
                {"input_ids": [token_ids[index] for index in batch_indices]},
                padding_side="right",
                return_tensors="pt",
            ).to(self.network.device)
            states = self.network(**inputs).last_hidden_state
            embeddings.append(self.pool_states(states, inputs["attention_mask"].bool()))
        inverse_permutation = torch.tensor(sorted_indices).argsort()
        return torch.cat(embeddings)[inverse_permutation]

    def pool_states(self, states: Tensor, mask: Tensor) -> Tensor:
        """Reduce the hidden states of each text to one vector.

        Args:
            states: (batch, tokens, hidden_size).
            mask: False at padding, (batch, tokens).

        Returns:
            (batch, output_size).
        """
        return pool_mean(states, mask)

    def compute_unknown_fraction(self, words: Sequence[str]) -> float:
        """Return the fraction of `words` that produce no tokens or an unknown token."""
        token_ids = self.tokenizer(list(words), add_special_tokens=False).input_ids
        unknown_id = self.tokenizer.unk_token_id
        unknown_count = sum(not word_ids or unknown_id in word_ids for word_ids in token_ids)
        return unknown_count / len(words)
