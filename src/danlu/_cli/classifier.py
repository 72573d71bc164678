"""`danlu train` and `danlu predict`."""

import json
from pathlib import Path
from typing import Any

import click

from danlu._cli.messages import in_one_sentence, say

_BATCH_SIZE = 32


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="RUN", help="The folder of the run.")
@click.option("--epochs", type=click.IntRange(min=1), help="Passes over the images.  [default: by their number]")
@click.option("--model", help="A classifier of danlu.vision.models, or a hub repository.  [default: resnet18]")
@click.option("--weights", help="A file, folder, URL or hub repository with weights for the model.")
@click.option("--pretrained/--no-pretrained", default=None, help="Fine-tune, or train from scratch.")
@click.option("--size", type=click.IntRange(min=8), help="The side in pixels at which the model sees a picture.")
@click.option("--batch-size", type=click.IntRange(min=2), help="Images in a step.  [default: up to 32]")
@click.option("--lr", type=click.FloatRange(min=0, min_open=True), help="The highest learning rate.")
@click.option("--flip/--no-flip", default=None, help="Mirror pictures at random. Turn it off for text and arrows.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="For the split, the order and new weights.")
@click.option("--overwrite", is_flag=True, help="Replace the run in RUN, instead of going on with it.")
def train(folder: Path, out: Path, overwrite: bool, **settings: Any) -> None:
    """Train a classifier on FOLDER, which has a subfolder of images for each class.

    The same command resumes a run that was stopped.
    """
    from danlu.training import _run_folder
    from danlu.training._classifier import training

    try:
        with in_one_sentence():
            accuracy = training.train(folder, out, settings, overwrite, say)
    except KeyboardInterrupt:
        say("Stopped. The same command, without --overwrite, goes on from the last checkpoint.")
        raise click.exceptions.Exit(130) from None
    say(f"Validation accuracy {accuracy:.1%}. The report is {out / _run_folder.REPORT}.", err=False)


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("--json", "as_json", is_flag=True, help="Print an object a line, with path, label and probability.")
def predict(run: Path, images: tuple[str, ...], as_json: bool) -> None:
    """Classify images with the model that `danlu train` left in RUN.

    An image that cannot be read is named on standard error, and makes the exit status 1.
    """
    from danlu.training._classifier import load_classifier
    from danlu.training._classifier.pictures import read_picture

    with in_one_sentence():
        classifier = load_classifier(run)
    answered = 0
    for start in range(0, len(images), _BATCH_SIZE):
        paths, pictures = [], []
        for path in images[start : start + _BATCH_SIZE]:
            try:
                pictures.append(classifier.preprocessing.resized(read_picture(path)))
                paths.append(path)
            except OSError as error:
                say(f"Error: {path}: {error.strerror}." if error.errno else f"Error: {error}")
        with in_one_sentence():
            rows = classifier.probabilities(pictures) if pictures else ()
        for path, row in zip(paths, rows, strict=True):
            label, probability = classifier.classes[int(row.argmax())], float(row.max())
            answer = json.dumps({"path": path, "label": label, "probability": probability})
            say(answer if as_json else (path, label, f"{probability:.1%}"), err=False)
        answered += len(paths)
    if answered < len(images):
        raise click.exceptions.Exit(1)
