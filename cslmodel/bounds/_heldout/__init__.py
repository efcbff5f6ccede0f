"""Reports from held-out rows: `certify` and `optimality`."""
