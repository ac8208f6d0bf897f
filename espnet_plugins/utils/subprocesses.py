"""Child processes that are terminated when this process ends."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

_WATCHDOG_SCRIPT = Path(__file__).with_name("process_watchdog.py")


def spawn_supervised(
    command: Sequence[str | Path], **popen_options: Any
) -> AbstractContextManager[subprocess.Popen]:
    """Run `command`, and terminate it and its descendants when the block exits.

    Except on Windows, they are also terminated if this process is killed.

    Args:
        command: The program and its arguments.
        **popen_options: Keyword arguments of `subprocess.Popen`, such as `stdout` and `env`.

    Returns:
        A context manager for a process with the command's standard streams and exit code.
    """
    spawn = _spawn_on_windows if sys.platform == "win32" else _spawn_with_watchdog
    return spawn(command, **popen_options)


@contextmanager
def _spawn_on_windows(
    command: Sequence[str | Path], **popen_options: Any
) -> Iterator[subprocess.Popen]:
    """Run `command` directly, since Windows has neither `pass_fds` nor POSIX process groups."""
    program, *arguments = command
    # Unlike `Popen`, `which` finds a script such as `mvn.cmd` by the name `mvn`.
    with subprocess.Popen(
        [shutil.which(program) or program, *arguments], **popen_options
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                taskkill_command = ["taskkill", "/F", "/T", "/PID", str(process.pid)]
                subprocess.run(taskkill_command, capture_output=True, check=False)


@contextmanager
def _spawn_with_watchdog(
    command: Sequence[str | Path], **popen_options: Any
) -> Iterator[subprocess.Popen]:
    """Run `command` under `process_watchdog.py`, and yield the watchdog process."""
    read_descriptor, write_descriptor = os.pipe()
    watchdog_command = [sys.executable, "-I", "-S", str(_WATCHDOG_SCRIPT), str(read_descriptor)]
    # The watchdog has its own process group, so that it survives a SIGKILL to this process's group.
    with subprocess.Popen(
        [*watchdog_command, *command], pass_fds=[read_descriptor], process_group=0, **popen_options
    ) as process:
        os.close(read_descriptor)
        try:
            yield process
        finally:
            os.close(write_descriptor)
