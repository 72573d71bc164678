"""The `danlu` command. Each subcommand imports what it needs when it runs, so that `danlu run` starts at once."""

from pathlib import Path

import click

import danlu
from danlu._cli.classifier import predict, train
from danlu._cli.deployment import export, serve
from danlu._cli.info import info
from danlu._cli.launch import launch
from danlu._cli.run import run


@click.group(
    commands=[export, info, launch, predict, run, serve, train],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(danlu.__version__, message="danlu %(version)s")
def main() -> None:
    """A deep-learning framework with PyTorch's API and an engine of its own."""


@main.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    default="danlu-demo.png",
    show_default=True,
    help="Where to save the picture of predictions.",
)
@click.option("--epochs", type=click.IntRange(min=1), default=15, show_default=True, help="Passes over the images.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="For weights and order.")
def demo(output: Path, epochs: int, seed: int) -> None:
    """Train a small CNN on handwritten digits, and draw its predictions."""
    from danlu._cli.digits import demonstrate

    demonstrate(output, epochs, seed)
