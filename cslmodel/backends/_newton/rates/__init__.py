"""The search under limits on rates, which have no derivatives."""
