"""Strict loading of `transformers` models and tokenizers. Remote code is never executed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from espnet_plugins.downloads.huggingface import (
    resolve_model_directory,
    resolve_text_model_directory,
)
from espnet_plugins.errors import CfsrError


def load_pretrained(
    auto_class_name: str, name: str, directory: Path | None = None, **options: Any
) -> Any:
    """Return the result of `from_pretrained` of a `transformers` Auto class.

    Args:
        auto_class_name: The name of the class, such as "AutoTokenizer".
        name: A Hugging Face model ID or a local directory.
        directory: The model's files. By default, it is resolved from `name`.
        options: Further arguments of `from_pretrained`.

    Raises:
        CfsrError: If the files cannot be obtained or loaded.
    """
    import transformers  # deferred: the import takes seconds, and most models do not need it

    directory = directory or resolve_model_directory(name)
    auto_class = getattr(transformers, auto_class_name)
    try:
        with _silence_transformers():
            return auto_class.from_pretrained(directory, trust_remote_code=False, **options)
    except Exception as error:  # each file format raises its own exception types
        raise CfsrError(f"{name}: cannot be loaded with {auto_class_name} ({error})") from error


def load_tokenizer(name: str, with_weights: bool = True) -> Any:
    """Load the tokenizer of the model `name`. With `with_weights`, also download its weights.

    Raises:
        CfsrError: If the tokenizer cannot be loaded or has no vocabulary.
    """
    directory = resolve_text_model_directory(name, with_weights)
    tokenizer = load_pretrained("AutoTokenizer", name, directory)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise CfsrError(
            f"{name}: the tokenizer has only special tokens; its vocabulary file is missing"
        )
    return tokenizer


def load_pretrained_model(name: str) -> Any:
    """Load the model `name` in float32, without a task head.

    Raises:
        CfsrError: If the model cannot be loaded or its checkpoint is incomplete.
    """
    model, loading_info = load_pretrained(
        "AutoModel", name, dtype=torch.float32, output_loading_info=True
    )
    # transformers initializes missing weights randomly. That is harmless only in the unused pooler.
    missing_keys = [key for key in loading_info["missing_keys"] if not key.startswith("pooler.")]
    if missing_keys:
        raise CfsrError(
            f"{name}: {len(missing_keys)} weight(s) are missing, such as {min(missing_keys)}"
        )
    return model


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide the warnings and progress bars of `transformers`, then restore the caller's settings."""
    from transformers.utils.logging import set_tqdm_hook

    # `disable_progress_bar` would also reset huggingface_hub's settings, which cannot be restored.
    previous_hook = set_tqdm_hook(
        lambda tqdm, args, kwargs: tqdm(*args, **kwargs | {"disable": True})
    )
    library_logger = logging.getLogger("transformers")
    previous_level = library_logger.level
    library_logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        library_logger.setLevel(previous_level)
        set_tqdm_hook(previous_hook)
