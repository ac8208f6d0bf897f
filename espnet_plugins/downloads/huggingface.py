"""Local directories and identities of Hugging Face models.

A model's `name` is either a Hugging Face repository id or the path of a local directory.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.hashing import hash_file, hash_json
from espnet_plugins.utils.subprocesses import spawn_supervised

SENTENCE_MODULES_FILE = "modules.json"  # lists the modules of a sentence-transformers model

_CONFIG_FILE = "config.json"
_METADATA_PATTERNS = ("*.json", "*.txt", "*.model")
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
_TOKENIZER_PATTERNS = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
_HUB_WORKER_SCRIPT = Path(__file__).with_name("hub_worker.py")
_MAX_ETAG_TIMEOUT_SECONDS = 24 * 3600


def download_hub_file(repo_id: str, filename: str) -> Path:
    """Download one file of a repository to the Hugging Face cache and return its path.

    Exceptions of `huggingface_hub`, which have no common base class, propagate to the caller.
    """
    return _call_hub("hf_hub_download", repo_id, filename)


def resolve_model_directory(name: str) -> Path:
    """Return the directory of a model, downloading the model if it is not cached.

    Raises:
        CfsrError: If `name` is neither a directory nor a downloadable model.
    """
    return _resolve_directory(name, _WEIGHT_PATTERNS, requires_tokenizer=False)


def resolve_text_model_directory(name: str, with_weights: bool = True) -> Path:
    """Return the directory of a model and its tokenizer, downloading them if they are not cached.

    Args:
        name: A repository id or a directory.
        with_weights: If false, only the config and the tokenizer are downloaded.

    Raises:
        CfsrError: If the model is unavailable or has no tokenizer files. Without those files,
            `transformers` would silently build a tokenizer with an empty vocabulary.
    """
    weight_patterns = _WEIGHT_PATTERNS if with_weights else [_CONFIG_FILE]
    return _resolve_directory(name, weight_patterns, requires_tokenizer=True)


def resolve_sentence_model_directory(name: str) -> Path:
    """Return the directory of a text model, including its pooling and dense modules.

    Raises:
        CfsrError: As `resolve_text_model_directory` does.
    """
    directory = resolve_text_model_directory(name)
    # A cache that `transformers` populated does not include the sentence-transformers files.
    if not Path(name).is_dir() and not (directory / SENTENCE_MODULES_FILE).exists():
        weight_pattern = next(
            pattern for pattern in _WEIGHT_PATTERNS if _contains_any(directory, [pattern])
        )
        # A plain BERT has no such files, and must remain usable offline.
        with suppress(Exception):
            _download_snapshot(name, weight_pattern, revision=directory.name)
    return directory


def get_model_identity(name: str) -> str:
    """Return a model's identity for manifests: its id, or the hash of its local directory."""
    directory = Path(name)
    if not directory.is_dir():
        return name
    return hash_json({path.name: hash_file(path) for path in directory.iterdir() if path.is_file()})


def get_sentence_model_identity(name: str) -> str:
    """Return an identity like `get_model_identity`'s that also covers the module subdirectories."""
    directory = Path(name)
    if not directory.is_dir():
        return name
    module_files = sorted(path for path in directory.glob("[0-9]*_*/*") if path.is_file())
    content_hash = hash_json([get_model_identity(name), *map(hash_file, module_files)])
    return f"folder {content_hash}"  # The prefix is stored in scoring.json.


def _resolve_directory(name: str, weight_patterns: Sequence[str], requires_tokenizer: bool) -> Path:
    """Return `name` if it is a directory, or else a snapshot with one of `weight_patterns`."""
    if Path(name).is_dir():
        if requires_tokenizer and not _contains_any(Path(name), _TOKENIZER_PATTERNS):
            raise CfsrError(
                f"{name}: contains no tokenizer; expected one of {', '.join(_TOKENIZER_PATTERNS)}"
            )
        return Path(name)
    last_error: object = None
    # Try the cache first: it needs no network, and gives all stages the same revision.
    for local_files_only in (True, False):
        for weight_pattern in weight_patterns:
            try:
                snapshot = _download_snapshot(
                    name, weight_pattern, local_files_only=local_files_only
                )
            except Exception as error:  # huggingface_hub's exceptions have no common base class.
                last_error = error
                continue
            has_weights = _contains_any(snapshot, [weight_pattern])
            if not has_weights or not _contains_any(snapshot, [_CONFIG_FILE]):
                last_error = f"its weights or its {_CONFIG_FILE} are missing"
            elif requires_tokenizer and not _contains_any(snapshot, _TOKENIZER_PATTERNS):
                last_error = "its tokenizer files are missing"
                break
            else:
                return snapshot
    raise CfsrError(
        f"{name}: neither a directory nor a downloadable Hugging Face model ({last_error})"
    )


def _download_snapshot(repo_id: str, weight_pattern: str, **options: object) -> Path:
    """Download a repository's metadata files and the weights that match `weight_pattern`."""
    patterns = [*_METADATA_PATTERNS, weight_pattern, f"*_Dense/{weight_pattern}"]
    return _call_hub("snapshot_download", repo_id, allow_patterns=patterns, **options)


def _call_hub(function_name: str, *arguments: str, **options: object) -> Path:
    """Call a download function of `huggingface_hub` and return the downloaded path."""
    import huggingface_hub  # Slow to import.

    try:
        return Path(getattr(huggingface_hub, function_name)(*arguments, **options))
    except OverflowError:
        # Some systems disable the timeout with a huge HF_HUB_ETAG_TIMEOUT, but the client cannot
        # open a connection with a timeout of over 24 days. The variable is read on import and
        # overrides the `etag_timeout` argument, so only a new process can use another value.
        return _call_hub_in_subprocess(function_name, arguments, options)


def _call_hub_in_subprocess(
    function_name: str, arguments: Sequence[str], options: dict[str, object]
) -> Path:
    """Run the call in a subprocess whose HF_HUB_ETAG_TIMEOUT is one day."""
    serialized_call = json.dumps([function_name, arguments, options])
    # -P keeps this directory off `sys.path`, where http.py would shadow the standard library.
    command = [sys.executable, "-P", str(_HUB_WORKER_SCRIPT), serialized_call]
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": str(_MAX_ETAG_TIMEOUT_SECONDS)}
    with spawn_supervised(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        stdout, _ = process.communicate()
    output = stdout.removesuffix("\n")
    if process.returncode != 0:
        raise CfsrError(output or f"{function_name} exited with code {process.returncode}")
    return Path(output)


def _contains_any(directory: Path, patterns: Sequence[str]) -> bool:
    """Return whether a file in `directory` matches any of the glob `patterns`."""
    return any(path.is_file() for pattern in patterns for path in directory.glob(pattern))
