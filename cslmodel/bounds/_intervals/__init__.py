"""Confidence bounds on means."""
