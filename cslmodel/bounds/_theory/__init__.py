"""Reports from the training rows: `Solution.bounds`."""
