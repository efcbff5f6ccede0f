"""The unknown population."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from cslmodel._errors import ModelingError, kind_of, listing

from . import ops
from .expressions import Expr
from .nodes import node
from .operands import as_column_name, as_name, as_shape


@dataclass(frozen=True)
class Distribution:
    """A population of rows. It holds no data: a table is bound to it in `solve`. Two of one name are equal.

    >>> D = Distribution()
    >>> D["income"] == ">50K"
    income == '>50K'
    """

    name: str = "data"

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ModelingError(
                f"A Distribution takes a name, not {kind_of(self.name)}. It holds no data: "
                "write D = Distribution(), and give the table to solve."
            )
        as_name(self.name, "a distribution")

    def __getitem__(self, column: str | int) -> Expr:
        """A column: a number, a label or a whole array per row."""
        return Expr(node(ops.Column(self.name, as_column_name(column))))

    def __iter__(self) -> NoReturn:
        raise ModelingError(
            "A Distribution holds no columns to list. Look at the table that you give to solve."
        )

    def features(
        self, columns: Iterable[Any] | None = None, *, exclude: Iterable[Any] = (), standardize: bool = True
    ) -> Expr:
        """A vector per row: a 0/1 entry for each level of a text column, and each number standardised.

        The encoder is fitted in `solve`, on this distribution's training rows. `columns=None` takes them all.
        """
        chosen, left_out = None if columns is None else _names(columns), _names(exclude)
        if chosen is not None and not set(chosen) - set(left_out):
            raise ModelingError(
                "features has no columns to encode. List some, or pass none to take them all."
            )
        encoding = ops.Encoding(self.name, chosen, tuple(sorted(left_out, key=repr)), bool(standardize))
        return Expr(node(ops.Features(self.name, encoding)))

    def noise(self, shape: int | tuple[int, ...] = ()) -> Expr:
        """Standard normal numbers for each row, drawn afresh at each evaluation."""
        return Expr(node(ops.Noise(self.name, as_shape(shape), os.urandom(16).hex())))


def _names(columns: Iterable[Any]) -> tuple[ops.Name, ...]:
    single = isinstance(columns, str | Expr) or not isinstance(columns, Iterable)
    names = [as_column_name(name) for name in ([columns] if single else columns)]
    if len(set(names)) < len(names):
        raise ModelingError(f"features lists a column twice: {listing(names)}. List each once.")
    return tuple(sorted(names, key=repr) if isinstance(columns, set | frozenset) else names)
