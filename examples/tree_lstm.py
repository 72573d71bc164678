"""Sentiment in five classes with a Tree-LSTM, written one node at a time and batched by `danlu.autobatch`.

    python examples/tree_lstm.py DATA

DATA holds train.txt, dev.txt and test.txt of the Stanford Sentiment Treebank (Socher et al., 2013): a binary tree a
line, such as `(3 (2 It) (4 works))`. The model follows Tai, Socher and Manning (2015), without pretrained word vectors.
"""

from __future__ import annotations

import argparse
import copy
import random
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn


class Tree(NamedTuple):
    label: int
    word: str | None
    children: tuple[Tree, ...]

    def words(self) -> list[str]:
        return [self.word] if self.word else [word for child in self.children for word in child.words()]


def parse(tokens: Iterator[str]) -> Tree:
    """The tree whose opening bracket has just been read."""
    label, word, children = int(next(tokens)), None, []
    while (token := next(tokens)) != ")":
        if token == "(":
            children.append(parse(tokens))
        else:
            word = f"{word} {token.lower()}" if word else token.lower()
    if not 0 <= label < 5 or len(children) != (0 if word else 2):
        raise ValueError("a node needs a label from 0 to 4, and a word or two children")
    return Tree(label, word, tuple(children))


def read(path: Path) -> list[Tree]:
    if not path.is_file():
        raise SystemExit(f"{path} does not exist. The folder must hold train.txt, dev.txt and test.txt.")
    trees = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if tokens := re.findall(r"[()]|[^ \t()]+", line):  # a word may hold a no-break space
            try:
                trees.append(parse(iter(tokens[1:])))
            except (ValueError, StopIteration) as error:
                raise SystemExit(f"{path}, line {number}: {str(error) or 'a bracket is not closed'}.") from None
    if not trees:
        raise SystemExit(f"{path} holds no trees.")
    return trees


class TreeLSTM(nn.Module):
    def __init__(self, words: list[str], width: int) -> None:
        super().__init__()
        self.numbers = {word: number for number, word in enumerate(words, 1)}  # 0 is for unknown words
        self.embed = nn.Embedding(len(words) + 1, width, sparse=True)
        self.leaf, self.join = nn.Linear(width, 3 * width), nn.Linear(2 * width, 5 * width)
        self.score = nn.Linear(width, 5)
        nn.init.normal_(self.embed.weight, std=0.05)

    def forward(self, tree: Tree, scores: list[tuple[Tensor, int]]) -> tuple[Tensor, Tensor]:
        """The state of the root. Every node adds its logits and its label to `scores`, the root last."""
        if tree.word:
            i, o, u = self.leaf(self.embed(danlu.tensor(self.numbers.get(tree.word, 0)))).chunk(3)
            c = i.sigmoid() * u.tanh()
        else:
            (h1, c1), (h2, c2) = (self(child, scores) for child in tree.children)
            i, o, u, f1, f2 = self.join(danlu.cat([h1, h2])).chunk(5)
            c = i.sigmoid() * u.tanh() + f1.sigmoid() * c1 + f2.sigmoid() * c2
        h = o.sigmoid() * c.tanh()
        scores.append((self.score(h), tree.label))
        return h, c


@danlu.autobatch()
def loss_of(model: TreeLSTM, trees: list[Tree]) -> Tensor:
    scores: list[tuple[Tensor, int]] = []
    for tree in trees:
        model(tree, scores)
    logits, labels = zip(*scores, strict=True)
    return F.cross_entropy(danlu.stack(logits), danlu.tensor(labels))


@danlu.no_grad()
def root_accuracy(model: TreeLSTM, trees: list[Tree]) -> float:
    right = 0
    for start in range(0, len(trees), 128):
        batch = trees[start : start + 128]
        with danlu.autobatch():
            roots = danlu.stack([model.score(model(tree, [])[0]) for tree in batch])
        right += int((roots.argmax(1) == danlu.tensor([tree.label for tree in batch])).sum())
    return right / len(trees)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--width", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.epochs, options.batch_size, options.width) < 1:
        parser.error("--epochs, --batch-size and --width must be at least 1")
    train, dev, test = (read(options.data / f"{name}.txt") for name in ("train", "dev", "test"))
    random.seed(options.seed)
    danlu.manual_seed(options.seed)
    model = TreeLSTM(sorted({word for tree in train for word in tree.words()}), options.width)
    optimizer = danlu.optim.Adagrad(model.parameters(), lr=0.05)
    best, best_state, started = -1.0, {}, time.perf_counter()
    for epoch in range(1, options.epochs + 1):
        random.shuffle(train)
        losses = []
        for start in range(0, len(train), options.batch_size):
            optimizer.zero_grad()
            loss = loss_of(model, train[start : start + options.batch_size])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        accuracy, seconds = root_accuracy(model, dev), time.perf_counter() - started
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.3f}, dev {accuracy:.1%}, {seconds:.0f} s", flush=True)
        if accuracy > best:
            best, best_state = accuracy, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    print(f"test accuracy at the root: {root_accuracy(model, test):.1%}")


if __name__ == "__main__":
    main()
