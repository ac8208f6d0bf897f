"""The pretrained weights of the AudioSet taggers, downloaded to a cache on first use."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path

from espnet_plugins.downloads.http import download_file
from espnet_plugins.downloads.huggingface import resolve_model_directory
from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.filesystem import atomic_path, get_cache_directory

_RELEASE_URL = "https://github.com/fschmid56/EfficientAT/releases/download/v0.0.1"
WEIGHT_URLS = {
    "mn04": f"{_RELEASE_URL}/mn04_as_mAP_432.pt",
    "mn10": f"{_RELEASE_URL}/mn10_as_mAP_471.pt",
}
HUB_REPOSITORIES = {"ced_tiny": "mispeech/ced-tiny"}
_HUB_WEIGHTS_FILE = "model.safetensors"
_PICKLE_MAGIC = b"\x80\x02"  # starts a checkpoint in the legacy, non-ZIP format of `torch.save`


def fetch_pretrained_weights(name: str, validate: Callable[[Path], object] | None = None) -> Path:
    """Return the path of a checkpoint, downloading it if necessary.

    The environment variable `<NAME>_WEIGHTS`, if set, takes precedence over the cache. The hub
    verifies its own files. EfficientAT's authors publish no checksums, so a download from them is
    cached only if it is a well-formed checkpoint file and passes `validate`.

    Args:
        name: A key of `WEIGHT_URLS` or of `HUB_REPOSITORIES`.
        validate: Called with the path of a new download from `WEIGHT_URLS`. It raises `CfsrError`
            to reject the file.

    Raises:
        CfsrError: If `name` is unknown, the variable names no checkpoint, or the download fails.
    """
    variable_name = f"{name.upper()}_WEIGHTS"
    if name in HUB_REPOSITORIES:
        return _fetch_from_hub(name, variable_name)
    if name in WEIGHT_URLS:
        return _fetch_from_url(name, variable_name, validate)
    known_names = ", ".join([*WEIGHT_URLS, *HUB_REPOSITORIES])
    raise CfsrError(
        f"the name of the pretrained weights must be one of {known_names}, got {name!r}"
    )


def _fetch_from_hub(name: str, variable_name: str) -> Path:
    """Return the checkpoint in a local copy of a Hugging Face repository, or in the hub's cache."""
    repository = HUB_REPOSITORIES[name]
    if configured_path := os.environ.get(variable_name):
        path = Path(configured_path).expanduser()
        if path.is_dir():
            path /= _HUB_WEIGHTS_FILE
        if not path.is_file():
            raise CfsrError(
                f"{variable_name}: {path} does not exist; set it to a directory with a copy of "
                f"the Hugging Face repository {repository}, or unset it"
            )
        return path
    try:
        return resolve_model_directory(repository) / _HUB_WEIGHTS_FILE
    except CfsrError as error:
        raise CfsrError(
            f"the {name} weights are not cached and could not be downloaded.\n"
            f"  Run `hf download {repository} --local-dir DIRECTORY` on a machine with network "
            f"access,\n  and set {variable_name} to a copy of that directory.\n"
            f"  Cause: {error}"
        ) from error


def _fetch_from_url(
    name: str, variable_name: str, validate: Callable[[Path], object] | None
) -> Path:
    """Return a local copy of a checkpoint in `WEIGHT_URLS`, or the file in the cache directory."""
    url = WEIGHT_URLS[name]
    if configured_path := os.environ.get(variable_name):
        path = Path(configured_path).expanduser()
        if not path.is_file():
            raise CfsrError(
                f"{variable_name}: {path} is not a file; set it to a copy of {url}, or unset it"
            )
        return path

    path = get_cache_directory() / "weights" / url.rpartition("/")[2]
    if path.is_file():
        return path
    try:
        with atomic_path(path) as temporary_path:
            download_file(url, None, temporary_path)
            _validate_checkpoint_format(temporary_path)
            if validate:
                validate(temporary_path)
    except (CfsrError, OSError) as error:
        raise CfsrError(
            f"the {name} weights are not cached and could not be downloaded.\n"
            f"  Download {url}\n"
            f"  and save it as {path}, or set {variable_name} to its path.\n"
            f"  Cause: {error.__cause__ or error}"
        ) from error
    return path


def _validate_checkpoint_format(path: Path) -> None:
    """Raise `CfsrError` unless `path` is a ZIP archive with correct CRCs, or a pickle."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            is_valid = archive.testzip() is None
    else:
        is_valid = path.read_bytes().startswith(_PICKLE_MAGIC)
    if not is_valid:
        raise CfsrError("the downloaded file is not a valid checkpoint")
