"""A web server on this machine, in place of every host."""

import contextlib
import hashlib
import http.server
import threading

COMMIT = "0123456789" * 4


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(self.path)
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", len(content or b""))
        # Hugging Face's client needs these two.
        self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()

    def do_GET(self):
        self.server.fetched.append(self.path)
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b""))

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(files):
    """Serves bytes by their path. The server has its `address`, and the paths `fetched` so far."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.fetched = files, []
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
