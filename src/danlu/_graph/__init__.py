"""The graph modes: `compile`, `hybridize` and `autobatch`."""
