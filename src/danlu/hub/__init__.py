"""Weights from a URL and models from a repository, kept in the cache that PyTorch's programs share."""

from urllib.parse import urlparse as urlparse

from danlu.hub._cache import HASH_REGEX as HASH_REGEX
from danlu.hub._cache import _get_torch_home as _get_torch_home
from danlu.hub._cache import download_url_to_file, get_dir, load_state_dict_from_url, set_dir
from danlu.hub._entry_points import help, list, load

__all__ = ["download_url_to_file", "get_dir", "help", "list", "load", "load_state_dict_from_url", "set_dir"]
