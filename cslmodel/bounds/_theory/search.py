"""Search over whole numbers of any size."""

from collections.abc import Callable


def first_true(test: Callable[[int], bool], start: int = 1) -> int:
    """The least integer from `start` that passes a test which, once passed, stays passed."""
    low, high = start - 1, start
    while not test(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if test(middle) else (middle, high)
    return high
