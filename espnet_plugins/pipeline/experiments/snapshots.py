"""Copies of an experiment in its own subdirectories, made before `max_epoch` changes.

`until_epoch<N>` is a completed run with its results, and `interrupted_epoch<N>` is an incomplete
one. Only files that cfsr wrote are copied, moved or deleted.
"""

import filecmp
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from espnet_plugins.inference.loading.experiment import (
    CARD_FILE,
    CONFIG_FILE,
    FALLBACK_FILE,
    FRONTEND_FILE,
)
from espnet_plugins.inference.loading.training_audio import TRAINING_AUDIO_FILE
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.manifest import MANIFEST_SUFFIX, read_manifest
from espnet_plugins.pipeline.artifacts.owned_files import (
    get_last_epoch,
    list_owned_files,
    list_selected_weight_files,
    list_trained_epoch_files,
    require_absent,
)
from espnet_plugins.pipeline.artifacts.training import PHASE_DIRECTORY_PREFIX
from espnet_plugins.pipeline.experiments.saved_run import RUN_FILE
from espnet_plugins.training.checkpoints import CHECKPOINT_FILE, remove_backup_checkpoint
from espnet_plugins.training.trainer import HISTORY_FILE
from espnet_plugins.utils.filesystem import atomic_path, remove_empty_directories

_COMPLETED_PREFIX = "until_epoch"
_INTERRUPTED_PREFIX = "interrupted_epoch"
_MANIFEST_FILE = f"{names.CAPTIONER}{MANIFEST_SUFFIX}"
_RECORD_FILES = (
    CONFIG_FILE,
    HISTORY_FILE,
    RUN_FILE,
    CARD_FILE,
    FRONTEND_FILE,
    FALLBACK_FILE,
    TRAINING_AUDIO_FILE,
)
_LOG_PATTERNS = ("train.log", "log/stage*.log", "inputs/*.scp")


def list_snapshots(directory: Path) -> list[Path]:
    """Return the snapshots of completed runs in the experiment `directory`."""
    return sorted(path.parent for path in directory.glob(f"{_COMPLETED_PREFIX}*/{_MANIFEST_FILE}"))


def move_results_to_snapshot(directory: Path, max_epoch: int) -> Path:
    """Copy a completed run to a snapshot, move its outputs of stages 8 to 10 there, and return it.

    If the process is killed, another call completes the same snapshot.
    """
    manifest = read_manifest(directory, names.CAPTIONER)
    for snapshot_directory in list_snapshots(directory):
        if read_manifest(snapshot_directory, names.CAPTIONER) == manifest:
            break
    else:
        snapshot_directory = _copy_training(directory, f"{_COMPLETED_PREFIX}{max_epoch}")
    result_paths = _list_result_files(directory)
    for path in result_paths:
        target_path = snapshot_directory / path.relative_to(directory)
        target_path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target_path)
    remove_empty_directories(path.parent for path in result_paths)
    return snapshot_directory


def move_interrupted_training(directory: Path, include_phases: bool) -> Path:
    """Move the weights of an incomplete run to a subdirectory, and return it."""
    target_directory = _copy_training(
        directory, f"{_INTERRUPTED_PREFIX}{get_last_epoch(directory)}"
    )
    if include_phases:
        for path in list(
            directory.glob(f"{PHASE_DIRECTORY_PREFIX}*/{names.PHASE}{MANIFEST_SUFFIX}")
        ):
            path.parent.rename(target_directory / path.parent.name)
    remove_backup_checkpoint(directory)
    weight_paths = _list_weight_files(directory)
    (directory / HISTORY_FILE).unlink(missing_ok=True)
    # The checkpoint is deleted last, because the trainer can repair the other files from it.
    for path in reversed(weight_paths):
        path.unlink()
    return target_directory


def restore_snapshot(snapshot_directory: Path, include_results: bool) -> None:
    """Copy a snapshot back to its experiment directory.

    Raises:
        CfsrError: If a user's file has the name of a restored result.
    """
    directory = snapshot_directory.parent
    result_paths = _list_result_files(snapshot_directory) if include_results else []
    for path in result_paths:
        target_path = directory / path.relative_to(snapshot_directory)
        if target_path.exists() and not filecmp.cmp(path, target_path, shallow=False):
            require_absent([target_path])
    # The manifest is copied last, so the run is incomplete until all other files are restored.
    paths = [*_list_weight_files(snapshot_directory), *result_paths]
    _copy_files([*paths, *_list_record_files(snapshot_directory)], snapshot_directory, directory)


def _copy_training(directory: Path, name: str) -> Path:
    """Copy the files of stage 7, atomically, to the subdirectory `name` or else `<name>_<N>`."""
    candidates = (directory / (name if index == 1 else f"{name}_{index}") for index in count(1))
    target_directory = next(path for path in candidates if not path.exists(follow_symlinks=False))
    log_paths = [path for pattern in _LOG_PATTERNS for path in directory.glob(pattern)]
    paths = [*_list_weight_files(directory), *log_paths, *_list_record_files(directory)]
    with atomic_path(target_directory) as temporary_path:
        _copy_files(paths, directory, temporary_path)
    return target_directory


def _copy_files(paths: Iterable[Path], source_directory: Path, target_directory: Path) -> None:
    for path in paths:
        with atomic_path(target_directory / path.relative_to(source_directory)) as temporary_path:
            shutil.copy2(path, temporary_path, follow_symlinks=False)


def _list_weight_files(directory: Path) -> list[Path]:
    """Return the checkpoint, the weights of single epochs, and the links and averages, in order."""
    return [
        *directory.glob(CHECKPOINT_FILE),
        *list_trained_epoch_files(directory),
        *list_selected_weight_files(directory),
    ]


def _list_record_files(directory: Path) -> list[Path]:
    """Return the files that describe the weights, with the manifest last."""
    paths = [directory / name for name in (*_RECORD_FILES, _MANIFEST_FILE)]
    return [path for path in paths if path.exists()]


def _list_result_files(directory: Path) -> list[Path]:
    """Return the outputs of stages 8 to 10, which further training makes stale."""
    artifacts = [(directory, names.PACKED_MODEL), (directory, names.REPORT)]
    for decode_directory in sorted(directory.glob("decode_*/")):
        artifacts += [(decode_directory, names.SCORES), (decode_directory, names.PREDICTIONS)]
    return [path for artifact in artifacts for path in list_owned_files(*artifact)]
