"""Checks on the numbers that users pass to bounds and certificates."""

import math
from numbers import Integral, Real

from cslmodel._errors import ModelingError


def is_number(value: object) -> bool:
    """Whether this is a real number, infinite or not, and neither a Boolean nor NaN."""
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)


def check_probability(name: str, value: float, usual: float = 0.05) -> None:
    if not (is_number(value) and 0 < value < 1):
        raise ModelingError(
            f"{name} is {value!r}, but it must be a probability strictly between 0 and 1, such as {usual}."
        )


def check_seed(seed: int) -> None:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
        raise ModelingError(f"seed must be a whole number of at least 0, but is {seed!r}.")


def check_at_least(least: float, **values: float) -> None:
    for name, value in values.items():
        if not (is_number(value) and least <= value < math.inf):
            raise ModelingError(f"{name} is {value!r}. Pass a finite number that is at least {least}.")
