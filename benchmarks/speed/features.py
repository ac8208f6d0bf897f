"""Timing of each feature through each interface that offers it, on a small and a large input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.feature_commands import FeatureGroup
from benchmarks.speed.runner import CommandResult, CommandRunner
from espnet_plugins.utils.filesystem import remove_path

INTERFACES: dict[str, Callable[..., CommandResult]] = {
    "run.sh": CommandRunner.run_recipe,
    "cfsr": CommandRunner.run_cfsr,
    "Python": CommandRunner.run_code,
}


@dataclass(frozen=True)
class FeatureTiming:
    """The CPU time of one command, on one thread and including its imports."""

    feature: str
    interface: str
    input_size: str
    cpu_seconds: float


def measure_features(
    group: FeatureGroup, runner: CommandRunner, data_directory: Path, work_directory: Path
) -> Iterator[FeatureTiming]:
    """Run and time the commands of `group`. `work_directory` is deleted first."""
    remove_path(work_directory)
    for size in group.sizes:
        directory = work_directory / str(size)
        directory.mkdir(parents=True)
        for command in group.generate_commands(data_directory, directory, size):
            result = INTERFACES[command.interface](
                runner, *command.arguments, OMP_NUM_THREADS=1, CFSR_CACHE=directory / "cache"
            )
            input_size = f"{size:,} {group.unit}"
            yield FeatureTiming(command.feature, command.interface, input_size, result.cpu_seconds)
