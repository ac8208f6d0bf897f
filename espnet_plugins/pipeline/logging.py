"""Log handlers: the terminal shows this package's messages, and log files also get ESPnet's."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class _SilentFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Print no traceback. On a full disk, the stage's next write raises a clearer error."""


@contextmanager
def log_to_terminal() -> Iterator[None]:
    """Send the messages of `espnet_plugins` to stderr within the context."""
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(logging.Filter("espnet_plugins"))
    with _attach_handler(handler):
        yield


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Append all messages to `path` within the context, and any exception that ends it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _SilentFileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    try:
        with _attach_handler(handler):
            yield
    except Exception as error:
        handler.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": str(error)}))
        raise
    finally:
        with suppress(OSError):
            handler.close()


@contextmanager
def _attach_handler(handler: logging.Handler) -> Iterator[None]:
    """Attach `handler` to the root logger, at level INFO, within the context."""
    root_logger = logging.getLogger()
    previous_level = root_logger.level
    root_logger.setLevel(logging.INFO)
    root_logger.addHandler(handler)
    try:
        yield
    finally:
        root_logger.setLevel(previous_level)
        root_logger.removeHandler(handler)
