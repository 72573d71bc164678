"""A character model: an LSTM with dropout on its recurrent weights (Merity, Keskar and Socher, 2018).

    python examples/char_lstm.py DATA

DATA is a text file, or a folder that holds input.txt. The last tenth of the text is held out.
"""

import argparse
import codecs
import time
from pathlib import Path

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn

STREAMS, SPAN = 64, 50  # a batch is SPAN characters from each of STREAMS places in the text
State = tuple[Tensor, Tensor]


def read(path: Path) -> str:
    path = path / "input.txt" if path.is_dir() else path
    try:
        start = path.read_bytes()[:2]
        text = path.read_text("utf-16" if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except OSError as error:
        raise SystemExit(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise SystemExit(f"{path} is neither UTF-8 nor UTF-16 ({error}).") from None
    if len(text) < (least := 2 * STREAMS * SPAN):
        raise SystemExit(f"{path} has {len(text)} characters, but training needs {least}.")
    return text


class CharacterModel(nn.Module):
    def __init__(self, characters: int, width: int, dropout: float) -> None:
        super().__init__()
        self.embed, self.lstm = nn.Embedding(characters, 64), nn.LSTM(64, width)
        self.drop, self.score = nn.Dropout(dropout), nn.Linear(width, characters)

    def start(self, streams: int) -> State:
        return danlu.zeros(1, streams, self.lstm.hidden_size), danlu.zeros(1, streams, self.lstm.hidden_size)

    def forward(self, codes: Tensor, state: State) -> tuple[Tensor, State]:
        """Logits (time, streams, characters). One mask on the weights serves all time steps, so the kernel is fused."""
        thinned = {"weight_hh_l0": self.drop(self.lstm.weight_hh_l0)}
        outputs, state = danlu.func.functional_call(self.lstm, thinned, (self.embed(codes), state))
        return self.score(self.drop(outputs)), state


def train(model: CharacterModel, codes: Tensor, epochs: int) -> None:
    steps = (len(codes) - SPAN) // (STREAMS * SPAN)
    optimizer = danlu.optim.AdamW(model.parameters(), lr=0.008, betas=(0.9, 0.99), weight_decay=0.05)
    schedule = danlu.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / 20, 1 - n / (epochs * steps)))

    @danlu.hybridize
    def learn(window: Tensor, state: State) -> tuple[Tensor, State]:
        optimizer.zero_grad()
        logits, (h, c) = model(window[:-1], state)
        loss = F.cross_entropy(logits.flatten(0, 1), window[1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach(), (h.detach(), c.detach())

    started = time.perf_counter()
    for epoch in range(1, epochs + 1):
        shift = int(danlu.randint(SPAN, ()))  # so that the windows are cut elsewhere in each epoch
        streams = codes[shift:].unfold(0, steps * SPAN + 1, steps * SPAN)[:STREAMS].T
        state, total = model.start(STREAMS), 0.0
        for step in range(steps):
            loss, state = learn(streams[step * SPAN : (step + 1) * SPAN + 1].contiguous(), state)
            total += loss.item()
            schedule.step()
        print(f"epoch {epoch}: loss {total / steps:.3f}, {time.perf_counter() - started:.0f} s", flush=True)


@danlu.no_grad()
def surprise(model: CharacterModel, codes: Tensor) -> float:
    """Nats for each character but the first, reading the text in one go."""
    state, total = model.start(1), 0.0
    for inputs, targets in zip(codes[:-1].split(4096), codes[1:].split(4096), strict=True):
        logits, state = model(inputs[:, None], state)
        total += F.cross_entropy(logits[:, 0], targets, reduction="sum").item()
    return total / (len(codes) - 1)


@danlu.no_grad()
def sample(model: CharacterModel, first: Tensor, length: int) -> list[int]:
    state, codes = model.start(1), [first.view(1, 1)]
    for _ in range(length):
        logits, state = model(codes[-1], state)
        codes.append((logits[0] / 0.8).softmax(1).multinomial(1))
    return danlu.cat(codes).flatten().tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--width", type=int, default=384)
    parser.add_argument("--dropout", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.epochs, options.width) < 1 or not 0 <= options.dropout < 1:
        parser.error("--epochs and --width must be at least 1, and --dropout at least 0 and below 1")
    started, text = time.perf_counter(), read(options.data)
    alphabet = sorted(set(text))
    numbers = {character: number for number, character in enumerate(alphabet)}
    codes, cut = danlu.tensor([numbers[character] for character in text]), len(text) * 9 // 10
    danlu.manual_seed(options.seed)
    model = CharacterModel(len(alphabet), options.width, options.dropout)
    train(model, codes[:cut], options.epochs)
    model.eval()
    print("\n" + "".join(alphabet[code] for code in sample(model, codes[0], 400)) + "\n")
    nats = surprise(model, codes[cut:])
    print(f"held out: {nats:.3f} nats a character, {time.perf_counter() - started:.0f} s in all")


if __name__ == "__main__":
    main()
