"""The path at which PyTorch defines the functions of `distributed`, and from which libraries import them."""

from danlu.distributed import *  # noqa: F403
from danlu.distributed._groups import _get_default_group as _get_default_group
