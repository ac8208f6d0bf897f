"""The interface of a stage."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from espnet_plugins.pipeline.context import RunContext


class Stage(ABC):
    """A numbered step of `run.sh`.

    A stage's constructor takes the earlier stages whose artifacts it reads, and does no work.
    Artifacts are created on first use, because their dependencies include hashes of earlier
    stages' outputs.

    Attributes:
        number: The stage's number in `--stage` and `--stop_stage`.
        title: Its name in the log.
    """

    number: ClassVar[int]
    title: ClassVar[str]

    def __init__(self, context: RunContext) -> None:
        self.context = context

    @property
    def log_path(self) -> Path:
        """The stage's log file."""
        return self.context.experiment_directory / "log" / f"stage{self.number}.log"

    def get_skip_reason(self) -> str | None:
        """Return why this run does not need the stage, or None if it does."""
        return None

    @abstractmethod
    def run(self) -> None:
        """Build each of the stage's artifacts that is not up to date."""
