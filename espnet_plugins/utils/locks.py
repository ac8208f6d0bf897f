"""File locks that give one process at a time write access to a directory."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.filesystem import remove_temporary_files

logger = logging.getLogger(__name__)


@contextmanager
def lock_directory(directory: Path, lock_name: str = ".lock", wait: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, and remove the temporary files of killed writers.

    The operating system releases the lock when the process ends, even after a SIGKILL.

    Args:
        directory: The directory to lock. It is created if it does not exist.
        lock_name: The name of the lock file in `directory`. `is_locked` looks for `.*lock`.
        wait: Whether to block while another process holds the lock.

    Raises:
        CfsrError: If `wait` is false and another process holds the lock.
    """
    from filelock import FileLock, Timeout  # Slow to import, and scoring does not need it.

    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / lock_name)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise CfsrError(
                f"{directory}: another run is using this experiment; wait until it has finished"
            ) from None
        logger.info("Waiting for another run that is writing %s", directory)
        lock.acquire()
    try:
        remove_temporary_files(directory)
        yield
    finally:
        lock.release()


def is_locked(directory: Path) -> bool:
    """Return whether a running process holds any lock file in `directory`."""
    from filelock import FileLock, Timeout

    try:
        for lock_path in directory.glob(".*lock"):
            with FileLock(lock_path, blocking=False):
                pass
    except Timeout:
        return True
    except OSError:
        return False  # The lock file is read-only, so no run of this user can hold it.
    return False
