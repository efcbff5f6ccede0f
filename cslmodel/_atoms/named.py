"""The mark that a reformulation leaves, so that it prints as it was written."""

from dataclasses import dataclass

from .arrays import Array
from .base import Atom


@dataclass(frozen=True)
class Named(Atom):
    """A statistic's definition, followed by the mean of each operand, which only says how it prints.

    Simplification replaces it by the definition, so no backend and no certificate ever meets it.
    """

    title: str
    settings: tuple[float, ...] = ()
    name, elementwise = "named", False

    def value(self, definition: Array, *_: Array) -> Array:
        return definition
