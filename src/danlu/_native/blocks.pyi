import threading

def add_methods(block: type, local: threading.local, /) -> None:
    """Give the class the `__enter__` and `__exit__` that switch `local.mode`."""
