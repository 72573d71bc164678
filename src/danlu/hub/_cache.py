"""Downloading weights into the cache that PyTorch's programs share."""

import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import danlu

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # the start of the SHA-256, in a name such as resnet18-f37072fd.pth

_directory: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"))


def get_dir() -> str:
    """The cache: what `set_dir` named, else `hub` in `$TORCH_HOME`, `$XDG_CACHE_HOME/torch` or `~/.cache/torch`."""
    return _directory or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Use `d` as the cache."""
    global _directory
    _directory = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download to `dst`, which changes only once the file is whole and its SHA-256 starts with `hash_prefix`."""
    from danlu.utils._download import download

    download(url, Path(dst).expanduser(), "sha256", hash_prefix, progress)


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Load a checkpoint, downloading it into `model_dir` (by default `checkpoints` in the cache) unless it is there.

    With `check_hash` the file's name must end in `-<start of its SHA-256>.<extension>`. As in `load`, the file may run
    code only with `weights_only=False`.
    """
    folder = Path(get_dir(), "checkpoints") if model_dir is None else Path(model_dir).expanduser()
    name = file_name or os.path.basename(urlparse(url).path)
    if name in ("", ".", ".."):
        raise ValueError(f"load_state_dict_from_url: {url} does not end in a file's name. Give file_name.")
    path = folder / name
    if not path.exists():
        match = HASH_REGEX.search(name) if check_hash else None
        if check_hash and not (match and match[1]):
            warnings.warn(f"load_state_dict_from_url: {name} holds no hash, so it cannot be checked.", stacklevel=2)
        folder.mkdir(parents=True, exist_ok=True)
        if progress:
            print(f"Downloading {url} to {path}", file=sys.stderr)
        download_url_to_file(url, path, match[1] if match else None, progress)
    return danlu.load(path, map_location=map_location, weights_only=weights_only)
