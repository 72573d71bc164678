import os
import resource
import sys
from pathlib import Path

import pytest

ROOM, SECONDS = 192 << 20, 20  # beyond what the process has already mapped; of CPU time


@pytest.fixture
def capped():
    """Calls a function in a child whose memory and time are capped, and gives its error as "Type: message"."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a limit on addresses")

    def call(function, *arguments):
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (mapped + ROOM,) * 2)
                resource.setrlimit(resource.RLIMIT_CPU, (SECONDS,) * 2)
                function(*arguments)
                os.write(writing, b"accepted")
            except Exception as error:
                os.write(writing, f"{type(error).__name__}: {error}".encode(errors="replace"))
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading) as pipe:
            outcome = pipe.read()
        assert os.waitpid(child, 0)[1] == 0, "the reader crashed, or ran out of time"
        assert len(outcome) < 2000, "the message repeats the file"
        return outcome

    return call
