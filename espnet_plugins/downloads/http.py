"""Atomic HTTP downloads with checksum verification, retries and resumption."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.hashing import hash_file, hash_json

# requests, urllib3, tqdm and filelock are imported where they are used: they are slow to import,
# and verifying an existing file does not need them.
if TYPE_CHECKING:
    import requests

logger = logging.getLogger(__name__)

_REQUEST_HEADERS = {
    # Zenodo has blocked the default user agents of HTTP libraries.
    "User-Agent": "cfsr (audio captioning for ESPnet)",
    # Byte ranges must refer to the uncompressed file.
    "Accept-Encoding": "identity",
}
_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 120
_BACKOFF_SECONDS = (1, 2, 4, 8, 15, 30)  # after each consecutive attempt that made no progress
_MAX_RETRY_AFTER_SECONDS = 900
_RETRYABLE_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_CHUNK_BYTES = 2**20
_HTML_PROBE_BYTES = 512
_HTML_MESSAGE = "the content is an HTML page, not the requested file"


class _TransientDownloadError(Exception):
    """A failure that a retry may resolve.

    Attributes:
        retry_after_seconds: The delay requested by the server's Retry-After header, if any.
        was_connected: Whether a connection to the server was established.
    """

    def __init__(
        self, cause: object, retry_after_seconds: float | None = None, was_connected: bool = True
    ) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds
        self.was_connected = was_connected


def download_file(url: str, checksum: str | None, path: Path) -> None:
    """Download `url` to `path`, or only verify `path` if it already exists.

    An interrupted download is resumed by the next call.

    Args:
        url: The address of the file.
        checksum: A hexadecimal MD5, "<algorithm>:<hexadecimal hash>", or None if unknown.
        path: The destination, which is created only once the download has been verified.

    Raises:
        CfsrError: If the download fails, or the existing file is invalid. An existing file is
            never overwritten.
    """
    if not path.exists():
        # The suffix differs from `atomic_path`'s, so `remove_temporary_files` keeps this file.
        partial_path = path.with_name(f".{hash_json(checksum or url)}.partial")
        with _lock_download(partial_path.with_suffix(".lock")):
            if not path.exists():  # Another process may have downloaded it in the meantime.
                _download_and_verify(url, checksum, partial_path, path.name)
                partial_path.replace(path)
                return
    if error_message := find_file_error(path, checksum):
        raise CfsrError(f"{path}: {error_message}; move or delete the file to download it again")


def find_file_error(path: Path, checksum: str | None) -> str | None:
    """Return the reason why a downloaded file is invalid, or None if it is valid.

    A file is invalid if it is empty, is an HTML page, or does not match `checksum`, whose format
    is described in `download_file`.
    """
    with path.open("rb") as file:
        first_bytes = file.read(_HTML_PROBE_BYTES)
    if not first_bytes:
        return "the file is empty"
    if _is_html(first_bytes):
        return _HTML_MESSAGE
    algorithm, _, expected_hash = (checksum or "").rpartition(":")
    if expected_hash:
        actual_hash = hash_file(path, algorithm or "md5")
        if actual_hash != expected_hash:
            return f"the checksum is not the expected {expected_hash} but {actual_hash}"
    return None


@contextmanager
def _lock_download(lock_path: Path) -> Iterator[None]:
    """Hold the lock of one download.

    `lock_directory` is unsuitable: the caller may already hold it, and it removes the temporary
    files of other writers.
    """
    from filelock import FileLock

    with FileLock(lock_path):
        try:
            yield
        finally:
            # Windows cannot delete an open file. There, filelock deletes it after the release.
            with suppress(FileNotFoundError, PermissionError):
                lock_path.unlink()


def _download_and_verify(url: str, checksum: str | None, partial_path: Path, label: str) -> None:
    """Complete `partial_path` and verify it. An invalid file is deleted."""
    # If a resumed download is invalid, the bytes of the earlier run may be the cause, so it is
    # repeated once from the beginning.
    attempt_count = 2 if partial_path.exists() else 1
    try:
        for _ in range(attempt_count):
            _download_with_retries(url, partial_path, label)
            error_message = find_file_error(partial_path, checksum)
            if error_message is None:
                return
            partial_path.unlink()
        raise CfsrError(error_message)
    except (CfsrError, _TransientDownloadError) as error:
        raise CfsrError(f"{url}: the download failed ({error}). Run again to retry.") from error


def _download_with_retries(url: str, partial_path: Path, label: str) -> None:
    """Complete `partial_path`, retrying at once after progress and with backoff otherwise."""
    max_downloaded_bytes = _get_file_size(partial_path)
    retry_count = 0
    was_connected = False
    while True:
        try:
            _download_remaining_bytes(url, partial_path, label)
            return
        except _TransientDownloadError as error:
            # If no attempt has connected, the machine is probably offline, so fail immediately.
            was_connected |= error.was_connected
            downloaded_bytes = _get_file_size(partial_path)
            if downloaded_bytes > max_downloaded_bytes:
                max_downloaded_bytes = downloaded_bytes
                retry_count = 0
                delay_seconds = 0.0
            elif was_connected and retry_count < len(_BACKOFF_SECONDS):
                delay_seconds = max(_BACKOFF_SECONDS[retry_count], error.retry_after_seconds or 0)
                retry_count += 1
            else:
                raise
            if delay_seconds > _MAX_RETRY_AFTER_SECONDS:
                raise CfsrError(f"{error}, with Retry-After {delay_seconds:.0f} s") from error
            logger.warning("%s: %s; retrying in %.0f s", label, error, delay_seconds)
            time.sleep(delay_seconds)


def _download_remaining_bytes(url: str, partial_path: Path, label: str) -> None:
    """Request the bytes after the end of `partial_path` once, and append them to it."""
    offset = _get_file_size(partial_path)
    with _send_request(url, offset) as response:
        status = response.status_code
        if offset and status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # No bytes remain.
        status_message = f"the server returned {status} {response.reason}"
        if status in _RETRYABLE_CLIENT_STATUSES or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise _TransientDownloadError(status_message, _parse_retry_after(response))
        if status == HTTPStatus.OK:
            offset = 0  # The server ignored the Range header, if there was one.
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
            raise CfsrError(status_message)
        _write_response_body(response, partial_path, offset, label)


def _send_request(url: str, offset: int) -> "requests.Response":
    """Send a streaming GET request for the bytes from `offset` onwards."""
    import requests
    import urllib3

    headers = dict(_REQUEST_HEADERS)
    if offset:
        headers["Range"] = f"bytes={offset}-"
    timeout = (_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS)
    try:
        return requests.get(url, headers=headers, stream=True, timeout=timeout)
    except requests.RequestException as error:
        was_disconnected = any(
            isinstance(cause, urllib3.exceptions.ProtocolError) for cause in error.args
        )
        was_connected = was_disconnected or isinstance(error, requests.ReadTimeout)
        raise _TransientDownloadError(error, was_connected=was_connected) from error


def _parse_retry_after(response: "requests.Response") -> float | None:
    """Return the Retry-After header in seconds, or None if it is missing or malformed."""
    import urllib3

    try:
        return urllib3.Retry().get_retry_after(response.raw)
    except urllib3.exceptions.InvalidHeader:
        return None


def _write_response_body(
    response: "requests.Response", partial_path: Path, offset: int, label: str
) -> None:
    """Stream the body to `partial_path`: append if `offset` is positive, and overwrite if 0."""
    import urllib3
    from tqdm import tqdm

    remaining_bytes = response.raw.length_remaining
    total_bytes = offset + remaining_bytes if remaining_bytes else None
    try:
        # Unlike `read`, `read1` loses no received bytes when the connection is interrupted.
        chunk = response.raw.read1(_CHUNK_BYTES)
        if offset == 0 and _is_html(chunk):
            raise CfsrError(_HTML_MESSAGE)
        progress_bar = tqdm(
            desc=label,
            total=total_bytes,
            initial=offset,
            unit="B",
            unit_scale=True,
            leave=False,
            delay=1,
        )
        with progress_bar, partial_path.open("ab" if offset else "wb") as file:
            while chunk:
                file.write(chunk)
                file.flush()
                progress_bar.update(len(chunk))
                chunk = response.raw.read1(_CHUNK_BYTES)
    except urllib3.exceptions.HTTPError as error:
        raise _TransientDownloadError("the transfer was interrupted") from error


def _is_html(first_bytes: bytes) -> bool:
    """Return whether the content starts with "<", after any byte order mark and whitespace."""
    return first_bytes.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def _get_file_size(path: Path) -> int:
    """Return the size of `path` in bytes, or 0 if it does not exist."""
    return path.stat().st_size if path.exists() else 0
