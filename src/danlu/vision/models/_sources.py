"""Finding weights, at a URL, on the Hugging Face hub or on disk, and reading them."""

import hashlib
import importlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import danlu
from danlu import hub

Source = str | os.PathLike[str]

CONFIG = "config.json"
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")
_URL = re.compile(r"(https?|file)://", re.IGNORECASE)
_REPOSITORY = re.compile(r"(?:hf[-_]hub:)?(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?", re.ASCII)
_HASH = re.compile(r"-([a-f0-9]{8,64})\.\w+$")
_WRAPPERS = ("state_dict", "model", "model_state_dict")  # where training scripts put the weights in a checkpoint


def read(source: Source, progress: bool = True) -> dict[str, Any]:
    """The state dict at a URL, in a hub repository, in a folder or in a file. No code in the file is run."""
    if isinstance(source, str) and _URL.match(source):
        # A folder for each URL, since many end alike, and none may take the place of a published file.
        folder = Path(hub.get_dir(), "checkpoints", hashlib.sha256(source.encode()).hexdigest()[:16])
        name = _name_in(source) or "weights"
        hashed = bool(_HASH.search(name))
        found = hub.load_state_dict_from_url(source, folder, "cpu", progress, hashed, name)
    else:
        found = danlu.load(locate(source, _WEIGHT_FILES, progress), map_location="cpu", weights_only=True)
    return _state_in(found, source)


def read_published(url: str, progress: bool, check_hash: bool, **options: Any) -> dict[str, Any]:
    """The weights of an enum member, from the cache that PyTorch shares. A file found there is checked too."""
    if not _URL.match(url):
        return read(url, progress, **options)
    from danlu.utils._download import file_digest

    folder = Path(options.get("model_dir") or Path(hub.get_dir(), "checkpoints")).expanduser()
    path = folder / (options.get("file_name") or _name_in(url))
    expected = _HASH.search(path.name) if check_hash else None
    if expected and path.is_file() and not file_digest(path, "sha256").startswith(expected[1]):
        raise RuntimeError(
            f"{path} is not the file published at {url}: its checksum differs. Delete it to download it again, "
            f"or pass weights={str(path)!r} to use it as it is."
        )
    return _state_in(hub.load_state_dict_from_url(url, progress=progress, check_hash=bool(expected), **options), path)


def locate(source: Source, names: Sequence[str], progress: bool) -> Path:
    """The file `source`, or the first of `names` that the folder or the hub repository `source` holds."""
    path = Path(source).expanduser()
    if path.is_dir():
        return _in_folder(path, names)
    if path.exists():
        return path
    repository = _REPOSITORY.fullmatch(source) if isinstance(source, str) and path.suffix not in _SUFFIXES else None
    if not repository:
        raise FileNotFoundError(f"weights: there is no file or folder {str(path)!r}.")
    return _from_hub(repository[1], repository[2], names, progress)


def _name_in(url: str) -> str:
    return os.path.basename(urlparse(url).path).lstrip(".")


def _in_folder(folder: Path, names: Sequence[str]) -> Path:
    found = [folder / name for name in names if (folder / name).is_file()][:1]
    if not found and CONFIG not in names:
        found = sorted(p for p in folder.iterdir() if p.suffix.lower() in _SUFFIXES and not p.name.startswith("."))
    if not found:
        raise FileNotFoundError(f"weights: the folder {str(folder)!r} holds no {' or '.join(names)}.")
    if len(found) > 1:
        raise ValueError(f"weights: {str(folder)!r} holds {', '.join(p.name for p in found)}. Name one of these files.")
    return found[0]


def _from_hub(repository: str, revision: str | None, names: Sequence[str], progress: bool) -> Path:
    by_hand = Path(hub.get_dir(), "checkpoints", f"{repository}@{revision}" if revision else repository)
    for name in names:
        if (by_hand / name).is_file():
            return by_hand / name
    url = f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{names[0]}"
    advice = f"fetch {url} yourself and put it at {by_hand / names[0]}."
    try:
        import huggingface_hub
        from huggingface_hub import errors
    except ImportError as error:
        raise ImportError(
            f"weights: {repository} is on the Hugging Face hub. Run pip install 'danlu[hub]', or {advice}"
        ) from error
    utils = importlib.import_module("huggingface_hub.utils")  # The package does not load it by itself.
    silence = not (progress or utils.are_progress_bars_disabled())
    if silence:
        utils.disable_progress_bars()
    try:
        for name in names:
            try:
                return _checked(Path(huggingface_hub.hf_hub_download(repository, name, revision=revision)))
            except errors.LocalEntryNotFoundError as error:
                if name == names[-1]:  # Offline, the cache may still hold a later name.
                    raise OSError(f"weights: {repository} is not cached and the hub gave no file: {advice}") from error
            except errors.EntryNotFoundError:
                continue
            except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
                raise FileNotFoundError(
                    f"weights: {repository} is no folder here, and the Hugging Face hub does not have it "
                    f"at revision {revision or 'main'} or does not let you read it."
                ) from error
    finally:
        if silence:
            utils.enable_progress_bars()
    raise FileNotFoundError(f"weights: the hub repository {repository} holds no {' or '.join(names)}.")


def _checked(path: Path) -> Path:
    """The hub's cache names a large file by its SHA-256, but compares only sizes."""
    from danlu.utils._download import file_digest

    blob = path.resolve()
    if re.fullmatch("[a-f0-9]{64}", blob.name) and file_digest(blob, "sha256") != blob.name:
        raise RuntimeError(f"weights: {path} does not have the hub's checksum. Delete {blob} to download it again.")
    return path


def _state_in(checkpoint: Any, source: Source) -> dict[str, Any]:
    for key in _WRAPPERS:
        if isinstance(checkpoint, Mapping) and isinstance(checkpoint.get(key), Mapping):
            checkpoint = checkpoint[key]
    if not isinstance(checkpoint, dict) or not any(isinstance(value, danlu.Tensor) for value in checkpoint.values()):
        raise ValueError(f"weights: {source} holds no state dict, by itself or under {', '.join(_WRAPPERS)}.")
    if all(str(key).startswith("module.") for key in checkpoint):  # saved from a parallel wrapper
        return {key.removeprefix("module."): value for key, value in checkpoint.items()}
    return checkpoint
