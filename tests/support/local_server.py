"""A web server on this machine, for tests of downloads."""

import contextlib
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.requests.append(name)
        content = self.server.files.get(name.removeprefix("cut/"))
        if content is None:
            return self.send_error(404)
        size, tag, start = len(content), f'"{zlib.crc32(content)}"', 0
        if self.server.ranges and "Range" in self.headers and self.headers["If-Range"] == tag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(size - start))
        if self.server.ranges:
            self.send_header("Accept-Ranges", "bytes")
            self.send_header("ETag", tag)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.end_headers()
        self.wfile.write(content[start:][: size // 2 if name.startswith("cut/") else self.server.most])

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(monkeypatch):
    """Serves the dict `server.files` at `server.url`, and under `cut/` only the first half of each file.

    With `server.ranges` it sends the rest of a file when asked. It hangs up after `server.most` bytes.
    """
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}/"
        server.ranges, server.most = False, None
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
