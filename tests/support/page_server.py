"""Serve a directory of pages on the loopback interface."""

import re
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class PlainHandler(SimpleHTTPRequestHandler):
    """The handler of `python -m http.server`, which ignores the Range header."""

    def handle(self):
        with suppress(ConnectionError):  # a browser cancels requests for audio
            super().handle()

    def log_request(self, code="-", size="-"):
        if self.command == "GET":
            self.server.requested_paths.append(self.path)


class RangeHandler(PlainHandler):
    """A handler that accepts the open-ended ranges with which a browser requests audio."""

    def end_headers(self):
        self.send_header("Accept-Ranges", "bytes")
        super().end_headers()

    def do_GET(self):
        match = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        if not match:
            super().do_GET()
            return
        content = Path(self.translate_path(self.path)).read_bytes()
        offset = int(match[1])
        self.send_response(HTTPStatus.PARTIAL_CONTENT)
        self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - offset))
        self.end_headers()
        self.wfile.write(content[offset:])


@contextmanager
def serve_directory(directory, handler_class=PlainHandler):
    """Yield the server's URL, and a list to which the path of each GET request is appended."""
    handler = partial(handler_class, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requested_paths = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.requested_paths
        finally:
            server.shutdown()
