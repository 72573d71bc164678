"""The functions that a repository publishes in its `hubconf.py`."""

import builtins
import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_EntryPoints = dict[str, Callable[..., Any]]


def load(
    repo_or_dir: str | os.PathLike[str],
    model: str,
    *args: Any,
    source: str = "github",
    trust_repo: bool | str | None = "check",
    force_reload: bool = False,
    verbose: bool = True,
    skip_validation: bool = False,
    **kwargs: Any,
) -> Any:
    """Call the entry point `model` of `owner/name[:ref]` on GitHub, or of a folder with `source="local"`.

    This runs the repository's code, so one that is not yet trusted is asked about unless `trust_repo` is True.
    `pytorch/vision` is served by `danlu.vision.models`, with no download.
    """
    if source.lower() not in ("github", "local"):
        raise ValueError(f"hub.load: source must be 'github' or 'local', but is {source!r}.")
    fetching = None if source.lower() == "local" else (trust_repo, force_reload, verbose, skip_validation)
    with _opened(os.fspath(repo_or_dir), fetching) as entry_points:
        return _chosen(entry_points, model)(*args, **kwargs)


def list(
    github: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str | None = "check",
    verbose: bool = True,
) -> builtins.list[str]:
    """The names of a repository's entry points."""
    with _opened(github, (trust_repo, force_reload, verbose, skip_validation)) as entry_points:
        return sorted(name for name in entry_points if not name.startswith("_"))


def help(
    github: str,
    model: str,
    force_reload: bool = False,
    skip_validation: bool = False,
    trust_repo: bool | str | None = "check",
) -> str | None:
    """The docstring of an entry point."""
    with _opened(github, (trust_repo, force_reload, True, skip_validation)) as entry_points:
        return _chosen(entry_points, model).__doc__


def _chosen(entry_points: _EntryPoints, name: str) -> Callable[..., Any]:
    if name not in entry_points:
        known = ", ".join(sorted(key for key in entry_points if not key.startswith("_")))
        raise RuntimeError(f"hub: there is no entry point {name!r}. There are: {known}.")
    return entry_points[name]


@contextlib.contextmanager
def _opened(place: str, fetching: tuple[bool | str | None, bool, bool, bool] | None) -> Iterator[_EntryPoints]:
    """A repository's entry points. Its folder is on the path meanwhile, since they may import from it when called."""
    if fetching and place.partition(":")[0] == "pytorch/vision":
        zoo = importlib.import_module("danlu.vision.models")  # a higher layer, loaded only when asked for by name
        builders = {name: zoo.get_model_builder(name) for name in zoo.list_models()}
        yield builders | {name: getattr(zoo, name) for name in ("get_model_weights", "get_weight")}
        return
    from danlu.hub._github import fetch

    folder = fetch(place, *fetching) if fetching else Path(place).expanduser().absolute()
    spec = importlib.util.spec_from_file_location("hubconf", folder / "hubconf.py")
    if not (spec and spec.loader and (folder / "hubconf.py").is_file()):
        raise FileNotFoundError(f"hub: {folder} holds no hubconf.py.")
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        if missing := [name for name in getattr(module, "dependencies", ()) if not importlib.util.find_spec(name)]:
            raise RuntimeError(f"hub: {place} needs {', '.join(missing)}, which Python cannot find.")
        yield {name: value for name, value in vars(module).items() if callable(value)}
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(str(folder))
