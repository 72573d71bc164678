"""Bringing a repository from GitHub into the cache, once its user trusts it."""

import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import urllib.error
import urllib.request
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from danlu.hub._cache import download_url_to_file, get_dir

_SITE, _API = "https://github.com", "https://api.github.com"
_NAME = re.compile(r"([\w-]+)/(\w[\w.-]*)(?::(\w[\w./+-]*))?", re.ASCII)
_PAGE = 100


def fetch(name: str, trust: bool | str | None, force_reload: bool, verbose: bool, skip_validation: bool) -> Path:
    """The folder of `owner/repository[:ref]`. A failed reload leaves the old folder."""
    if not (parts := _NAME.fullmatch(name)) or ".." in name:
        raise ValueError(f"hub: {name!r} is not like 'owner/name' or 'owner/name:ref'. A folder needs source='local'.")
    owner, repository, ref = parts.groups()
    cache = Path(get_dir())
    cache.mkdir(parents=True, exist_ok=True)
    _require_trust(cache / "trusted_list", f"{owner}_{repository}", f"{owner}/{repository}", trust)
    folders = {r: cache / f"{owner}_{repository}_{r.replace('/', '_')}" for r in ([ref] if ref else ["main", "master"])}
    for folder in () if force_reload else folders.values():
        if folder.is_dir():
            if verbose:
                print(f"Using the copy in {folder}", file=sys.stderr)
            return folder
    with tempfile.TemporaryDirectory(dir=cache, prefix=".") as scratch:
        archive = Path(scratch, "archive.zip")
        for candidate, folder in folders.items():
            url = f"{_SITE}/{owner}/{repository}/archive/{quote(candidate)}.zip"
            try:
                if ref and not skip_validation:
                    _require_own_ref(f"{owner}/{repository}", ref)
                download_url_to_file(url, archive, progress=verbose)
            except urllib.error.URLError as error:
                if getattr(error, "code", None) == 404:
                    continue
                raise RuntimeError(
                    f"hub: {url} cannot be fetched. Unpack it yourself as the folder {folder}."
                ) from error
            top = _unpacked(archive, url)
            if folder.exists():
                shutil.move(folder, Path(scratch, "old"))
            return top.rename(folder)
    raise ValueError(f"hub: GitHub has no {owner}/{repository} with a ref called {' or '.join(folders)}.")


def _unpacked(archive: Path, url: str) -> Path:
    target = archive.with_name("unpacked")
    try:
        with zipfile.ZipFile(archive) as members:
            members.extractall(target)  # It drops ".." and roots from names, and makes no links.
        (top,) = target.iterdir()
    except (zipfile.BadZipFile, ValueError, FileNotFoundError) as error:
        raise RuntimeError(f"hub: {url} is not a zip archive of one folder.") from error
    return top


def _require_trust(record: Path, entry: str, name: str, trust: bool | str | None) -> None:
    """True trusts for ever, "check" asks unless the repository is on record, and False always asks."""
    if trust not in (True, False, "check", None):
        raise ValueError(f"hub: trust_repo must be True, False or 'check', but is {trust!r}.")
    listed = record.is_file() and entry in record.read_text(encoding="utf-8-sig").split()
    if trust is False or not (trust is True or listed):
        try:
            answer = input(f"Loading {name} runs its code. Do you trust it? (y/N) ")
        except (EOFError, OSError):
            answer = ""
        if answer.strip().lower() not in ("y", "yes"):
            raise RuntimeError(f"hub: {name} is not trusted, so nothing was run. Pass trust_repo=True to trust it.")
    if not listed:
        with record.open("a", encoding="utf-8") as file:
            file.write(f"{entry}\n")


def _require_own_ref(repository: str, ref: str) -> None:
    """GitHub serves the commits of any fork under the owner's name, so `ref` must be a branch, a tag or a tip."""
    for kind in ("branches", "tags"):
        for page in itertools.count(1):
            entries = _ask(f"repos/{repository}/{kind}?per_page={_PAGE}&page={page}")
            if any(entry["name"] == ref or entry["commit"]["sha"].startswith(ref) for entry in entries):
                return
            if len(entries) < _PAGE:
                break
    raise ValueError(
        f"hub: {ref} is no branch or tag of {repository}, and may be a fork's. skip_validation=True allows it."
    )


def _ask(path: str) -> Any:
    request = urllib.request.Request(f"{_API}/{path}", headers={"User-Agent": "danlu"})
    if token := os.environ.get("GITHUB_TOKEN"):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)
