"""Sentence-BERT similarity, the first component of FENSE."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from espnet_plugins.downloads.huggingface import (
    get_sentence_model_identity,
    resolve_sentence_model_directory,
)
from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.metric import Captions, Metric
from espnet_plugins.metrics.reference_cache import get_reference_cache_path
from espnet_plugins.text.scripts import has_other_script
from espnet_plugins.utils.filesystem import atomic_path
from espnet_plugins.utils.hashing import hash_json

if TYPE_CHECKING:
    from espnet_plugins.nn.huggingface.sentence_encoder import SentenceEncoder

MODEL_ROLE = "sentence model"  # stored in scoring.json
FENSE_MODEL = "sentence-transformers/paraphrase-TinyBERT-L6-v2"


def resolve_model_name(name: str | None) -> str:
    """Return the model id or directory for a value of `--sentence-model`; FENSE's for None.

    As in sentence-transformers, a bare name refers to a model of that organization.
    """
    if name is None:
        return FENSE_MODEL
    if "/" in name or Path(name).exists():
        return name
    return f"sentence-transformers/{name}"


class SbertSim(Metric):
    """The mean cosine similarity between the embeddings of a prediction and its references."""

    label = "SBERT-sim"

    def obstacle(self) -> str | None:
        """Fetch the sentence model if necessary, and report a failure to do so."""
        try:
            resolve_sentence_model_directory(self.sentence_model)
        except CfsrError as error:
            return f"needs a {MODEL_ROLE} (--sentence-model selects another): {error}"
        return None

    def models(self) -> dict[str, str]:
        """Identify the sentence model."""
        return {MODEL_ROLE: get_sentence_model_identity(self.sentence_model)}

    def statistics(self, captions: Captions, *parts: Any) -> list[float]:
        """Compute each clip's similarity. An empty or degenerate prediction scores 0."""
        predictions = _select_model_inputs(captions.predictions, captions.written_predictions)
        predictions = captions.blank_degenerate(predictions)
        references = list(
            map(_select_model_inputs, captions.references, captions.written_references)
        )
        embeddings = self._embed_captions(predictions, references)
        scores = []
        for prediction, clip_references in zip(predictions, references, strict=True):
            if prediction:
                cosines = [embeddings[text] @ embeddings[prediction] for text in clip_references]
                scores.append(float(np.mean(cosines)))
            else:
                scores.append(0.0)
        return scores

    @cached_property
    def _reward_encoder(self) -> "SentenceEncoder":
        """The sentence model, which a reward loads once for all batches."""
        from espnet_plugins.nn.huggingface.sentence_encoder import SentenceEncoder

        return SentenceEncoder(self.sentence_model).eval()

    def _embed_captions(
        self, predictions: Sequence[str], references: Sequence[Sequence[str]]
    ) -> dict[str, np.ndarray]:
        """Return each distinct caption's unit-norm embedding. Those of references are cached."""
        if self.training_references is not None:  # a cache file for each batch would never be read
            texts = sorted({*predictions, *(text for clip in references for text in clip)})
            return dict(zip(texts, self._reward_encoder.embed_normalized(texts), strict=True))
        # The directory of a downloaded model is named after its revision.
        revision = resolve_sentence_model_directory(self.sentence_model).resolve().name
        model_hash = hash_json([self.models(), revision])
        cache_path = get_reference_cache_path(references, f"sentences_{model_hash}.npy")
        reference_texts = sorted({text for clip in references for text in clip})
        embeddings: dict[str, np.ndarray] = {}
        with suppress(OSError, ValueError, EOFError):  # a missing or corrupt cache is rebuilt
            embeddings = dict(zip(reference_texts, np.load(cache_path), strict=True))
        is_cache_miss = not embeddings
        new_texts = sorted({*reference_texts, *filter(None, predictions)} - embeddings.keys())
        if new_texts:
            from espnet_plugins.nn.huggingface.sentence_encoder import embed_sentences

            new_embeddings = embed_sentences(self.sentence_model, new_texts)
            embeddings.update(zip(new_texts, new_embeddings, strict=True))
        if is_cache_miss:
            with (
                suppress(OSError),
                atomic_path(cache_path) as temporary_path,
                temporary_path.open("wb") as file,
            ):
                np.save(file, np.stack([embeddings[text] for text in reference_texts]))
        return embeddings


def _select_model_inputs(tokenized_texts: Sequence[str], raw_texts: Sequence[str]) -> list[str]:
    """Return the tokenized texts, which aac-metrics embeds, but the raw ones in other scripts.

    Tokenization inserts spaces into scripts such as Chinese, which the model does not expect.
    """
    return [
        raw_text if has_other_script(raw_text) else tokenized_text
        for tokenized_text, raw_text in zip(tokenized_texts, raw_texts, strict=True)
    ]
