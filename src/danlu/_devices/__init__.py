"""The back ends. Each registers itself with `_core` for one device type."""

from danlu._devices import cpu, cuda, meta  # noqa: F401
