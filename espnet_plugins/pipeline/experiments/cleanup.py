"""Find files for `cfsr clean`, which keeps scores, reports, packed models and final weights."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.manifest import MANIFEST_SUFFIX, read_manifest
from espnet_plugins.pipeline.artifacts.owned_files import list_trained_epoch_files
from espnet_plugins.pipeline.artifacts.training import PHASE_DIRECTORY_PREFIX
from espnet_plugins.pipeline.experiments.inventory import find_experiments
from espnet_plugins.tables.kaldi import read_kaldi_table
from espnet_plugins.utils.filesystem import remove_empty_directories
from espnet_plugins.utils.locks import is_locked

_ARRAY_FILE = re.compile(r"[0-9a-f]{32,}\.npy")  # named after the hash of a clip's content
_STORE_PATTERNS = (
    "arrays/.lock",
    f"audio_*/.{names.FEATURES}.lock",
    f"audio_*/{names.FEATURES}{MANIFEST_SUFFIX}",
)


@dataclass(frozen=True)
class RemovablePath:
    """A file, or a directory of `files`, that can be deleted, with the `reason` to show."""

    path: Path
    files: Sequence[Path]
    reason: str

    def get_size_bytes(self) -> int:
        """Return the total size of the files, without following links."""
        return sum(path.lstat().st_size for path in self.files)

    def delete(self) -> None:
        """Delete the files, and the directories in `path` that they leave empty."""
        for path in self.files:
            path.unlink()
        if self.path.is_dir():
            remove_empty_directories([self.path, *(path.parent for path in self.files)])


def find_removable_paths(
    expdir: Path, dumpdir: Path, include_checkpoints: bool
) -> Iterator[RemovablePath]:
    """Yield the paths that no result and no running process needs.

    Args:
        expdir: The directory of the experiments.
        dumpdir: The directory of the feature stores.
        include_checkpoints: Whether to include the checkpoints of finished captioners, without
            which they cannot be trained for more epochs.

    Raises:
        CfsrError: If `expdir` is not a directory.
    """
    experiment_directories = find_experiments(expdir)
    for directory in sorted(expdir.glob("proxy_*")):
        reason = "proxy-space training is finished"
        yield from _find_checkpoints(directory, names.PROXY_SPACE, reason)
    for directory in sorted(expdir.glob(f"*/{PHASE_DIRECTORY_PREFIX}*")):
        if not is_locked(directory.parent):
            yield from _find_checkpoints(directory, names.PHASE, "the phase is finished")
    if include_checkpoints:
        for directory in experiment_directories:
            reason = "needed only to train for more epochs"
            yield from _find_checkpoints(directory, names.CAPTIONER, reason)
    # A running experiment may be about to use any feature store.
    if not any(is_locked(directory) for directory in experiment_directories):
        reason = f"no experiment in {expdir} was trained on it; stage 2 can rebuild it"
        for directory in _find_unused_feature_stores(dumpdir, experiment_directories):
            yield RemovablePath(directory, _list_feature_store_files(directory), reason)


def _find_checkpoints(directory: Path, artifact_name: str, reason: str) -> Iterator[RemovablePath]:
    """Yield a finished training's optimizer checkpoint and the epochs that no link refers to."""
    manifest = read_manifest(directory, artifact_name)
    if manifest is None or not manifest.is_complete or is_locked(directory):
        return
    link_targets = {path.resolve().name for path in directory.iterdir() if path.is_symlink()}
    for path in [*list_trained_epoch_files(directory), *directory.glob("checkpoint.pth")]:
        if path.name not in link_targets:
            yield RemovablePath(path, [path], reason)


def _list_feature_store_files(directory: Path) -> list[Path]:
    """Return the files that stage 2 wrote in a feature store, with the manifests last."""
    array_paths = [
        path for path in directory.glob("arrays/*.npy") if _ARRAY_FILE.fullmatch(path.name)
    ]
    return [
        *array_paths,
        *(path for pattern in _STORE_PATTERNS for path in directory.glob(pattern)),
    ]


def _find_unused_feature_stores(
    dumpdir: Path, experiment_directories: Sequence[Path]
) -> Iterator[Path]:
    used_names: set[str] = set()
    for directory in experiment_directories:
        table_path = directory / "inputs" / "valid_feats.scp"
        if table_path.exists():
            # Each value is `<dumpdir>/<store>/arrays/<audio hash>.npy`.
            array_paths = read_kaldi_table(table_path).values()
            used_names.update(Path(path).parents[1].name for path in array_paths)
    for directory in sorted(dumpdir.glob("features_*")):
        is_feature_store = any(directory.glob(f"audio_*/{names.FEATURES}{MANIFEST_SUFFIX}"))
        is_unused = directory.name not in used_names
        if is_feature_store and is_unused and not is_locked(directory / "arrays"):
            yield directory
