"""Progress bars on stderr."""

import io
import math
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, TextIO

from tqdm import tqdm

_TERMINAL_DELAY_SECONDS = 1
_LOG_FILE_DELAY_SECONDS = 60


def track_progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Iterate over `items` with a progress bar. Pass `total` if `items` has no length."""
    return tqdm(items, desc=label, total=total, **_get_tqdm_options())


def create_progress_bar(label: str, total: float | None, unit: str) -> tqdm:
    """Return a progress bar that the caller updates. `total` is None or infinite if unknown."""
    rounded_total = round(total) if total and math.isfinite(total) else None
    options = _get_tqdm_options()
    if sys.stderr.isatty():
        # tqdm does not clear a bar that `ProgressSafeWriter` redraws before its delay has elapsed.
        options["delay"] = 0
    return tqdm(desc=label, total=rounded_total, unit=unit, **options)


class ProgressSafeWriter(io.StringIO):
    """A line-buffered wrapper of a text stream whose output is not overwritten by progress bars."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._partial_line = ""

    def write(self, text: str) -> int:
        """Write and flush all complete lines, buffer the remainder, and return `len(text)`."""
        lines, newline, self._partial_line = (self._partial_line + text).rpartition("\n")
        # `external_write_mode` redraws the bars after each write, which would flood a log file.
        with tqdm.external_write_mode(self._stream) if sys.stderr.isatty() else nullcontext():
            print(lines, end=newline, file=self._stream, flush=True)
        return len(text)


def _get_tqdm_options() -> dict[str, Any]:
    """Return options that hide the bar for short tasks, and update it rarely in a log file."""
    delay_seconds = _TERMINAL_DELAY_SECONDS if sys.stderr.isatty() else _LOG_FILE_DELAY_SECONDS
    return {"leave": False, "delay": delay_seconds, "mininterval": delay_seconds / 4}
