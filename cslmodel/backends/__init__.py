"""The backends. Pass one as `solve(backend=...)`, or just its name for the defaults."""

from ._boosting import Boosting
from ._cvxpy import Cvxpy
from ._newton import Newton
from ._torch import Torch

__all__ = ["Boosting", "Cvxpy", "Newton", "Torch"]

#: Every backend, in the order in which "auto" tries them.
_BACKENDS = (Newton(), Cvxpy(), Torch(), Boosting())
