"""A click-through model whose embedding table and optimizer state are shared out among the ranks.

    danlu launch -n 4 examples/click_model.py --rows 20000000 --checkpoint clicks

The clicks are made up: every id has a hidden liking, and a few ids are far more common than the rest. With
--checkpoint, a run goes on from where the last one stopped, on any number of ranks.
"""

import argparse
from pathlib import Path

import danlu
import danlu.distributed as dist
from danlu import Tensor, nn
from danlu.distributed import ShardedEmbedding, checkpoint
from danlu.distributed.optim import ZeroRedundancyOptimizer
from danlu.nn import functional as F
from danlu.nn.parallel import DistributedDataParallel

FIELDS = 8  # ids in an example: the user, the item, the site, ...


class ClickModel(nn.Module):
    """A perceptron on the fields' rows and on the products of each pair of them."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.table = ShardedEmbedding(rows, width, std=0.01)
        self.top = nn.Sequential(nn.Linear(FIELDS * (width + FIELDS), 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, ids: Tensor) -> Tensor:
        rows = self.table(ids)
        return self.top(danlu.cat([rows, rows @ rows.mT], 2).flatten(1)).squeeze(1)


def examples(step: int, count: int, rows: int) -> tuple[Tensor, Tensor]:
    """This rank's share of the ids and clicks of a step. Id i comes up about 1/i as often as the first."""
    generator = danlu.Generator().manual_seed(step)
    ids = (rows ** danlu.rand(count, FIELDS, generator=generator, dtype=danlu.float64)).long() - 1
    liking = danlu.sin(ids.double() * 12.9898).sum(1)
    clicks = (danlu.rand(count, generator=generator) < liking.sigmoid()).float()
    share = slice(dist.get_rank(), None, dist.get_world_size())
    return ids[share], clicks[share]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the table (default: %(default)s)")
    parser.add_argument("--width", type=int, default=32, help="of a row (default: %(default)s)")
    parser.add_argument("--batch-size", type=int, default=4096, help="of all ranks together (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=300, help="default: %(default)s")
    parser.add_argument("--checkpoint", type=Path, help="a folder to save in every 100 steps, and to go on from")
    options = parser.parse_args()

    dist.init_process_group()
    if options.batch_size % dist.get_world_size():
        parser.error(f"--batch-size must be a multiple of the {dist.get_world_size()} ranks")
    danlu.manual_seed(0)
    net = ClickModel(options.rows, options.width)
    model = DistributedDataParallel(net)
    sparse = danlu.optim.Adagrad(net.table.parameters(), lr=0.05, eps=1e-6)
    dense = ZeroRedundancyOptimizer(net.top.parameters(), danlu.optim.Adam, lr=3e-3)
    state = {"model": net, "sparse": sparse, "dense": dense, "step": 0}
    if options.checkpoint and (options.checkpoint / "index.json").exists():
        checkpoint.load(state, checkpoint_id=options.checkpoint)

    for step in range(state["step"] + 1, options.steps + 1):
        ids, clicks = examples(step, options.batch_size, options.rows)
        loss = F.binary_cross_entropy_with_logits(model(ids), clicks)
        model.zero_grad()
        loss.backward()
        sparse.step()
        dense.step()
        if step % 20 == 0 or step == options.steps:
            dist.all_reduce(mean := loss.detach(), dist.ReduceOp.AVG)
            if dist.get_rank() == 0:
                print(f"step {step}: loss {mean:.4f}")
        if options.checkpoint and (step % 100 == 0 or step == options.steps):
            checkpoint.save(state | {"step": step}, checkpoint_id=options.checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
