"""Minibatches: what to compute on them, which rows to draw, and those rows as tensors."""
