"""How good the defaults are, on held-out rows of real tables: `python -m benchmarks.suite`."""
