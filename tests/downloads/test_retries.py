"""Retries, resumption and verification of downloads from a fault-injecting loopback server."""

import hashlib
import random
import socket
import time
from dataclasses import dataclass
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from support.http_server import QuietRequestHandler, serve_http

from espnet_plugins import CfsrError
from espnet_plugins.downloads.http import download_file
from espnet_plugins.downloads.zenodo import ZenodoRecord

CONTENT = b"PK" + random.Random(0).randbytes(200_000)
CONTENT_MD5 = hashlib.md5(CONTENT).hexdigest()
CONTENT_SHA256 = hashlib.sha256(CONTENT).hexdigest()
HTML_PAGE = b"\n<!DOCTYPE html><html>Down for maintenance</html>"


@dataclass(frozen=True)
class Response:
    """The server's behavior for one request. The defaults give a correct response."""

    status: int | None = None  # If set, the body is empty.
    retry_after: str | None = None
    body: bytes = CONTENT
    max_bytes: int | None = None  # The connection closes after this many bytes of the body.
    supports_range: bool = True
    disconnects: bool = False  # The connection closes before the status line.


class FaultInjectingHandler(QuietRequestHandler):
    """Answer with the next of `server.responses`, or correctly once they are exhausted."""

    def do_GET(self):
        response = self.server.responses.pop(0) if self.server.responses else Response()
        # Zenodo has blocked the default user agents of these libraries.
        if any(name in self.headers["User-Agent"].lower() for name in ("python", "pooch")):
            response = Response(status=403)
        if response.disconnects:
            return
        if response.status:
            self.send_empty_response(response.status, response.retry_after)
        else:
            self.send_content(response)

    def send_empty_response(self, status, retry_after=None):
        self.send_response(status)
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.send_header("Content-Length", 0)
        self.end_headers()

    def send_content(self, response):
        offset = 0
        if response.supports_range and "Range" in self.headers:
            offset = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        body = response.body[offset:]
        if not body:
            self.send_empty_response(416)
            return
        self.send_response(206 if offset else 200)
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        transmitted_body = body[: response.max_bytes]
        self.server.transmitted_bytes += len(transmitted_body)
        self.wfile.write(transmitted_body)


@pytest.fixture(autouse=True)
def sleep_durations(monkeypatch):
    """The durations that the downloader passes to `time.sleep`, which returns immediately."""
    durations = []
    fake_time = SimpleNamespace(sleep=durations.append)
    monkeypatch.setattr("espnet_plugins.downloads.http.time", fake_time)
    return durations


@pytest.fixture
def server():
    with serve_http(FaultInjectingHandler, responses=[], transmitted_bytes=0) as server:
        yield server


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "weights.pth"


def find_partial_files(output_path):
    return list(output_path.parent.glob(".*.partial"))


@pytest.mark.parametrize("checksum", [CONTENT_MD5, None, f"sha256:{CONTENT_SHA256}"])
def test_download_file_retries_transient_errors_and_transfers_each_byte_once(
    server, sleep_durations, output_path, checksum
):
    server.responses = [
        Response(disconnects=True),
        Response(status=429, retry_after="37"),
        Response(status=504, retry_after="malformed"),
        *[Response(max_bytes=9_000)] * 20,
        Response(status=503, retry_after=formatdate(time.time() + 100, usegmt=True)),
    ]
    download_file(server.url, checksum, output_path)
    assert output_path.read_bytes() == CONTENT
    assert server.transmitted_bytes == len(CONTENT)
    nonzero_durations = [duration for duration in sleep_durations if duration]
    assert nonzero_durations == [1, 37, 4, pytest.approx(100, abs=10)]
    assert not find_partial_files(output_path)


@pytest.mark.parametrize(
    "fatal_response",
    [Response(status=404), Response(body=HTML_PAGE, supports_range=False)],
    ids=["404", "HTML page"],
)
def test_zenodo_download_resumes_after_failed_run(server, tmp_path, output_path, fatal_response):
    record = ZenodoRecord(record=1, gigabytes=0, files={output_path.name: CONTENT_MD5})
    server.responses = [Response(max_bytes=190_000), fatal_response]
    with pytest.raises(CfsrError, match=r"the download failed .*(404|HTML page)"):
        record.download(server.url, tmp_path)
    assert not output_path.exists()

    server.transmitted_bytes = 0
    record.download(server.url, tmp_path)
    assert output_path.read_bytes() == CONTENT
    assert server.transmitted_bytes == len(CONTENT) - 190_000


def test_download_file_restarts_if_server_ignores_range(server, output_path):
    server.responses = [Response(max_bytes=5_000), Response(supports_range=False)]
    download_file(server.url, None, output_path)
    assert output_path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    "partial_content",
    [bytes(1_000), bytes(300_000), CONTENT],
    ids=["corrupt", "too long", "complete"],
)
def test_download_file_recovers_from_any_partial_file(server, output_path, partial_content):
    server.responses = [Response(max_bytes=10), Response(status=404)]
    with pytest.raises(CfsrError, match="404"):
        download_file(server.url, CONTENT_MD5, output_path)
    [partial_path] = find_partial_files(output_path)
    partial_path.write_bytes(partial_content)
    download_file(server.url, CONTENT_MD5, output_path)
    assert output_path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("responses", "checksum", "expected_message"),
    [
        ([Response(body=HTML_PAGE)], None, "an HTML page"),
        ([Response(body=CONTENT[:-1])], CONTENT_MD5, "the checksum is not"),
        ([Response(status=200)], None, "the file is empty"),
        ([Response(status=500)] * 7, None, "returned 500"),
        ([Response(status=429, retry_after="7200")], None, "Retry-After 7200 s"),
    ],
)
def test_download_file_leaves_no_file_after_invalid_response(
    server, output_path, responses, checksum, expected_message
):
    server.responses = list(responses)
    with pytest.raises(CfsrError, match=expected_message):
        download_file(server.url, checksum, output_path)
    assert not output_path.exists()
    assert not find_partial_files(output_path)


@pytest.mark.parametrize(
    ("invalid_content", "checksum", "expected_message"),
    [(HTML_PAGE, None, "an HTML page"), (CONTENT[:99], CONTENT_MD5, "the checksum is not")],
    ids=["HTML page", "truncated"],
)
def test_zenodo_download_verifies_existing_file_without_overwriting_it(
    server, tmp_path, output_path, invalid_content, checksum, expected_message
):
    record = ZenodoRecord(record=1, gigabytes=0, files={output_path.name: checksum})
    output_path.write_bytes(invalid_content)
    assert record.find_missing_files(tmp_path) == [output_path.name]
    with pytest.raises(CfsrError, match=f"weights.pth: .*{expected_message}"):
        record.download(server.url, tmp_path)
    assert output_path.read_bytes() == invalid_content

    output_path.write_bytes(CONTENT)
    download_file(server.url, checksum, output_path)
    assert record.find_missing_files(tmp_path) == []
    assert server.transmitted_bytes == 0


def test_download_file_does_not_retry_refused_connection(sleep_durations, output_path):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))  # It does not listen, so connections are refused.
        _, port = bound_socket.getsockname()
        with pytest.raises(CfsrError, match=r"the download failed .*refused"):
            download_file(f"http://127.0.0.1:{port}", None, output_path)
    assert sleep_durations == []
