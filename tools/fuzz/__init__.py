"""Fuzzing danlu's readers: `python -m tools.fuzz TARGET`. docs/limits.md has the method.

A target is a module with `READERS`, the modules whose branches guide the search; `seeds()`, its valid inputs;
`pieces(data)`, which cuts an input into tokens; `EXTREMES`, more tokens; `load(data, folder)`, which raises unless the
input is valid; and `read(data, folder)`, which raises only if a reader misbehaves. The first byte of an input chooses
its form, and the rest is wrapped in that form's magic numbers, lengths and checksums.
"""

TARGETS = ("checkpoints", "prototxt", "data_files", "server_requests")
