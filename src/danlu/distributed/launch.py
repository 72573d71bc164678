"""`python -m torch.distributed.launch`, the older launcher, which also gives a script `--local-rank`."""

import os
import sys

if __name__ == "__main__":
    os.execv(sys.executable, [sys.executable, "-m", "danlu", "launch", "--pass-local-rank", *sys.argv[1:]])
