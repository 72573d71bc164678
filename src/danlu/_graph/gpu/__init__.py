"""The way through the graph modes for recordings that use a GPU."""
