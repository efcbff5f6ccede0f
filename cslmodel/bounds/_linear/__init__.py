"""Bounds from the training rows that only linear models have."""
