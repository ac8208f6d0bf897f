"""Crash recovery for the files of ESPnet's trainer, and the history that they contain.

After each epoch, ESPnet writes `checkpoint.pth`, then `<epoch>epoch.pth`, then the symbolic links,
and finally deletes older epochs. None of these writes is atomic, but a complete `checkpoint.pth`
is sufficient to repeat all that follow it.
"""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from espnet2.main_funcs.average_nbest_models import average_nbest_models
from espnet2.train.reporter import Reporter

from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.state_dicts import read_checkpoint
from espnet_plugins.utils.filesystem import atomic_path, remove_temporary_files

CHECKPOINT_FILE = "checkpoint.pth"
_BACKUP_FILE = "checkpoint.spare.pth"

# The trainer reports a score of 0 as a positive value of at most `MAX_TIE_BREAK_SCORE` that
# decreases with the loss. `read_history` converts it back to 0.
SCORE_NAMES = ("cider_d", "r_at_1", "r_at_10")
MAX_TIE_BREAK_SCORE = 1e-30


def back_up_checkpoint(directory: Path) -> None:
    """Copy `checkpoint.pth`, if it exists. Call this before ESPnet overwrites it."""
    if (directory / CHECKPOINT_FILE).exists():
        with atomic_path(directory / _BACKUP_FILE) as temporary_path:
            shutil.copyfile(directory / CHECKPOINT_FILE, temporary_path)


def remove_backup_checkpoint(directory: Path) -> None:
    """Delete the copy that `back_up_checkpoint` made, if it exists."""
    (directory / _BACKUP_FILE).unlink(missing_ok=True)


def repair_checkpoint(directory: Path, criteria: Sequence[Sequence[str]]) -> None:
    """Restore a consistent set of files after training was killed.

    A corrupt checkpoint is replaced by its backup. The last epoch's weights and the links to the
    latest and best epochs are then written again.

    Args:
        directory: The trainer's output directory.
        criteria: `best_model_criterion`, as (phase, statistic, mode) triples.

    Raises:
        CfsrError: If there are trained weights, but neither a valid checkpoint nor a valid backup.
    """
    remove_temporary_files(directory)
    checkpoint = _recover_checkpoint(directory)
    if checkpoint is None:
        return
    reporter = _load_reporter(checkpoint)
    last_epoch = reporter.get_epoch()
    write_weights(directory / f"{last_epoch}epoch.pth", checkpoint["model"])
    _link_to_epoch(directory / "latest.pth", last_epoch)
    for phase, statistic, mode in criteria:
        if reporter.has(phase, statistic):
            best_epoch = reporter.get_best_epoch(phase, statistic, mode)
            _link_to_epoch(directory / f"{phase}.{statistic}.best.pth", best_epoch)


def write_weights(path: Path, weights: Mapping[str, torch.Tensor]) -> None:
    """Write a state dict atomically with `torch.save`."""
    # Given a path, torch would store the temporary file's name inside the archive.
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(weights, file)


def average_available_checkpoints(
    directory: Path, criteria: Sequence[Sequence[str]], requested_count: int
) -> None:
    """Average all epochs if there are fewer than `requested_count` (`keep_nbest_models`).

    In that case, ESPnet links `*.ave.pth` to the best epoch without averaging.
    """
    reporter = _load_reporter(read_checkpoint(directory / CHECKPOINT_FILE))
    epoch_count = reporter.get_epoch()
    if 1 < epoch_count < requested_count:
        average_nbest_models(directory, reporter, criteria, epoch_count)


def read_history(directory: Path) -> list[dict[str, float]]:
    """Return one row for each epoch, with `epoch` and keys such as `valid_loss`."""
    reporter = _load_reporter(read_checkpoint(directory / CHECKPOINT_FILE))
    history = []
    for epoch, stats_by_phase in reporter.stats.items():
        row = {"epoch": epoch}
        for phase, stats in stats_by_phase.items():
            for name, value in stats.items():
                row[f"{phase}_{name}"] = _convert_statistic(name, value)
        history.append(row)
    return history


def _recover_checkpoint(directory: Path) -> dict[str, Any] | None:
    """Read the checkpoint or else its backup. Return None if no epoch has been saved."""
    checkpoint_path = directory / CHECKPOINT_FILE
    backup_path = directory / _BACKUP_FILE
    try:
        return read_checkpoint(checkpoint_path)
    except CfsrError:
        if backup_path.exists():
            backup_path.replace(checkpoint_path)
            return read_checkpoint(checkpoint_path)
        if any(directory.glob("*epoch.pth")):
            raise  # a kill cannot cause this state, and restarting would overwrite trained weights
        checkpoint_path.unlink(missing_ok=True)
        return None


def _convert_statistic(name: str, value: Any) -> float:
    """Convert a duration to seconds, and a tie-break score to 0."""
    if name == "time":
        return value.total_seconds()
    if name in SCORE_NAMES and value <= MAX_TIE_BREAK_SCORE:
        return 0.0
    return value


def _load_reporter(checkpoint: Mapping[str, Any]) -> Reporter:
    """Rebuild the reporter, which has the statistics of all epochs, from `checkpoint`."""
    reporter = Reporter()
    reporter.load_state_dict(checkpoint["reporter"])
    return reporter


def _link_to_epoch(link_path: Path, epoch: int) -> None:
    """Point `link_path` at the weights of `epoch`, atomically."""
    with atomic_path(link_path) as temporary_path:
        temporary_path.symlink_to(f"{epoch}epoch.pth")
