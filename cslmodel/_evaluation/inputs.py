"""The names of the numbers that a model takes, and their positions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cslmodel._atoms import Concat
from cslmodel._atoms.arrays import Array
from cslmodel._data import Encoder
from cslmodel._errors import ModelingError, suggestion
from cslmodel._language import ops
from cslmodel._language.nodes import Node, find, walk
from cslmodel._language.printing.text import describe


def first_inputs(roots: Sequence[Node]) -> dict[str, Node]:
    """Find what each model is first called on, by the model's name."""
    calls = reversed(find(roots, ops.Call))
    return {each.op.model.name: each.args[0] for each in calls if isinstance(each.op, ops.Call)}


@dataclass(frozen=True)
class Inputs:
    """The `width` numbers that a model takes from `source`: features and columns side by side, or any array."""

    source: Node
    encoders: Mapping[ops.Encoding, Encoder]
    width: int

    @property
    def names(self) -> list[str]:
        names = [name for part, _ in self._parts for name in self._names(part)]
        return names or [f"{describe(self.source, 60)}[{index}]" for index in range(self.width)]

    @property
    def moments(self) -> tuple[Array, Array]:
        """What encoding subtracted from each input, and what it then divided it by."""
        mean, scale = np.zeros(self.width), np.ones(self.width)
        for part, start in self._parts:
            if encoder := self._encoder(part):
                mean[start : start + encoder.width], scale[start : start + encoder.width] = encoder.moments
        if not self._parts and find([self.source], ops.Features):
            raise ModelingError(
                f"The model's input, {describe(self.source)}, mixes features with an array, so its weights have no "
                "raw units. Pass every column through features."
            )
        return mean, scale

    def positions(self, name: ops.Name) -> list[int]:
        """Find all the features of a column, or the one input with this name."""
        found = [
            start + position
            for part, start in self._parts
            if (encoder := self._encoder(part)) and name in encoder.columns
            for position in encoder.positions(name)
        ]
        found += [
            position
            for position, each in enumerate(self.names)
            if each == str(name) and position not in found
        ]
        if not found and isinstance(self.source.op, ops.Column) and self.source.op.name == name:
            return list(range(self.width))
        if not found:
            raise ModelingError(f"The model has no input {name!r}. {suggestion(name, self._known())}")
        return found

    def monotone(self, column: ops.Name) -> list[int]:
        """Find the inputs whose weights, if none is negative, make a linear score rise with a column."""
        found = self._places(column)
        for part, start in self._parts or [(self.source, -1)]:
            is_plain = start >= 0 and isinstance(part.op, ops.Features | ops.Column | ops.Assigned)
            if not is_plain and any(self._reads(each, column) for each in walk([part])):
                raise ModelingError(
                    f"The model reads {column!r} through {describe(part)}, so no signs of weights make it monotone. "
                    "Give it that column of single numbers by itself, or through features, with Splines() for a curve."
                )
        if not found:
            raise ModelingError(
                f"monotone names {column!r}, which is not a column that the model reads. "
                f"{suggestion(column, self._known())}"
            )
        return found

    def check_alike(self, other: Node, column: ops.Name) -> None:
        """Refuse another input of the same model that has a monotone column where no weight's sign is kept."""
        if not {*replace(self, source=other)._places(column)} <= {*self.monotone(column)}:
            raise ModelingError(
                f"The model takes {column!r} at one place in {describe(self.source)} and at another in "
                f"{describe(other)}, so monotone cannot cover both. Give its inputs in one order."
            )

    def _places(self, column: ops.Name) -> list[int]:
        """Find the inputs that are the column itself, or its features."""
        found = []
        for part, start in self._parts:
            if self._reads(part, column):
                encoder = self._encoder(part)
                found += [start + each for each in (encoder.monotone(column) if encoder else [0])]
        return found

    @property
    def _parts(self) -> list[tuple[Node, int]]:
        """Each set of features or single number, with its first position; none if an array is among them."""
        joined = walk([self.source], lambda each: each.args if isinstance(each.op, ops.Perturbed) else ())[0]
        parts = joined.args if isinstance(joined.op, Concat) else (joined,)
        *starts, end = np.cumsum([0, *(len(self._names(part)) for part in parts)]).tolist()
        return list(zip(parts, starts, strict=True)) if end == self.width else []

    def _encoder(self, part: Node) -> Encoder | None:
        return self.encoders[part.op.encoding] if isinstance(part.op, ops.Features) else None

    def _names(self, part: Node) -> Sequence[str]:
        if encoder := self._encoder(part):
            return encoder.names
        return [str(part.op.name) if isinstance(part.op, ops.Column | ops.Assigned) else describe(part, 60)]

    def _reads(self, part: Node, column: ops.Name) -> bool:
        if encoder := self._encoder(part):
            return column in encoder.columns
        return isinstance(part.op, ops.Column | ops.Assigned) and part.op.name == column

    def _known(self) -> list[ops.Name]:
        columns = [name for part, _ in self._parts if (each := self._encoder(part)) for name in each.columns]
        return list(dict.fromkeys([*columns, *self.names]))
