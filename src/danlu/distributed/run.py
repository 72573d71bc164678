"""`python -m torch.distributed.run`, which is `danlu launch`."""

import os
import sys

if __name__ == "__main__":
    os.execv(sys.executable, [sys.executable, "-m", "danlu", "launch", *sys.argv[1:]])
