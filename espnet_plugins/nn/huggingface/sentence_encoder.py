"""Sentence embeddings from a model in the sentence-transformers format.

The pooling and dense layers are those of sentence-transformers. The transformer is loaded by
`TextEncoder`, which rejects incomplete checkpoints and defines the stored state-dict keys.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from espnet_plugins.downloads.huggingface import (
    SENTENCE_MODULES_FILE,
    resolve_sentence_model_directory,
)
from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.huggingface.text_encoder import TextEncoder
from espnet_plugins.utils.filesystem import read_json

_LOADED_MODULE_TYPES = ("Pooling", "Dense")
# `TextEncoder` replaces the first, and callers normalize the embeddings themselves.
_SKIPPED_MODULE_TYPES = ("Transformer", "Normalize")
_DEFAULT_MAX_TOKENS = 512


class SentenceEncoder(TextEncoder):
    """Maps each text to one unnormalized vector, with the layers that `modules.json` lists.

    A model without that file, such as a plain BERT, uses mean pooling. The pooling and dense
    layers are frozen, and are not part of the state dict.

    Args:
        name: A Hugging Face model ID or a local directory.

    Raises:
        CfsrError: If the model cannot be loaded or has an unsupported module.
    """

    def __init__(self, name: str) -> None:
        directory = resolve_sentence_model_directory(name)
        super().__init__(name)
        # A plain list, unlike nn.ModuleList, keeps these layers out of the state dict.
        self.head_layers = _load_head_layers(name, directory)
        if self.head_layers:
            self.output_size = self.head_layers[-1].get_embedding_dimension()

        config_path = directory / "sentence_bert_config.json"
        config = read_json(config_path) if config_path.exists() else {}
        self.do_lower_case: bool = config.get("do_lower_case", False)
        max_positions = getattr(self.network.config, "max_position_embeddings", _DEFAULT_MAX_TOKENS)
        model_max_tokens = min(max_positions, self.tokenizer.model_max_length)
        self.max_tokens = config.get("max_seq_length") or model_max_tokens

    def forward(self, texts: Sequence[str], progress_label: str | None = None) -> Tensor:
        """Embed `texts` as (len(texts), output_size). A `progress_label` enables a progress bar."""
        if self.do_lower_case:
            texts = [text.lower() for text in texts]
        return super().forward(texts, progress_label)

    @torch.no_grad()
    def embed_normalized(
        self, texts: Sequence[str], progress_label: str | None = None
    ) -> np.ndarray:
        """Return the result of `forward` with L2-normalized rows, as an array."""
        return F.normalize(self(texts, progress_label)).numpy()

    def pool_states(self, states: Tensor, mask: Tensor) -> Tensor:
        """Reduce (batch, tokens, hidden_size) to (batch, output_size) with the model's layers."""
        features = {
            "token_embeddings": states,
            "attention_mask": mask,
            "sentence_embedding": super().pool_states(states, mask),  # Pooling overwrites it
        }
        for layer in self.head_layers:
            features = layer.to(states.device)(features)
        return features["sentence_embedding"]


def embed_sentences(name: str, sentences: Sequence[str]) -> np.ndarray:
    """Return the L2-normalized embeddings of the model `name`, (len(sentences), size)."""
    return SentenceEncoder(name).eval().embed_normalized(sentences, "Sentence vectors")


def _load_head_layers(name: str, directory: Path) -> list[Any]:
    """Load the pooling and dense layers that the model's `modules.json` lists, in order."""
    modules_path = directory / SENTENCE_MODULES_FILE
    entries = read_json(modules_path) if modules_path.exists() else []
    layers = []
    for entry in entries:
        module_type = entry["type"].rpartition(".")[2]
        if module_type in _LOADED_MODULE_TYPES:
            layers.append(_load_layer(module_type, directory / entry["path"]))
        elif module_type not in _SKIPPED_MODULE_TYPES:
            supported_types = ", ".join(sorted(_LOADED_MODULE_TYPES + _SKIPPED_MODULE_TYPES))
            raise CfsrError(
                f"{name}: module type {module_type} is not supported; "
                f"use a model that has only these modules: {supported_types}"
            )
    return layers


def _load_layer(module_type: str, directory: Path) -> nn.Module:
    """Load one frozen sentence-transformers module from its local directory."""
    # Reading the config first also ensures that `directory` is not taken for a Hugging Face ID.
    activation = read_json(directory / "config.json").get("activation_function")
    if activation is not None and not activation.startswith("torch.nn."):
        # sentence-transformers would substitute tanh, which gives wrong embeddings.
        raise CfsrError(
            f"{directory}: activation_function must be a class in torch.nn, got {activation!r}"
        )

    # Deferred: the import takes seconds.
    from sentence_transformers.sentence_transformer import modules

    try:
        layer = getattr(modules, module_type).load(str(directory), local_files_only=True)
    except Exception as error:  # each file format raises its own exception types
        raise CfsrError(f"{directory}: cannot be loaded as {module_type} ({error})") from error
    if not all(parameter.isfinite().all() for parameter in layer.parameters()):
        raise CfsrError(f"{directory}: the weights are not finite; download the model again")
    return layer.requires_grad_(False)
