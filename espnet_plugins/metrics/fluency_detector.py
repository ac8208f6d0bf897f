"""FENSE's fluency error detector: a linear classifier on BERT's [CLS] state."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from espnet_plugins.downloads.huggingface import resolve_text_model_directory
from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.huggingface.loading import load_pretrained
from espnet_plugins.nn.huggingface.text_encoder import TextEncoder
from espnet_plugins.nn.state_dicts import load_weights, read_checkpoint

_CLASS_COUNT = 6  # five error types, then "any error"
_LEGACY_BUFFER_KEY = "encoder.embeddings.position_ids"  # saved by transformers before 4.31


class FluencyErrorDetector(TextEncoder):
    """Maps each caption to the probability that it has a fluency error."""

    max_tokens = 64

    def __init__(self, checkpoint_path: Path) -> None:
        """Load the detector from a checkpoint in FENSE's published format.

        Raises:
            CfsrError: If the file has another format, or missing or unexpected weights.
        """
        from transformers import AutoModel

        checkpoint = read_checkpoint(checkpoint_path)
        model_name = checkpoint.get("model_type")
        weights = checkpoint.get("state_dict")
        has_expected_classes = checkpoint.get("num_classes") == _CLASS_COUNT
        if not (isinstance(model_name, str) and isinstance(weights, dict) and has_expected_classes):
            raise CfsrError(
                f"{checkpoint_path}: not an error detector; expected a checkpoint with "
                f"model_type, state_dict and num_classes={_CLASS_COUNT}"
            )
        # The checkpoint contains every weight, so BERT's pretrained weights are not downloaded.
        model_directory = resolve_text_model_directory(model_name, with_weights=False)
        config = load_pretrained("AutoConfig", model_name, model_directory)
        super().__init__(model_name, AutoModel.from_config(config, trust_remote_code=False))
        self.head = nn.Linear(self.output_size, _CLASS_COUNT)
        weights.pop(_LEGACY_BUFFER_KEY, None)
        published_layout = nn.ModuleDict({"encoder": self.network, "clf": self.head})
        load_weights(published_layout, weights, checkpoint_path)

    def pool_states(self, states: Tensor, mask: Tensor) -> Tensor:
        """Map `states`, (batch, tokens, hidden), to the probability of any error, (batch,)."""
        logits = self.head(states[:, 0])
        return logits[:, -1].sigmoid()


@torch.no_grad()
def predict_error_probabilities(checkpoint_path: Path, captions: Sequence[str]) -> list[float]:
    """Return the probability of a fluency error for each of `captions`.

    As in FENSE, the captions are lowercased and stripped of punctuation first.
    """
    texts = [re.sub(r"[^\w\s]", "", caption).lower() for caption in captions]
    unique_texts = sorted(set(texts))
    detector = FluencyErrorDetector(checkpoint_path).eval()
    probabilities = detector(unique_texts, "Fluency").tolist()
    probability_by_text = dict(zip(unique_texts, probabilities, strict=True))
    return [probability_by_text[text] for text in texts]
