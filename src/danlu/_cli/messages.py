"""What the commands print: users' text as text, and an error as one sentence."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

_LONGEST = 800  # characters of an error, which may list every weight of a model


def say(text: object, err: bool = True) -> None:
    """Names come from the user's disk: they must neither steer the terminal nor fail its encoding."""
    from danlu.training._files import printable

    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    fields = text if isinstance(text, tuple) else (text,)
    click.echo("\t".join(map(printable, fields)).encode(encoding, "backslashreplace").decode(encoding), err=err)


@contextmanager
def in_one_sentence() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, ImportError, FloatingPointError, MemoryError) as error:
        text = error.args[0] if isinstance(error, KeyError) else error
        if isinstance(error, OSError) and error.strerror:
            text = f"{error.filename}: {error.strerror}." if error.filename else error.strerror
        line = re.sub(r"\n[ \t]+", " ", str(text).removeprefix("fit: ")) or type(error).__name__
        say(f"Error: {line[:_LONGEST]}{' ...' * (len(line) > _LONGEST)}")
        raise click.exceptions.Exit(1) from error
