"""Fixed word vectors for the vocabulary of the training captions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from espnet_plugins.audio.feature_files import is_valid_array_file, write_array
from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.huggingface.text_encoder import TextEncoder
from espnet_plugins.utils.filesystem import write_text

RANDOM_EMBEDDING = "random"  # needs no download, and suffices for the demo's small vocabulary
_RANDOM_VECTOR_SIZE = 64
_MAX_UNKNOWN_FRACTION = 0.5
_MULTILINGUAL_MODEL = "google-bert/bert-base-multilingual-cased"
_WORDS_FILE = "words.txt"
_VECTORS_FILE = "vectors.npy"


def write_word_vectors(
    directory: Path, words: Sequence[str], model: str, device: str
) -> list[Path]:
    """Embed each word without context, as the mean of its tokens' states, and write the result.

    Args:
        directory: The output directory.
        words: The vocabulary.
        model: A Hugging Face model ID, a local directory, or "random" for Gaussian vectors.
        device: The device on which the model runs.

    Returns:
        The paths of the word list and of the array of vectors, (len(words), size).

    Raises:
        CfsrError: If the model cannot be loaded, or most words are unknown to its tokenizer.
    """
    if model == RANDOM_EMBEDDING:
        rng = np.random.default_rng(0)
        vectors = rng.standard_normal((len(words), _RANDOM_VECTOR_SIZE), np.float32)
    else:
        encoder = TextEncoder(model)
        require_known_words(encoder, model, words)
        encoder.to(device).eval()
        with torch.no_grad():
            vectors = encoder(words, "Word vectors").cpu().numpy()
    write_text(directory / _WORDS_FILE, "".join(f"{word}\n" for word in words))
    write_array(directory / _VECTORS_FILE, vectors)
    return [directory / _WORDS_FILE, directory / _VECTORS_FILE]


def read_word_vectors(directory: Path) -> tuple[list[str], torch.Tensor]:
    """Return the words in `directory` and their vectors, (word_count, size)."""
    words = (directory / _WORDS_FILE).read_text(encoding="utf-8").split()
    return words, torch.from_numpy(np.load(directory / _VECTORS_FILE))


def require_known_words(encoder: TextEncoder, model_name: str, words: Sequence[str]) -> None:
    """Raise `CfsrError` if the tokenizer maps more than half of `words` to its unknown token."""
    unknown_fraction = encoder.compute_unknown_fraction(words)
    if unknown_fraction > _MAX_UNKNOWN_FRACTION:
        raise CfsrError(
            f"{model_name} tokenizes {unknown_fraction:.0%} of the captions' words as unknown; "
            f"set a multilingual model in the proxy config, such as {_MULTILINGUAL_MODEL}"
        )


def has_degenerate_vectors(directory: Path) -> bool:
    """Return whether `directory` has word vectors of which fewer than 10% are distinct.

    A tokenizer without a vocabulary file produces such vectors.
    """
    if not is_valid_array_file(directory / _VECTORS_FILE):
        return False
    vectors = np.load(directory / _VECTORS_FILE)
    distinct_count = len(np.unique(vectors[:, 0].round(4)))
    return len(vectors) > 1 and distinct_count < len(vectors) / 10
