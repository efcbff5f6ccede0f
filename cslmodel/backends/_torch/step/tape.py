"""The forms of the engine of derivatives, laid out to be run on one batch of a table's rows after another.

The engine's functions give every slope. A tape only orders them, and applies the chain rule.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cslmodel.backends._engine.arrays import Array, Indices, Values, accumulate
from cslmodel.backends._engine.derivatives.functions import Absolute, Smooth
from cslmodel.backends._engine.translate.algebra import Call, Form, Projection


class _Line(NamedTuple):
    """How a register is filled: by a function of other registers, or else by their sum with these factors."""

    register: int
    arguments: Sequence[int]
    function: Smooth | None = None
    #: The register of each argument's factor, or None for 1.
    factors: Sequence[int | None] = ()


class Tape:
    """Some forms of given scores. Their coefficients are numbers, or have an entry for each row of the table."""

    def __init__(self, forms: Sequence[Form], dtype: Any) -> None:
        #: The register of each given score, by its name.
        self.given: dict[Hashable, int] = {}
        self._blank: list[Values] = []
        self._lines: list[_Line] = []
        self._columns: dict[int, Array] = {}
        self._known: dict[object, int] = {}
        self.outputs = [self._form(form) for form in forms]
        self._data = np.array(list(self._columns.values()), dtype).T.copy()
        self._data_registers, self._columns, self._known = list(self._columns), {}, {}
        self._moving = {*self.given.values(), *(line.register for line in self._lines)}

    def run(self, scores: Mapping[int, Array], rows: Indices) -> tuple[list[Values], list[Sequence[Values]]]:
        """Every register's value on these rows, and every line's slopes in its arguments."""
        values, slopes = self._blank.copy(), []
        if self._data_registers:
            data = self._data.take(rows, axis=0).T.astype(float, order="C")
            for register, column in zip(self._data_registers, data, strict=True):
                values[register] = column
        for register, score in scores.items():
            values[register] = score
        for register, arguments, function, factors in self._lines:
            if function is not None:
                total, own, _ = function(*[values[each] for each in arguments])
            else:
                total, own = None, [None if each is None else values[each] for each in factors]
                for argument, factor in zip(arguments, own, strict=True):
                    term = values[argument] if factor is None else factor * values[argument]
                    total = term if total is None else total + term
            values[register] = total
            slopes.append(own)
        return values, slopes

    def pull(
        self, values: Sequence[Values], slopes: Sequence[Sequence[Values]], weights: Sequence[Array]
    ) -> dict[int, Array]:
        """The slope in each given score of the sum of the first outputs, with these weights on their rows."""
        pending: dict[int, Values] = {}
        for register, weight in zip(self.outputs, weights, strict=False):
            accumulate(pending, register, weight)
        for line, own in zip(reversed(self._lines), reversed(slopes), strict=True):
            if (adjoint := pending.pop(line.register, None)) is None:
                continue
            for argument, slope in zip(line.arguments, own, strict=True):
                if argument in self._moving:
                    term = adjoint if slope is None else adjoint * slope
                    if isinstance(
                        values[argument], float
                    ):  # one number for the batch, which all its rows read
                        term = term.sum()
                    pending[argument] = pending[argument] + term if argument in pending else term
        return pending

    def _form(self, form: Form) -> int:
        if form not in self._known:
            arguments = [self._leaf(leaf) for leaf in form.terms]
            factors = [None if _is(each, 1) else self._constant(each) for each in form.terms.values()]
            if not arguments or not _is(form.offset, 0):
                arguments, factors = [*arguments, self._constant(form.offset)], [*factors, None]
            self._known[form] = arguments[0] if factors == [None] else self._line(arguments, None, factors)
        return self._known[form]

    def _leaf(self, leaf: object) -> int:
        if leaf not in self._known:
            if isinstance(leaf, Projection):
                self._known[leaf] = self.given[leaf.given] = self._register()
            else:
                assert isinstance(leaf, Call)
                function: Any = leaf.function.exact if isinstance(leaf.function, Absolute) else leaf.function
                self._known[leaf] = self._line([self._form(each) for each in leaf.arguments], function)
        return self._known[leaf]

    def _constant(self, value: Values) -> int:
        if not np.ndim(value):
            return self._register(np.float64(value))
        if id(value) not in self._known:
            self._known[id(value)] = register = self._register()
            self._columns[register] = value
        return self._known[id(value)]

    def _line(
        self, arguments: Sequence[int], function: Smooth | None, factors: Sequence[int | None] = ()
    ) -> int:
        self._lines.append(_Line(self._register(), arguments, function, factors))
        return self._lines[-1].register

    def _register(self, value: Values = None) -> int:
        self._blank.append(value)
        return len(self._blank) - 1


def _is(value: Values, number: float) -> bool:
    return isinstance(value, float) and value == number
