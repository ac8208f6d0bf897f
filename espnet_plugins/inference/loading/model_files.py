"""The files that a model's name refers to. Finding them needs no torch."""

from pathlib import Path

# The tagger of each model name. `base:tags` takes the probabilities directly.
BUILTIN_TAGGERS = {
    "base": "ced_tiny",
    "base:ced_tiny": "ced_tiny",
    "base:mn04": "mn04",
    "base:mn10": "mn10",
    "base:tags": None,
}
BASE_MATCHER_PATH = Path(__file__).with_name("base_matcher.safetensors")


def list_model_files(name: str | Path) -> list[Path] | None:
    """Return the files outside this package that `load_model` and the model's frontend may read.

    Returns:
        None if `name` is not a built-in or a local model.

    Raises:
        CfsrError: If the tagger of a built-in model is not cached and cannot be downloaded.
    """
    if isinstance(name, str) and name in BUILTIN_TAGGERS:
        # Deferred, since a search needs this module but no downloader.
        from espnet_plugins.downloads.pretrained_weights import fetch_pretrained_weights

        tagger_name = BUILTIN_TAGGERS[name]
        return [fetch_pretrained_weights(tagger_name)] if tagger_name else []
    path = Path(name)
    if path.is_dir():
        return sorted(filter(Path.is_file, path.iterdir()))
    return [path] if path.is_file() else None
