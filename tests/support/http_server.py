"""A stub HTTP server on the loopback interface."""

import http.server
import threading
from contextlib import contextmanager

# `shutdown` waits for up to one interval, and the default is half a second.
POLL_INTERVAL_SECONDS = 0.005


class QuietRequestHandler(http.server.BaseHTTPRequestHandler):
    """A request handler that does not log to stderr."""

    def log_message(self, *_):
        pass


@contextmanager
def serve_http(handler_class, **attributes):
    """Yield a running server that has a `url` and `attributes`, which its handlers can read."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        vars(server).update(attributes, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(
            target=server.serve_forever, args=[POLL_INTERVAL_SECONDS], daemon=True
        ).start()
        try:
            yield server
        finally:
            server.shutdown()
