"""The targets of `make fuzz`, without atheris; and through the server's, the requests that it must refuse."""

import importlib
import json
import random
import sys
from pathlib import Path

import pytest
from support.bombs import DEEP_JSON, gzipped_zeros

sys.path.append(str(Path(__file__).parents[2]))
from tools.fuzz import TARGETS, server_requests
from tools.fuzz.mutation import Mutator


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_a_targets_seeds_are_valid_and_their_mutations_are_read_or_refused(tmp_path, name):
    target, chance = importlib.import_module(f"tools.fuzz.{name}"), random.Random(0)
    seeds = target.seeds()
    mutator = Mutator(target.pieces, seeds, target.EXTREMES)
    changed = [mutator(seed, chance)[:16384] for seed in seeds * 3]
    assert len(set(changed) - set(seeds)) > len(seeds)
    for seed in seeds:
        target.load(seed, tmp_path)
    for data in changed:
        target.read(data, tmp_path)


INFER, CLASSIFY = b"\0/v2/models/m/infer\n", b"\3/v2/models/m/classify\n"
FORM = CLASSIFY + b"content-type: multipart/form-data; boundary=x\n\n"
HOLLOW = {"inputs": [{"name": "ids", "datatype": "INT8", "shape": [2**31 - 1, 0], "data": []}]}
REQUESTS = {
    "deep JSON": (INFER + b"\n" + DEEP_JSON[:9000], 400, "no JSON"),
    "bomb": (INFER + b"content-encoding: gzip\n\n" + gzipped_zeros(1), 413, "--max-body"),
    "rows of nothing": (INFER + b"\n" + json.dumps(HOLLOW).encode(), 400, "too large"),
    "length": (INFER + b"content-length: x\n\n", 400, "must be a number"),
    "redirection": (b"\0/v2/models/m/infer/?\x92\n\n", 400, "no JSON"),
    "many parts": (FORM + b"--x\r\n\r\n" * 100, 400, "64 parts"),
    "long headers": (FORM + b"--x\r\nContent-Disposition: " + b'";' * 4500 + b"\r\n\r\n", 400, "8192 bytes"),
    "form in a form": (FORM + b"--x\r\nContent-Type: multipart/mixed; boundary=y\r\n\r\n--y\r\n", 400, "no image"),
    "no boundary": (CLASSIFY + b"content-type: multipart/form-data\n\n", 400, "no boundary"),
    "huge picture": (CLASSIFY + b"\nP5 99999 99999 255 ", 413, "--max-pixels"),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_hostile_request_is_refused_with_its_cause(name):
    data, expected, cause = REQUESTS[name]
    status, body = server_requests.answer(data)
    assert status == expected and cause in json.loads(body)["error"]
