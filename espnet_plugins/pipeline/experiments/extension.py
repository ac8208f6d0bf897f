"""Change an experiment's `max_epoch`: raise it, or lower it while training is incomplete."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.artifacts.artifact import ArtifactStatus
from espnet_plugins.pipeline.artifacts.manifest import Manifest, read_manifest
from espnet_plugins.pipeline.artifacts.owned_files import (
    find_epoch_files,
    get_last_epoch,
    require_absent,
)
from espnet_plugins.pipeline.artifacts.training import TrainingArtifact
from espnet_plugins.pipeline.experiments import snapshots
from espnet_plugins.training.checkpoints import CHECKPOINT_FILE, repair_checkpoint
from espnet_plugins.training.trainer import HISTORY_FILE
from espnet_plugins.utils.filesystem import read_json

_MAX_EPOCH_KEY = "settings.max_epoch"
_PATIENCE_KEY = "settings.patience"
# `--max_epoch` also caps the length of each phase.
_PHASE_MAX_EPOCH_KEY = re.compile(r"settings\.phases\..+\.max_epoch")

logger = logging.getLogger(__name__)


class ExtendableTrainingArtifact(TrainingArtifact):
    """Trained weights that resume from a checkpoint when `max_epoch` changes."""

    @property
    def _max_epoch(self) -> int:
        return self.dependencies["settings"]["max_epoch"]

    def _restore_earlier_build(self) -> bool:
        if not self._is_reduction():
            return False
        self._reduce_epochs()
        return self.get_status() is ArtifactStatus.UP_TO_DATE

    def _prepare_build(self, status: ArtifactStatus) -> None:
        if self._is_reduction():
            return
        manifest = self.read_manifest()
        if manifest is None or not is_extension(
            self.directory, manifest, self.find_changes(manifest), self._max_epoch
        ):
            super()._prepare_build(status)
        elif manifest.is_complete:
            new_epochs = range(get_last_epoch(self.directory) + 1, self._max_epoch + 1)
            epoch_files = find_epoch_files(self.directory)
            require_absent(path for epoch, path in epoch_files.items() if epoch in new_epochs)
            snapshot = snapshots.move_results_to_snapshot(self.directory, _get_max_epoch(manifest))
            logger.info("Resuming from the last epoch. The earlier result is in %s", snapshot)

    def _describe_fix(self, status: ArtifactStatus) -> str:
        if self._is_reduction():
            return f"Run stage {self.stage} with this max_epoch first."
        return super()._describe_fix(status)

    def _is_reduction(self) -> bool:
        manifest = self.read_manifest()
        if manifest is None:
            return False
        return is_reduction(manifest, self.find_changes(manifest), self._max_epoch)

    def _reduce_epochs(self) -> None:
        """Return to the latest saved state that has at most `max_epoch` epochs."""
        settings = self.dependencies["settings"]
        if (self.directory / CHECKPOINT_FILE).exists():
            repair_checkpoint(self.directory, settings["best_model_criterion"])
        last_epoch = get_last_epoch(self.directory)
        snapshot_epoch, snapshot = max(self._find_usable_snapshots().items(), default=(0, None))
        # A phase without its own `max_epoch` has been trained for the earlier number of epochs.
        has_longer_phases = snapshot is None and any(
            "max_epoch" not in phase for phase in settings["phases"].values()
        )
        if last_epoch > self._max_epoch or has_longer_phases:
            kept_directory = snapshots.move_interrupted_training(self.directory, has_longer_phases)
            logger.info("The interrupted run is in %s", kept_directory)
        elif snapshot_epoch < self._max_epoch and last_epoch >= snapshot_epoch:
            return
        if snapshot is None:
            logger.info("No checkpoint fits max_epoch %d, so training restarts", self._max_epoch)
        else:
            snapshots.restore_snapshot(snapshot, include_results=snapshot_epoch == self._max_epoch)
            logger.info("Restored %s", snapshot)

    def _find_usable_snapshots(self) -> dict[int, Path]:
        """Return the snapshots that are up to date or can be extended, by their `max_epoch`."""
        usable_snapshots = {}
        for directory in snapshots.list_snapshots(self.directory):
            manifest = read_manifest(directory, self.name)
            assert manifest is not None
            changed_keys = self.find_changes(manifest)
            is_extendable = (
                _has_only_epoch_changes(changed_keys)
                and _get_max_epoch(manifest) < self._max_epoch
                and (directory / CHECKPOINT_FILE).exists()
            )
            if is_extendable or not changed_keys:
                usable_snapshots[_get_max_epoch(manifest)] = directory
        return usable_snapshots


def is_reduction(manifest: Manifest, changed_keys: Collection[str], max_epoch: int) -> bool:
    """Return whether training is incomplete and only a lower `max_epoch` is requested.

    The arguments are those of `is_extension`.
    """
    main_keys = [key for key in changed_keys if not _PHASE_MAX_EPOCH_KEY.fullmatch(key)]
    return (
        not manifest.is_complete
        and _has_only_epoch_changes(main_keys)
        and max_epoch < _get_max_epoch(manifest)
    )


def is_extension(
    directory: Path, manifest: Manifest, changed_keys: Collection[str], max_epoch: int
) -> bool:
    """Return whether the only change is a higher `max_epoch`, with or without another `patience`.

    Args:
        directory: The experiment's directory.
        manifest: The manifest of its captioner.
        changed_keys: The dotted keys of the dependencies that differ from `manifest`.
        max_epoch: The requested number of epochs.

    Raises:
        CfsrError: If that is the only change but training cannot continue, because the checkpoint
            has been deleted or early stopping ended it.
    """
    if not _has_only_epoch_changes(changed_keys):
        return False
    previous_max_epoch = _get_max_epoch(manifest)
    if max_epoch < previous_max_epoch:
        return False
    if manifest.is_complete:
        if not (directory / CHECKPOINT_FILE).exists():
            raise CfsrError(
                f"{directory}: raising max_epoch to {max_epoch} requires {CHECKPOINT_FILE}, which "
                "has been deleted. Fine-tune the model with --init_model and another --tag."
            )
        epoch_count = len(read_json(directory / HISTORY_FILE))
        if epoch_count < previous_max_epoch and _PATIENCE_KEY not in changed_keys:
            raise CfsrError(
                f"{directory}: training stopped early at epoch {epoch_count}, so raising max_epoch "
                "has no effect; raise patience too"
            )
    return True


def _get_max_epoch(manifest: Manifest) -> int:
    return manifest.get_dependencies()["settings"]["max_epoch"]


def _has_only_epoch_changes(changed_keys: Collection[str]) -> bool:
    return set(changed_keys) - {_PATIENCE_KEY} == {_MAX_EPOCH_KEY}
