"""The report of a run: one page that needs no other file, and a table of the validation images."""

from __future__ import annotations

import base64
import html
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from danlu import Tensor
from danlu.training import _run_folder
from danlu.training._classifier.pictures import PictureFolder, Sample, read_picture
from danlu.training._files import printable, write_csv, write_text
from danlu.training._history import History

_MISTAKES, _THUMBNAIL, _MATRIX_CLASSES = 24, 160, 40
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 960px; margin: 2rem auto; padding: 0 1rem }
h1, li, figcaption { overflow-wrap: anywhere }
h2 { margin-top: 2rem }
svg { margin-right: 1rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #8883 }
.matrix td { text-align: center; border: 1px solid #8883 }
.matrix thead bdi { writing-mode: vertical-rl; transform: rotate(180deg); display: inline-block; max-height: 10rem }
.matrix thead th { vertical-align: bottom; text-align: center }
.mistakes { display: grid; grid-template-columns: repeat(auto-fill, minmax(140px, 1fr)); gap: 1rem }
figure { margin: 0; font-size: 13px }
img { width: 100%; aspect-ratio: 1; object-fit: contain; background: #8882 }
small { display: block; opacity: .7 }
"""


def write_report(
    out: Path,
    folder: PictureFolder,
    settings: dict[str, Any],
    history: History,
    samples: Sequence[Sample],
    probabilities: Tensor,
) -> None:
    classes, title = folder.classes, _text(folder.root.resolve().name)
    chances, guesses = (part.tolist() for part in probabilities.max(1))
    results = list(zip(samples, guesses, chances, strict=True))
    rows = [[sample.name, classes[sample.label], classes[guess], f"{chance:.6f}"] for sample, guess, chance in results]
    write_csv(out / _run_folder.PREDICTIONS, [["path", "label", "predicted", "probability"], *rows])

    counts = Counter((sample.label, guess) for sample, guess, _ in results)
    mistakes = sorted((result for result in results if result[0].label != result[1]), key=lambda result: -result[2])
    right = len(results) - len(mistakes)
    shown = "".join(_mistake(*mistake, classes) for mistake in mistakes[:_MISTAKES])
    skipped = "".join(f"<li>{_text(reason)}</li>" for reason in folder.skipped)
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{html.escape(printable(folder.root.resolve().name))}: training report</title>
<style>{_STYLE}</style>
<h1>{title}: {right / len(results):.1%} accuracy</h1>
<p>{right} of {len(results)} validation images are classified correctly, after epoch {len(history.epochs)} on
{len(folder.samples) - len(results)} other images of {len(classes)} classes.</p>
<h2>Curves</h2>
{history._repr_html_()}
<h2>Confusion matrix</h2>
{_matrix(counts, classes)}
<h2>Worst mistakes</h2>
<p>{"The wrong answers of which the model was surest. Some may be misfiled." if mistakes else "There are none."}</p>
<div class="mistakes">{shown}</div>
<h2>Classes</h2>
{_table(["class", "images", "validation", "recall", "precision"], _by_class(counts, folder))}
<h2>Settings</h2>
{_table(["setting", "value"], (item for item in settings.items() if item[1] is not None))}
{f"<h2>Skipped</h2><ul>{skipped}</ul>" if skipped else ""}
</html>
"""
    write_text(out / _run_folder.REPORT, page)


def _text(value: object) -> str:
    return f"<bdi>{html.escape(printable(value))}</bdi>"


def _table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = "".join(f"<th>{name}</th>" for name in header)
    body = "".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="wide"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _margins(counts: Counter[tuple[int, int]]) -> tuple[Counter[int], Counter[int]]:
    """How often each class is the truth, and how often the answer."""
    return Counter(truth for truth, _ in counts.elements()), Counter(guess for _, guess in counts.elements())


def _by_class(counts: Counter[tuple[int, int]], folder: PictureFolder) -> Iterable[list[object]]:
    truths, guesses = _margins(counts)
    for label, (name, samples) in enumerate(folder.groups.items()):
        shares = [f"{counts[label, label] / total:.0%}" if total else "" for total in (truths[label], guesses[label])]
        yield [name, len(samples), truths[label], *shares]


def _matrix(counts: Counter[tuple[int, int]], classes: list[str]) -> str:
    truths, guesses = _margins(counts)
    by_errors = sorted(range(len(classes)), key=lambda label: 2 * counts[label, label] - truths[label] - guesses[label])
    labels = sorted(by_errors[:_MATRIX_CLASSES])

    def cell(truth: int, guess: int) -> str:
        if not (count := counts[truth, guess]):
            return "<td></td>"
        colour, strength = "47,126,216" if truth == guess else "217,102,31", 0.12 + 0.6 * count / truths[truth]
        return f'<td style="background:rgba({colour},{strength:.2f})">{count}</td>'

    head = "".join(f"<th>{_text(classes[label])}</th>" for label in labels)
    body = "".join(f"<tr><th>{_text(classes[y])}</th>{''.join(cell(y, x) for x in labels)}</tr>" for y in labels)
    part = f" These are the {len(labels)} classes that are confused most." if len(labels) < len(classes) else ""
    return (
        f"<p>A row is the true class, and a column the model's answer.{part}</p>"
        f'<div class="wide"><table class="matrix"><thead><tr><th></th>{head}</tr></thead>{body}</table></div>'
    )


def _mistake(sample: Sample, guess: int, chance: float, classes: list[str]) -> str:
    picture = read_picture(sample.path)
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    picture.save(file := io.BytesIO(), "JPEG", quality=90)
    return (
        f'<figure><img alt="" src="data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"><figcaption>'
        f"<b>{_text(classes[sample.label])}</b> taken for {_text(classes[guess])} ({chance:.0%})"
        f"<small>{_text(sample.name)}</small></figcaption></figure>"
    )
