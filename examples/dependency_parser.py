"""A dependency parser: a BiLSTM, biaffine scores (Dozat and Manning, 2017) and Eisner's algorithm (1996).

    python examples/dependency_parser.py DATA

DATA holds a *-dev.conllu to train on and a *-test.conllu to test on, from Universal Dependencies. The parser sees the
words and their given tags. Punctuation counts in the score.
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn
from danlu.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

Sentence = list[tuple[tuple[str, ...], int]]  # for each word, its features and its head; 0 is the root


class Batch(NamedTuple):
    features: Tensor  # (sentences, 1 + words, 4), the root first
    heads: Tensor  # (sentences, 1 + words); -100 at the root and in the padding
    lengths: Tensor


def read(folder: Path, split: str) -> list[Sentence]:
    paths = sorted(folder.glob(f"*{split}.conllu"))
    if len(paths) != 1:
        raise SystemExit(f"{folder} must hold one *{split}.conllu, but holds {len(paths)}.")
    sentences: list[Sentence] = []
    for number, line in enumerate(paths[0].read_text("utf-8-sig").split("\n"), 1):
        fields = line.split("\t")
        if not line.strip() or line.startswith("#") or fields[0].strip("0123456789") in ("-", "."):
            continue  # 3-4 is a contraction of two words, and 3.1 an elided word
        if fields[0] == "1":
            sentences.append([])
        if len(fields) != 10 or not sentences or fields[0] != str(len(sentences[-1]) + 1) or not fields[6].isdecimal():
            raise SystemExit(f"{paths[0]}, line {number}: a word needs ten columns, the next number and a head.")
        word = fields[1].lower()
        sentences[-1].append(
            ((f"word {word}", f"end {word[-3:]}", f"upos {fields[3]}", f"xpos {fields[4]}"), int(fields[6]))
        )
    if not sentences or any(head > len(sentence) for sentence in sentences for _, head in sentence):
        raise SystemExit(f"{paths[0]} holds no sentences, or a head that lies outside its sentence.")
    return sentences


def batches(sentences: list[Sentence], numbers: dict[str, int], size: int) -> list[Batch]:
    """Sentences of about the same length go together. Feature 0 is unknown, and 1 is the root."""
    ordered, result = sorted(sentences, key=lambda sentence: len(sentence) * random.uniform(1, 1.5)), []
    for start in range(0, len(ordered), size):
        group = ordered[start : start + size]
        features = [danlu.tensor([[1] * 4] + [[numbers.get(f, 0) for f in word] for word, _ in s]) for s in group]
        heads = [danlu.tensor([-100] + [head for _, head in s]) for s in group]
        lengths = danlu.tensor([len(s) + 1 for s in group])
        result.append(Batch(pad_sequence(features, True), pad_sequence(heads, True, -100), lengths))
    return random.sample(result, len(result))


class Parser(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.embed, self.drop = nn.Embedding(features + 2, 32), nn.Dropout(0.25)
        self.lstm = nn.LSTM(4 * 32, width, num_layers=2, bidirectional=True, dropout=0.25, batch_first=True)
        self.roles, self.affinity = nn.Linear(2 * width, 2 * width), nn.Linear(width, width)
        nn.init.normal_(self.embed.weight, std=0.3)
        nn.init.zeros_(self.affinity.weight)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """scores[s, d, h]: how well h suits as the head of word d in sentence s."""
        if self.training:  # a treebank this small would otherwise be learnt by its words
            features = features * (danlu.rand(features.shape) > danlu.tensor([0.3, 0.3, 0.05, 0.05]))
        packed = pack_padded_sequence(self.drop(self.embed(features).flatten(2)), lengths, True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        dependents, heads = self.drop(F.leaky_relu(self.roles(self.drop(states)), 0.1)).chunk(2, dim=2)
        padding = danlu.arange(features.shape[1]) >= lengths[:, None, None]
        return (self.affinity(dependents) @ heads.mT).masked_fill(padding, -danlu.inf)


def best_tree(scores: np.ndarray) -> list[int]:
    """The heads of words 1, 2, ... in the projective tree with one root that has the highest sum of scores[d, h].

    whole[h, e] is the best way for h to govern all words up to e, and arc[h, d] that which ends in an arc from h to d.
    """
    n = len(scores)
    whole, arc = np.zeros((2, n, n))
    whole_cut, arc_cut = np.zeros((2, n, n), int)
    for width in range(1, n - 1):
        left = np.arange(1, n - width)
        right, inner = left + width, left[:, None] + np.arange(width)
        halves = whole[left[:, None], inner] + whole[right[:, None], inner + 1]
        for head, end, between in ((left, right, inner + 1), (right, left, inner)):
            arc[head, end], arc_cut[head, end] = halves.max(1) + scores[end, head], left + halves.argmax(1)
            ways = arc[head[:, None], between] + whole[between, end[:, None]]
            whole[head, end], whole_cut[head, end] = ways.max(1), between[:, 0] + ways.argmax(1)
    root = 1 + int((scores[1:, 0] + whole[1:, 1] + whole[1:, -1]).argmax())
    heads, spans = [0] * n, [(root, 1), (root, n - 1)]
    while spans:
        head, end = spans.pop()
        if head != end:
            child = int(whole_cut[head, end])
            heads[child], cut = head, int(arc_cut[head, child])
            spans += [(child, end), (min(head, child), cut), (max(head, child), cut + 1)]
    return heads[1:]


@danlu.no_grad()
def attachment_score(model: Parser, data: list[Batch]) -> float:
    right = []
    for batch in data:
        chances = model(batch.features, batch.lengths).log_softmax(2).numpy()
        for scores, heads, n in zip(chances, batch.heads.numpy(), batch.lengths.tolist(), strict=True):
            right += list(heads[1:n] == best_tree(scores[:n, :n]))
    return float(np.mean(right))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.epochs, options.width) < 1:
        parser.error("--epochs and --width must be at least 1")
    train, test = read(options.data, "dev"), read(options.data, "test")
    counts = Counter(feature for sentence in train for word, _ in sentence for feature in word)
    numbers = {feature: number for number, feature in enumerate((f for f in counts if counts[f] > 1), 2)}
    random.seed(options.seed)
    danlu.manual_seed(options.seed)
    model, started = Parser(len(numbers), options.width), time.perf_counter()
    optimizer = danlu.optim.Adam(model.parameters(), lr=0.005, betas=(0.9, 0.9))
    schedule = danlu.optim.lr_scheduler.LinearLR(optimizer, 1, 0, options.epochs)
    for epoch in range(1, options.epochs + 1):
        losses = []
        for batch in batches(train, numbers, 24):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(batch.features, batch.lengths).flatten(0, 1), batch.heads.flatten())
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        schedule.step()
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}, {time.perf_counter() - started:.0f} s", flush=True)
    print(f"test UAS: {100 * attachment_score(model.eval(), batches(test, numbers, 64)):.1f}")


if __name__ == "__main__":
    main()
