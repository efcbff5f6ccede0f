"""One primal-dual step."""
