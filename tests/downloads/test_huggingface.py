"""Downloads with the real Hugging Face client from a stub hub on the loopback interface."""

import hashlib
import json
import os
import subprocess
import sys

import pytest
from support.http_server import QuietRequestHandler, serve_http

COMMIT_HASH = "0123456789" * 4
REPOSITORY_FILES = {"config.json": b"{}", "vocab.txt": b"rain\n"}
# The client reads its environment variables on import, so it runs in a new interpreter.
CLIENT_SCRIPT = """
from huggingface_hub import constants
from espnet_plugins.downloads.huggingface import download_hub_file, resolve_text_model_directory

timeout = constants.HF_HUB_ETAG_TIMEOUT
print({expression})
assert constants.HF_HUB_ETAG_TIMEOUT == timeout, "huggingface_hub was patched"
"""


class HubHandler(QuietRequestHandler):
    """Serve `REPOSITORY_FILES` as the repository lab/model, with one connection per request."""

    def do_HEAD(self):
        self.send_headers()

    def do_GET(self):
        self.wfile.write(self.send_headers())

    def send_headers(self):
        """Send the status and the headers, and return the body."""
        path = self.path.partition("?")[0]
        if "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": hash_bytes(content)}
                for name, content in REPOSITORY_FILES.items()
            ]
            body = json.dumps(entries).encode()
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in REPOSITORY_FILES]
            body = json.dumps(
                {"id": "lab/model", "sha": COMMIT_HASH, "siblings": siblings}
            ).encode()
        else:
            body = REPOSITORY_FILES.get(path.rpartition("/")[2], b"")
        self.send_response(200 if body else 404)
        if not body:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", COMMIT_HASH)
        self.send_header("ETag", hash_bytes(body))
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return body


def hash_bytes(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def evaluate_with_huge_timeout(tmp_path):
    """A function that prints an expression in a client whose timeout overflows `poll`."""
    with serve_http(HubHandler) as server:
        environment = os.environ | {
            "HF_ENDPOINT": server.url,
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_ETAG_TIMEOUT": str(2**31),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }

        def evaluate(expression):
            command = [sys.executable, "-c", CLIENT_SCRIPT.format(expression=expression)]
            return subprocess.run(command, env=environment, capture_output=True, text=True)

        yield evaluate


def test_resolve_text_model_directory_downloads_with_huge_timeout(evaluate_with_huge_timeout):
    process = evaluate_with_huge_timeout(
        "(resolve_text_model_directory('lab/model', with_weights=False) / 'vocab.txt').read_bytes()"
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout == "b'rain\\n'\n"


def test_download_hub_file_reports_hub_error_with_huge_timeout(evaluate_with_huge_timeout):
    process = evaluate_with_huge_timeout("download_hub_file('lab/model', 'missing.zip')")
    assert process.returncode == 1
    assert "CfsrError: 404 Client Error" in process.stderr
