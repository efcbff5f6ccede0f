"""What the training table adds to `Solution.bounds`: which rows have the anchored bound, and those bounds."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from cslmodel._atoms import Interval
from cslmodel._compiler.trained import Trained
from cslmodel._data import Table
from cslmodel._display.notes import advised
from cslmodel._errors import CslWarning
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node

from .._claims.reading import Claim
from .._report import Row
from .._theory.gap import Reading
from .._theory.uniform import UniformReader, dependence
from . import bracket
from .anchored import Anchored, refusal
from .halves import Halves

_UNTUNED = "declared: The limits and the regulariser were not tuned on these rows."
_INSTEAD = "Use certify on held-out rows, or train with solve_certified."


def is_linear(trained: Trained) -> bool:
    return all(each.linear or not each.trainable for each in owners(trained.statement.roots))


class FromTable:
    """The bounds that need the rows themselves. Nothing is solved until one is asked for."""

    def __init__(
        self,
        trained: Trained,
        tables: Mapping[str, Table],
        readings: Sequence[Reading],
        seed: int,
        verbose: bool | None,
    ) -> None:
        self._trained, self._tables, self._seed, self._verbose = trained, tables, seed, verbose
        self._anchored: dict[UniformReader, list[Anchored]] = {}
        needed: dict[UniformReader, dict[Node, set[int]]] = {}
        for reader, claim in readings:
            sides = claim.sides if claim.sense else (-1,) if trained.statement.maximize else (1,)
            means = needed.setdefault(reader, {mean: set() for mean in reader.means})
            for mean, trend in claim.formula.directions.items():
                means[reader.uniforms[mean].node] |= {side * trend for side in sides} if trend else {1, -1}
        #: For each row that keeps the theorem's bound, what to add to its note. No value of a row decides it.
        self.refusals = {reader.name: "" for reader in needed if not reader.means}
        for reader, means in needed.items():
            if means and (reason := self._hindrance or refusal(reader, means)):
                self.refusals[reader.name] = advised(
                    f"The table gives no tighter bound, as {reason}.", _INSTEAD
                )
            elif not all(each.interval.bounded for each in reader.ranges.values()):
                self.refusals[reader.name] = "The anchored bound needs a loss_bound too."

    @property
    def has_bounded(self) -> bool:
        return bool(self._anchored)

    def progress(self, readings: Sequence[Reading]) -> Iterable[Reading]:
        return (
            readings
            if self._hindrance
            else self._halves.progress(readings, "Comparing with half of the rows")
        )

    def assumptions(self, reader: UniformReader) -> tuple[str, ...]:
        return *dict.fromkeys(filter(None, (each.assumption for each in reader.ranges.values()))), _UNTUNED

    def bounds(self, reader: UniformReader, claim: Claim, level: float) -> Interval:
        """Bound a claim from each side at this level. It raises if half of the rows give no anchor.

        Each half anchors the other, at half of the level. Where both bounds hold so does their mean, and in it the
        luck of the split cancels.
        """
        with _quietly():
            if reader not in self._anchored:
                self._anchored[reader] = [Anchored(reader, each) for each in (self._halves, self._swapped)]
            both = self._anchored[reader]
            found = [
                np.mean([each.bound(claim.formula, side, level / 2) for each in both]) for side in (-1, 1)
            ]
        possible = reader.possible(claim.formula)
        return Interval(*np.clip(found, possible.low, possible.high))

    def duality_gap(self, value: float, declared: Mapping[str, Interval], delta: float) -> Row:
        if self._hindrance:
            return bracket.undetermined(
                advised(f"The optimum cannot be bracketed, as {self._hindrance}.", _INSTEAD)
            )
        with _quietly():
            return bracket.duality_gap(self._halves, value, declared, delta)

    @cached_property
    def _hindrance(self) -> str | None:
        """Why no row at all has a bound from the table."""
        if not is_linear(self._trained):
            return "the model is not linear"
        if len(self._tables) != 1:
            return "the problem does not read exactly one table"
        if min(map(len, self._tables.values())) < 2:
            return "one row has no halves"
        if dependence(self._trained, *self._tables):
            return "its rows are not all fresh and independent draws"
        return None

    @cached_property
    def _halves(self) -> Halves:
        ((name, table),) = self._tables.items()
        return Halves.of(self._trained, name, table, self._seed, self._verbose)

    @cached_property
    def _swapped(self) -> Halves:
        return self._halves.swapped()


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the warnings of levels that a half lacks and of scores at extremes. The bounds allow for both."""
    with warnings.catch_warnings(action="ignore", category=CslWarning), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Mean of empty slice", RuntimeWarning)
        yield
