"""Downloads of EfficientAT checkpoints from a stub server on the loopback interface."""

import io

import pytest
import torch
from support.http_server import QuietRequestHandler, serve_http

from espnet_plugins import CfsrError
from espnet_plugins.downloads.pretrained_weights import WEIGHT_URLS, fetch_pretrained_weights
from espnet_plugins.models.efficientat import Tagger

FILE_NAME = "mn04_as_mAP_432.pt"


class CheckpointHandler(QuietRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.body)


def serialize_weights(state_dict):
    buffer = io.BytesIO()
    torch.save(state_dict, buffer)
    return buffer.getvalue()


def overwrite_middle_bytes(content):
    offset = len(content) // 2
    return content[:offset] + b"\x55" * 99 + content[offset + 99 :]


@pytest.fixture(scope="module")
def checkpoint_bytes():
    return serialize_weights(Tagger("mn04").state_dict())


@pytest.fixture
def server(checkpoint_bytes, tmp_path, monkeypatch):
    """A server of randomly initialized mn04 weights. The cache directory is `tmp_path`."""
    with serve_http(CheckpointHandler, body=checkpoint_bytes, request_count=0) as server:
        monkeypatch.setitem(WEIGHT_URLS, "mn04", f"{server.url}/{FILE_NAME}")
        monkeypatch.setenv("CFSR_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("MN04_WEIGHTS", raising=False)
        yield server


def test_fetch_pretrained_weights_downloads_once(server):
    Tagger.from_pretrained("mn04")
    assert fetch_pretrained_weights("mn04").read_bytes() == server.body
    assert server.request_count == 1


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda _: b"<html>", "an HTML page"),
        (lambda content: content[: len(content) // 2], "not a valid checkpoint"),
        (overwrite_middle_bytes, "not a valid checkpoint"),
        (lambda _: serialize_weights({"weight": torch.ones(1)}), "do not match the model"),
    ],
    ids=["login page", "truncated", "modified bytes", "other model"],
)
def test_fetch_pretrained_weights_does_not_cache_invalid_download(
    server, tmp_path, corrupt, expected_message
):
    server.body = corrupt(server.body)
    with pytest.raises(CfsrError, match=expected_message):
        Tagger.from_pretrained("mn04")
    assert not list((tmp_path / "weights").iterdir())


def test_fetch_pretrained_weights_offline_error_gives_url_and_path(server, tmp_path):
    server.shutdown()
    server.server_close()
    cached_path = tmp_path / "weights" / FILE_NAME
    with pytest.raises(CfsrError) as error_info:
        fetch_pretrained_weights("mn04")
    message = str(error_info.value)
    assert f"Download {server.url}/{FILE_NAME}\n" in message
    assert f"save it as {cached_path}, or set MN04_WEIGHTS" in message

    cached_path.write_bytes(server.body)
    Tagger.from_pretrained("mn04")


def test_fetch_pretrained_weights_rejects_variable_naming_missing_file(server, monkeypatch):
    monkeypatch.setenv("MN04_WEIGHTS", "missing.pt")
    with pytest.raises(CfsrError, match=r"MN04_WEIGHTS: missing\.pt is not a file"):
        fetch_pretrained_weights("mn04")
    assert server.request_count == 0
