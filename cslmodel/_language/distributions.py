"""The unknown population."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NoReturn

from cslmodel._data import Basis
from cslmodel._errors import ModelingError, kind_of, listing

from . import ops
from .expressions import Expr
from .nodes import Node, node, ops_in
from .operands import as_column_name, as_count, as_name, as_shape


@dataclass(frozen=True)
class Distribution:
    """A population of rows. It holds no data: a table is bound to it in `solve`. Two of one name are equal.

    Attributes:
        unit: The column whose values are the independent draws, where one draw gives several rows: a person, a
            household, a day. Every split keeps a unit whole, and certificates count units.
        unit_rows: The most rows that any unit of the population has. A certificate needs it beside `unit`.
        independent: You vouch that rows or identifiers which repeat do so by chance, as in a simulation that
            draws with replacement.

    >>> D = Distribution(unit="customer", unit_rows=12)
    >>> D["income"] == ">50K"
    income == '>50K'
    """

    name: str = "data"
    _: KW_ONLY
    unit: str | int | None = field(default=None, compare=False)
    unit_rows: int | None = field(default=None, compare=False)
    independent: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ModelingError(
                f"A Distribution takes a name, not {kind_of(self.name)}. It holds no data: "
                "write D = Distribution(), and give the table to solve."
            )
        as_name(self.name, "a distribution")
        if isinstance(self.unit, list | tuple):
            raise ModelingError(
                f"unit is one column, not {self.unit!r}. Name the coarsest, or join them into one column."
            )
        if self.unit is not None:
            object.__setattr__(self, "unit", as_column_name(self.unit))
        if self.unit_rows is not None:
            object.__setattr__(self, "unit_rows", as_count(self.unit_rows, "unit_rows"))
            if self.unit is None:
                raise ModelingError("unit_rows counts the rows of a unit. Name its column too, with unit=.")
        if not isinstance(self.independent, bool):
            raise ModelingError(f"independent is True or False, not {self.independent!r}.")
        if self.independent and self.unit is not None:
            raise ModelingError(
                "independent=True says that each row is a draw of its own, and unit that it is not. Keep one."
            )

    def __repr__(self) -> str:
        declared = [
            f", {key}={value!r}"
            for key, value in vars(self._draws).items()
            if value != getattr(ops.Draws, key)
        ]
        return f"Distribution(name={self.name!r}{''.join(declared)})"

    @property
    def _draws(self) -> ops.Draws:
        return ops.Draws(self.unit, self.unit_rows, self.independent)

    def __getitem__(self, column: str | int) -> Expr:
        """A column: a number, a label or a whole array per row."""
        return Expr(node(ops.Column(self.name, as_column_name(column), draws=self._draws)))

    def __iter__(self) -> NoReturn:
        raise ModelingError(
            "A Distribution holds no columns to list. Look at the table that you give to solve."
        )

    def features(
        self,
        columns: Iterable[Any] | None = None,
        *,
        exclude: Iterable[Any] = (),
        standardize: bool = True,
        basis: Basis | None = None,
    ) -> Expr:
        """A vector per row: a 0/1 entry for each level of a text column, and each number standardised.

        The encoder is fitted in `solve`, on this distribution's training rows. `columns=None` takes them all,
        but for the unit. Holes are filled and flagged, and the rare levels of free text are pooled. A `basis`,
        `Splines()` or `RandomFourier()`, lets a linear model bend.
        """
        chosen, left_out = None if columns is None else _names(columns), _names(exclude)
        if chosen is not None and not set(chosen) - set(left_out):
            raise ModelingError(
                "features has no columns to encode. List some, or pass none to take them all."
            )
        if not isinstance(basis, Basis | None):
            raise ModelingError(f"basis is Splines(), RandomFourier() or None, not {basis!r:.60}.")
        if chosen is None and self.unit is not None and self.unit not in left_out:
            left_out += (self.unit,)
        encoding = ops.Encoding(
            self.name, chosen, tuple(sorted(left_out, key=repr)), bool(standardize), basis
        )
        return Expr(node(ops.Features(self.name, encoding, draws=self._draws)))

    def noise(self, shape: int | tuple[int, ...] = ()) -> Expr:
        """Standard normal numbers for each row, drawn afresh at each evaluation."""
        return Expr(node(ops.Noise(self.name, as_shape(shape), os.urandom(16).hex(), draws=self._draws)))


def declarations(roots: Sequence[Node], data: Any = None) -> dict[str, ops.Draws]:
    """How the rows of each distribution that the roots read are drawn.

    Namesakes must agree on the unit, which decided the split. Any of them may add the rest, and so may a key of
    `data`: that lets a trained solution learn `unit_rows` or `independent`.
    """
    stated = dict.fromkeys((op.distribution, op.draws) for op in ops_in(roots, ops.Reads))
    names = {name for name, _ in stated}
    keys = [key for key in data if isinstance(key, Distribution)] if isinstance(data, Mapping) else []
    stated |= {
        (key.name, key._draws): None for key in keys if key.name in names and key._draws != ops.Draws()
    }
    found: dict[str, ops.Draws] = {}
    for name, draws in stated:
        known = found.get(name, draws)
        if known.unit != draws.unit:
            raise ModelingError(
                f"Two distributions named {name!r} declare different units, {known.unit!r} and {draws.unit!r}. "
                "Write every expression with one Distribution, and solve again if that changes the problem's."
            )
        if known.unit_rows and draws.unit_rows and known.unit_rows != draws.unit_rows:
            raise ModelingError(
                f"Two distributions named {name!r} declare different unit_rows, {known.unit_rows} and "
                f"{draws.unit_rows}. Write every expression with one Distribution, and solve again."
            )
        found[name] = ops.Draws(
            known.unit, known.unit_rows or draws.unit_rows, known.independent or draws.independent
        )
    return found


def _names(columns: Iterable[Any]) -> tuple[ops.Name, ...]:
    single = isinstance(columns, str | Expr) or not isinstance(columns, Iterable)
    names = [as_column_name(name) for name in ([columns] if single else columns)]
    if len(set(names)) < len(names):
        raise ModelingError(f"features lists a column twice: {listing(names)}. List each once.")
    return tuple(sorted(names, key=repr) if isinstance(columns, set | frozenset) else names)
