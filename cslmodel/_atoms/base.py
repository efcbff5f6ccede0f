"""What every atom defines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .arrays import Array, aligned, squeezed
from .facts import ANYTHING, Curvature, Facts, Interval, Shape


class ShapeError(Exception):
    """An atom cannot take these shapes. The compiler adds which expression it was."""


@dataclass(frozen=True)
class Op:
    """What a node does with its arguments. A subclass is a dataclass of its own only if it adds fields.

    The rest of the package asks for these traits, and keeps no lists of atoms.
    """

    #: It only picks or joins entries, so it takes values of any type.
    rearranges: ClassVar[bool] = False
    #: It is pointless on a single number, so whoever wrote that meant the rows or the groups.
    reduces: ClassVar[bool] = False
    #: Its value is 0 or 1.
    event: ClassVar[bool] = False
    #: Its value is a probability, which a loss of raw scores refuses.
    probability: ClassVar[bool] = False
    #: It is piecewise constant, so gradients must come from `surrogate`.
    step: ClassVar[bool] = False
    #: Which argument holds labels, for `wrong_labels`.
    label: ClassVar[int | None] = None
    #: Its arguments are a prediction and its target, which therefore must not be among the features.
    loss: ClassVar[bool] = False
    #: It measures its argument against 0, or its two against each other. In an objective it counts as a loss.
    distance: ClassVar[bool] = False
    #: Its first argument holds scores that decide a class: one by its sign, or several by the largest.
    classifies: ClassVar[bool] = False
    #: The signs of the differences between its entries decide whether it exceeds a number.
    ranks: ClassVar[bool] = False

    @property
    def degree(self) -> float | None:
        """The d for which scaling every argument by c > 0 scales the value by c ** d, if there is one."""
        return None

    @property
    def singular(self) -> bool:
        """Whether the value or its slope is infinite where the last argument is 0."""
        return False

    @property
    def even(self) -> bool:
        """Whether it is a convex function of each entry's absolute value."""
        return False


class Atom(Op):
    """A mathematical function. The defaults claim nothing, so leaving one out costs tightness, never truth."""

    name: ClassVar[str]
    #: How it prints, as a format of the arguments and of `self`. The default is a call of `name`.
    text: ClassVar[str | None] = None
    #: The format for LaTeX and MathML, where that differs. `printing/mathematics.py` lists its symbols.
    formula: ClassVar[str | None] = None
    #: Of an operator, in Python's order; anything else binds tightest.
    precedence: ClassVar[int] = 9
    #: It acts on each entry alone, and a scalar argument is repeated.
    elementwise: ClassVar[bool] = True
    #: Its curvature in the arguments that are not constant, and its direction in each.
    bend: ClassVar[Curvature] = Curvature.UNKNOWN
    direction: ClassVar[int] = 0
    #: A range and a Lipschitz constant that hold for any arguments.
    span: ClassVar[Interval] = ANYTHING
    steepest: ClassVar[float] = math.inf
    #: The name of the CVXPY function of the same meaning, if there is one.
    twin: ClassVar[str]
    #: What to try where its curvature is unknown, to end the message that says so.
    advice: ClassVar[str | None] = None

    @property
    def differentiable(self) -> bool:
        return type(self).derivatives is not Atom.derivatives

    def __call__(self, *args: Array, temperature: float | Array | None = None) -> Array:
        """Compute the value on NumPy arrays or torch tensors; with a temperature, the smooth stand-in."""
        values = aligned(*args) if self.elementwise else args
        return squeezed(self.value(*values) if temperature is None else self.surrogate(temperature, *values))

    def value(self, *args: Any, **_: Any) -> Array:
        raise NotImplementedError

    def surrogate(self, temperature: Array, *args: Any, **_: Any) -> Array:
        """A differentiable stand-in that tends to the value as the temperature falls."""
        return self.value(*args)

    def derivatives(self, *args: Any, **_: Any) -> tuple[Array, Array, Array]:
        """The value and its first two derivatives in the first argument, entry by entry, on NumPy arrays.

        They come together since they share most of their work. Newton's method needs no more of a smooth atom.
        """
        raise NotImplementedError

    def cvxpy(self, cp: Any, args: Sequence[Any], facts: Sequence[Facts]) -> Any:
        """The CVXPY form, needed wherever `curvature` is known.

        Each argument is a matrix of rows by flattened entries, and a NumPy array if it is constant.
        """
        return getattr(cp, self.twin)(*args)

    def check(self, shapes: Sequence[Shape]) -> None:
        """Raise `ShapeError` unless the arguments fit."""
        if self.elementwise and len({shape for shape in shapes if shape}) > 1:
            raise ShapeError("shapes must be equal, or scalar")

    def wrong_labels(self, labels: Array, shapes: Sequence[Shape]) -> tuple[Array, str]:
        """Mark the labels that lie outside the domain, and say how to mend them."""
        raise NotImplementedError

    def baseline(self, labels: Array, shape: Shape) -> float | None:
        """The least mean of this loss over constant predictions of this shape, if it is known."""
        return None

    def own_curvature(self, facts: Sequence[Facts]) -> Curvature:
        return self.bend

    def directions(self, facts: Sequence[Facts]) -> Sequence[int]:
        """The atom's direction over the range of each argument: 1 if it rises, -1 if it falls, 0 if neither."""
        return [self.direction] * len(facts)

    def curvature(self, facts: Sequence[Facts]) -> Curvature:
        """Apply the composition rule of disciplined convex programming."""
        if all(arg.constant for arg in facts):
            return Curvature.CONSTANT
        own = self.own_curvature(facts)
        convex, concave = own.convex, own.concave
        for arg, direction in zip(facts, self.directions(facts), strict=True):
            if not arg.curvature.affine:
                bend = {Curvature.CONVEX: 1, Curvature.CONCAVE: -1}.get(arg.curvature, 0) * direction
                convex, concave = convex and bend > 0, concave and bend < 0
        return Curvature.of(convex=convex, concave=concave)

    def range(self, facts: Sequence[Facts]) -> Interval:
        return self.span

    def lipschitz(self, facts: Sequence[Facts]) -> Sequence[float]:
        """A Lipschitz constant over each argument's range: by entry if `elementwise`, else in the 2-norm."""
        return [self.steepest] * len(facts)
