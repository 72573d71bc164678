"""Deep import paths of PyTorch for things that danlu keeps elsewhere.

For each module's path under `danlu`: its names and where they are. `ANYTHING` gives the module that holds the rest.
"""

from danlu._compat.absent import ANYTHING

_TUPLES = {name: f"danlu.nn.modules.utils:{name}" for name in ("_single", "_pair", "_triple")}
_PLACEMENTS = {name: f"danlu._compat.placements:{name}" for name in ("Partial", "Placement", "Replicate", "Shard")}

MOVED: dict[str, dict[str, str]] = {
    "_VF": {ANYTHING: "danlu"},
    "_jit_internal": {ANYTHING: "danlu.jit"},
    "_tensor": {"Tensor": "danlu:Tensor"},
    "cuda.amp.autocast_mode": {ANYTHING: "danlu.cuda.amp"},
    "cuda.amp.grad_scaler": {ANYTHING: "danlu.cuda.amp"},
    "distributed.tensor": _PLACEMENTS,
    "distributed.tensor.placement_types": _PLACEMENTS,
    "functional": {ANYTHING: "danlu", "F": "danlu.nn.functional"},
    "multiprocessing.pool": {ANYTHING: "multiprocessing.pool"},
    "multiprocessing.queue": {ANYTHING: "multiprocessing.queues"},
    "multiprocessing.reductions": {"ForkingPickler": "multiprocessing.reduction:ForkingPickler"},
    "nn.functional": {"Tensor": "danlu:Tensor", "_Reduction": "danlu.nn._reduction", "torch": "danlu", **_TUPLES},
    **{f"vision.ops.{kind}iou_loss": {ANYTHING: "danlu.vision.ops"} for kind in "cdg"},
}
