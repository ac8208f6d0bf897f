"""The part of stage 7 that trains the config's `phases`, each in `exp/<tag>/phase_<name>`."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.config.serialization import ConfigDict
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.training import PHASE_DIRECTORY_PREFIX, TrainingArtifact
from espnet_plugins.training.config import get_phase_settings

type TrainFunction = Callable[[CaptionerSettings, ConfigDict, str], None]

logger = logging.getLogger(__name__)


def train_phases(
    settings: CaptionerSettings, derived_arguments: ConfigDict, train: TrainFunction
) -> list[str]:
    """Train each of `settings.phases` that is not complete, in order.

    Args:
        settings: The captioner's settings.
        derived_arguments: The task arguments that are not settings, such as `output_dir`.
        train: Trains a phase, given its settings, its arguments and the name of its task.

    Returns:
        The path of each phase's weights, in order.
    """
    weight_paths: list[str] = []
    for name, phase in settings.phases.items():
        logger.info("Phase %s", name)
        phase_settings = get_phase_settings(settings, name)
        directory = Path(derived_arguments["output_dir"], f"{PHASE_DIRECTORY_PREFIX}{name}")
        phase_arguments = {
            **derived_arguments,
            "output_dir": str(directory),
            "earlier_phases": list(weight_paths),
        }
        train_phase = partial(train, phase_settings, phase_arguments, phase["task"])
        weight_path = directory / str(phase_settings.inference_model)
        _train_unless_complete(weight_path, train_phase)
        weight_paths.append(str(weight_path))
    if weight_paths:
        logger.info("Final phase")
    return weight_paths


def _train_unless_complete(weight_path: Path, train_phase: Callable[[], None]) -> None:
    """Call `train_phase`, which writes `weight_path`, unless an earlier call has returned."""
    directory = weight_path.parent

    def train_weights() -> list[Path]:
        train_phase()
        return [weight_path]

    # The captioner's manifest in the parent directory already covers the corpus and the settings.
    TrainingArtifact(
        stage=7, name=names.PHASE, directory=directory, dependencies={}, build=train_weights
    ).build_if_stale()
