import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def hub():
    """Starts a hub whose every file begins with `data`. It stalls if that is less than `size`."""
    finished = threading.Event()

    def start(data, size=None):
        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                self.send_response(200)
                self.send_header("X-Repo-Commit", "0" * 40)
                self.send_header("ETag", '"0"')
                self.send_header("Content-Length", str(size or len(data)))
                self.end_headers()

            def do_GET(self):
                if "/resolve/" not in self.path:
                    return self.send_error(404)
                self.do_HEAD()
                self.wfile.write(data)
                finished.wait(600)

        server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever).start()
        servers.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    with ExitStack() as servers:
        yield start
        finished.set()
