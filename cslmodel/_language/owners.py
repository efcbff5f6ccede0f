"""What the language knows of anything that has values in a solution: a model or a variable."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Growth(NamedTuple):
    """How a model's trees are to be grown. None leaves a setting to the data."""

    rounds: int | None
    leaves: int | None
    learning_rate: float | None
    monotone: Mapping[Any, int]


class Owner(ABC):
    """A model or a variable, as the user declared it. Other code asks for these traits, and never for a class."""

    name: str
    #: `solve` finds its values. Otherwise it is data to every backend.
    trainable: bool = True
    #: Its scores are `weights @ x + intercept`, so Newton and CVXPY can train it and a convex loss stays convex.
    #: The arrays of its values are then the weights, of shape (outputs, inputs), and the intercept if it has one.
    linear: bool = False
    has_intercept: bool = False
    #: Its values make a torch module, so torch can train it and `worst_case` can attack it.
    differentiable: bool = False
    #: It is a sum of trees, whose values boosting extends with `grown`.
    growth: Growth | None = None
    #: By column, 1 if its scores never fall as the column rises, and -1 if they never rise.
    monotone: Mapping[Any, int] = {}
    #: It runs the user's code, which takes its inputs apart and unflattened, may mix rows, and is never saved.
    user_code: bool = False
    #: The user's own torch module, if it wraps one.
    module: Any = None
    #: The `Origin` that knows the rows on which it was fitted elsewhere, if the user named them.
    origin: Any = None
    #: The labels that its scores stand for, if it knows them.
    classes: tuple[Any, ...] | None = None
    #: How many scores it gives a row; None if only a call can tell.
    outputs: int | None = None
    #: The widths of the arrays that it holds for each row while it scores, which limit the rows scored at once.
    hidden: tuple[int, ...] = ()

    @property
    @abstractmethod
    def description(self) -> str:
        """What it is, for a reader who does not program, as in "a linear model"."""

    @abstractmethod
    def initial(self, inputs: int, rng: np.random.Generator) -> Any:
        """The values where training starts, given how many numbers a row has: a `Fitted`, or a variable's array."""

    @abstractmethod
    def fits(self, values: Any) -> bool:
        """Whether these values, from a file or an earlier solution, are of its kind and architecture."""

    def contradicts(self, values: Any) -> bool:
        """Whether it is frozen, with other values of its own than these."""
        return False
