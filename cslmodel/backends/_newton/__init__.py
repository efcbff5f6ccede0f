"""Newton's method for linear models: exact on convex problems, and true to the counts on rates."""

from .solving import solve
from .translate.acceptance import refusal

__all__ = ["refusal", "solve"]
