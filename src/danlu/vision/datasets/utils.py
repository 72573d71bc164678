"""Downloading and unpacking the files of a data set."""

import os
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlparse

__all__ = ["check_integrity", "download_and_extract_archive", "download_url", "extract_archive"]

PathLike = str | os.PathLike[str]


class _Unreachable(URLError):
    def __str__(self) -> str:
        return str(self.reason)


def check_integrity(fpath: PathLike, md5: str | None = None) -> bool:
    """Whether the file exists and, if `md5` is given, has that checksum."""
    from danlu.utils._download import file_digest

    return os.path.isfile(fpath) and (md5 is None or file_digest(fpath, "md5") == md5.lower())


def _destination(url: str, root: PathLike, filename: PathLike | None) -> Path:
    return Path(root).expanduser() / (filename or os.path.basename(urlparse(url).path))


def download_url(url: str, root: PathLike, filename: PathLike | None = None, md5: str | None = None) -> None:
    """Download into the folder `root` with a progress bar, unless the file is there with the checksum `md5`."""
    from danlu.utils._download import download

    path = _destination(url, root, filename)
    if not check_integrity(path, md5):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            download(url, path, "md5", md5)
        except URLError as error:
            raise _Unreachable(
                f"could not fetch {url} ({error}). Get that file by other means, save it as {path}, and run this again."
            ) from error


def extract_archive(from_path: PathLike, to_path: PathLike | None = None, remove_finished: bool = False) -> str:
    """Unpack a tar, zip or gzip file into `to_path`, by default beside it, and return where it went.

    Only files and folders that stay inside `to_path` are accepted, and nothing is written unless all can be read.
    """
    from danlu.vision.datasets._archives import unpack

    archive = Path(from_path)
    result = unpack(archive, archive.parent if to_path is None else Path(to_path))
    if remove_finished:
        archive.unlink()
    return str(result)


def download_and_extract_archive(
    url: str,
    download_root: PathLike,
    extract_root: PathLike | None = None,
    filename: PathLike | None = None,
    md5: str | None = None,
    remove_finished: bool = False,
) -> None:
    """`download_url`, then `extract_archive`."""
    download_url(url, download_root, filename, md5)
    extract_archive(_destination(url, download_root, filename), extract_root, remove_finished)
