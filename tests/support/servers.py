"""`danlu serve` in a process of its own, on a free port of loopback."""

import contextlib
import http.client
import json
import subprocess
import sys


class Server:
    def __init__(self, process):
        self.process, self.greeting = process, process.stdout.readline()
        self.port = int(self.greeting.rpartition(":")[2])

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def ask(self, path, body=None, headers=None):
        """The status, and the answer."""
        with self.connect() as connection:
            content = json.dumps(body) if isinstance(body, (dict, list)) else body
            connection.request("GET" if body is None else "POST", path, content, headers or {})
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("Content-Type") else text


@contextlib.contextmanager
def serving(model, *options):
    command = [sys.executable, "-m", "danlu", "serve", str(model), "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield Server(process)
        finally:
            process.kill()
