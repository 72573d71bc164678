"""How the ranks that `danlu launch` has started report to it."""
