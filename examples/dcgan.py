"""A DCGAN (Radford, Metz and Chintala, 2016) that draws clothes, and saves a sheet of them.

    python examples/dcgan.py DATA --out samples.png

DATA holds Fashion-MNIST's (or MNIST's) train-images-idx3-ubyte, with or without .gz.
"""

import argparse
import gzip
import time
import zlib
from pathlib import Path

import numpy as np

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn
from danlu.vision.utils import save_image

NOISE = 64


def read(folder: Path) -> Tensor:
    """Images (N, 1, 28, 28) from -1 to 1."""
    path = next((path for path in sorted(folder.rglob("train-images?idx3-ubyte*")) if path.is_file()), None)
    if path is None:
        raise SystemExit(f"There is no train-images-idx3-ubyte or train-images-idx3-ubyte.gz in {folder}.")
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        _, count, height, width = np.frombuffer(data, ">u4", 4)
        pixels = np.frombuffer(data, np.uint8, offset=16).reshape(count, 1, height, width)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(f"{path} is cut short or is not an IDX file of images ({error}).") from None
    if (height, width) != (28, 28):
        raise SystemExit(f"{path} holds images of {height} x {width}, but the networks are for 28 x 28.")
    return danlu.tensor(pixels).float().div_(127.5).sub_(1)


def networks(width: int) -> tuple[nn.Module, nn.Module]:
    wide = 2 * width
    generator = nn.Sequential(
        *(nn.Linear(NOISE, wide * 7 * 7, bias=False), nn.Unflatten(1, (wide, 7, 7)), nn.BatchNorm2d(wide), nn.ReLU()),
        *(nn.ConvTranspose2d(wide, width, 4, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()),
        *(nn.ConvTranspose2d(width, 1, 4, 2, 1), nn.Tanh()),
    )
    discriminator = nn.Sequential(
        *(nn.Conv2d(1, width, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(width, wide, 4, 2, 1, bias=False), nn.BatchNorm2d(wide), nn.LeakyReLU(0.2)),
        *(nn.Flatten(), nn.Linear(wide * 7 * 7, 1)),
    )
    for parameter in [*generator.parameters(), *discriminator.parameters()]:
        if parameter.dim() > 1:
            nn.init.normal_(parameter, std=0.02)
    return generator, discriminator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("samples.png"))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.epochs, options.width) < 1:
        parser.error("--epochs and --width must be at least 1")
    if options.out.suffix.lower() != ".png" or not options.out.parent.is_dir():
        parser.error(f"--out must be a .png file in a folder that exists, not {options.out}")
    images = read(options.data)
    danlu.manual_seed(options.seed)
    generator, discriminator = networks(options.width)
    drawing, judging = (danlu.optim.Adam(net.parameters(), 0.001, (0.5, 0.999)) for net in (generator, discriminator))

    @danlu.hybridize
    def learn(real: Tensor) -> Tensor:
        """softplus(-s) is -log P(real) for the logit s, and softplus(s) is -log P(fake)."""
        fake = generator(danlu.randn(len(real), NOISE))
        judging.zero_grad()
        caught = F.softplus(-discriminator(real)).mean() + F.softplus(discriminator(fake.detach())).mean()
        caught.backward()
        judging.step()
        drawing.zero_grad()
        fooled = F.softplus(-discriminator(fake)).mean()
        fooled.backward(inputs=list(generator.parameters()))
        drawing.step()
        return danlu.stack([caught, fooled]).detach()

    noise, started = danlu.randn(128, NOISE), time.perf_counter()
    for epoch in range(1, options.epochs + 1):
        losses = danlu.stack([learn(images[chosen]) for chosen in danlu.randperm(len(images)).split(64)]).mean(0)
        seconds = time.perf_counter() - started
        print(f"epoch {epoch}: discriminator {losses[0]:.3f}, generator {losses[1]:.3f}, {seconds:.0f} s", flush=True)
        with danlu.no_grad():
            save_image(generator(noise) / 2 + 0.5, options.out, nrow=16)
    print(f"saved {len(noise)} samples as {options.out}")


if __name__ == "__main__":
    main()
