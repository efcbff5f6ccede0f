"""The operations that are not atoms: data, parameters and statistics."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cslmodel._atoms import Op, Shape

from .owners import Owner

if TYPE_CHECKING:
    from cslmodel._data import Basis

    from .models import Predictor

Name = str | int
Level = str | int | float | bool


@dataclass(frozen=True)
class Constant(Op):
    """An array of float64, held as bytes so that equal constants are one node."""

    content: bytes
    shape: Shape

    @staticmethod
    def of(value: ArrayLike) -> Constant:
        array = np.asarray(value, dtype="<f8")
        return Constant(array.tobytes(), () if array.shape == (1,) else array.shape)

    @property
    def array(self) -> NDArray[np.float64]:
        return np.frombuffer(self.content, dtype="<f8").reshape(self.shape)


@dataclass(frozen=True)
class Text(Op):
    text: str


@dataclass(frozen=True)
class Draws:
    """What a `Distribution` declares about how its rows are drawn."""

    unit: Name | None = None
    unit_rows: int | None = None
    independent: bool = False


@dataclass(frozen=True)
class Reads(Op):
    """Anything that takes its rows from a distribution."""

    distribution: str
    draws: Draws = field(default=Draws(), kw_only=True)


@dataclass(frozen=True)
class Column(Reads):
    name: Name


@dataclass(frozen=True)
class Assigned(Reads):
    """A column whose value `assign` has replaced by the one argument."""

    name: Name


@dataclass(frozen=True)
class Encoding:
    """Which columns to encode, and on which distribution's training rows to fit the encoder."""

    source: str
    columns: tuple[Name, ...] | None
    exclude: tuple[Name, ...]
    standardize: bool
    basis: Basis | None = None

    def may_read(self, name: Name) -> bool:
        return name not in self.exclude and (self.columns is None or name in self.columns)


@dataclass(frozen=True)
class Features(Reads):
    """Encoded columns. The arguments are the values of the columns in `assigned`."""

    encoding: Encoding
    assigned: tuple[Name, ...] = ()

    def may_read(self, name: Name) -> bool:
        return self.encoding.may_read(name)


@dataclass(frozen=True)
class Rows(Reads):
    """Raw columns, or all of them if None, for a model that encodes them itself. The arguments are as for features."""

    columns: tuple[Name, ...] | None
    assigned: tuple[Name, ...] = ()

    def may_read(self, name: Name) -> bool:
        return self.columns is None or name in self.columns


@dataclass(frozen=True)
class Noise(Reads):
    shape: Shape
    identity: str


@dataclass(frozen=True)
class IsIn(Op):
    values: tuple[Level, ...]


@dataclass(frozen=True)
class Codes(Op):
    levels: tuple[Level, ...]


@dataclass(frozen=True, eq=False)
class Unknown(Owner):
    """The identity of a `Variable`: two of one name are different."""

    name: str
    shape: Shape
    #: Where a solve starts, if not at 0. A saved file does not hold it.
    start: ArrayLike = 0.0

    linear = differentiable = True

    @property
    def description(self) -> str:
        return f"a variable{f' of shape {self.shape}' if self.shape else ''}"

    def initial(self, inputs: int, rng: np.random.Generator) -> NDArray[np.float64]:
        return np.full(self.shape, self.start, dtype=np.float64)

    def fits(self, values: Any) -> bool:
        return isinstance(values, np.ndarray) and values.shape == self.shape


@dataclass(frozen=True)
class Parameter(Op):
    variable: Unknown


@dataclass(frozen=True)
class OfModel(Op):
    model: Predictor


@dataclass(frozen=True)
class Call(OfModel):
    #: The names by which the last arguments are passed.
    keywords: tuple[str, ...] = ()
    #: Further keywords, with plain values that the module gets as they are.
    options: tuple[tuple[str, Level | None], ...] = ()


class Weights(OfModel):
    pass


class Intercept(OfModel):
    pass


@dataclass(frozen=True)
class Places(Op):
    """The positions among a model's inputs of these features, or of all the features of these columns."""

    model: str
    names: tuple[Name, ...]
    #: Only those whose weights decide whether the score rises with the column.
    monotone: bool = False


@dataclass(frozen=True)
class Apply(Op):
    function: Callable[..., Any]
    name: str


@dataclass(frozen=True)
class Mean(Op):
    """A sample mean. The arguments are the value, the condition if there is one, and then the keys."""

    conditional: bool


@dataclass(frozen=True)
class InGroup(Op):
    """For each of these groups of the keys, which are the arguments, 1 if the row is in it and otherwise 0."""

    groups: tuple[Any, ...]


class AcrossGroups(Op):
    """One value from the groups of a statistic: a signed sum of its extremes."""

    #: Each extreme as (weight, side), where the side is 1 for the highest group and -1 for the lowest.
    extremes: ClassVar[tuple[tuple[int, int], ...]]


class Highest(AcrossGroups):
    extremes = ((1, 1),)


class Lowest(AcrossGroups):
    extremes = ((1, -1),)


class Spread(AcrossGroups):
    extremes = ((1, 1), (-1, -1))


class Perturbed(Op):
    """The input that the enclosing `WorstCase` may move."""


@dataclass(frozen=True)
class WorstCase(Op):
    """The arguments are the expression and the `Perturbed` node inside it."""

    radius: float
    norm: float
    clip: tuple[float, float] | None
    steps: int


@dataclass(frozen=True)
class Sup(Op):
    """The argument, maximised over the models and variables of these names."""

    over: tuple[str, ...]
