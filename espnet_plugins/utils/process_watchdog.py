"""Run a command, and terminate it when a pipe is closed.

Usage: `python process_watchdog.py FD COMMAND...`, where FD is the read end of the pipe.

The parent process holds the write end. The operating system closes it when the parent ends, so
the command is terminated even if the parent receives a SIGKILL.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

_GRACE_PERIOD_SECONDS = 10  # between SIGTERM and SIGKILL
_SIGNAL_EXIT_CODE_BASE = 128  # A shell reports termination by signal N as 128 + N.


def main() -> int:
    """Run the command in `sys.argv` and return its exit code."""
    pipe_descriptor = int(sys.argv[1])
    # A new process group lets one signal reach the command and the workers that it spawns.
    process = subprocess.Popen(sys.argv[2:], process_group=0)
    threading.Thread(
        target=_terminate_on_pipe_close, args=(pipe_descriptor, process.pid), daemon=True
    ).start()
    return_code = process.wait()
    _signal_group(process.pid, signal.SIGKILL)
    return _SIGNAL_EXIT_CODE_BASE - return_code if return_code < 0 else return_code


def _terminate_on_pipe_close(pipe_descriptor: int, group_id: int) -> None:
    """Block until the pipe is closed, then terminate the process group."""
    os.read(pipe_descriptor, 1)
    # SIGTERM lets torchrun and srun stop their workers, which are outside this process group.
    _signal_group(group_id, signal.SIGTERM)
    time.sleep(_GRACE_PERIOD_SECONDS)
    _signal_group(group_id, signal.SIGKILL)


def _signal_group(group_id: int, signal_number: int) -> None:
    """Send a signal to a process group, if it still exists."""
    # macOS raises PermissionError if the group contains only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal_number)


if __name__ == "__main__":
    sys.exit(main())
