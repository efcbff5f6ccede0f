"""Scalar formulas, evaluated on many rows at once, with exact first and second derivatives.

Gradients go forward, since a formula reads only a few scores. The Hessian of a weighted sum of outputs
takes one sweep back: each function adds its adjoint times its curvature times its arguments' gradients.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

from ..arrays import Array, Values, accumulate, times
from .functions import Absolute, Expansion, Function, Step

#: The relative error of a computed slope: a few epsilons.
_ROUNDING = 1e-15


@dataclass(frozen=True, eq=False)
class Input:
    position: int
    arguments: tuple[()] = ()


@dataclass(frozen=True, eq=False)
class Combination:
    """`offset + sum(coefficient * argument)`, where the coefficients and the offset are data."""

    arguments: tuple["Scalar", ...]
    coefficients: tuple[Values, ...]
    offset: Values = 0.0


@dataclass(frozen=True, eq=False)
class Application:
    function: Function
    arguments: tuple["Scalar", ...]


Scalar: TypeAlias = Input | Combination | Application


@dataclass(frozen=True)
class Smoothing:
    """How kinks and steps are read: the width of each stand-in, and each kink's dual variable.

    A kink with no width is exact. With `counting`, steps are the true indicators.
    """

    widths: Mapping[Application, float] = field(default_factory=dict)
    duals: Mapping[Application, Array] = field(default_factory=dict)
    counting: bool = False

    def narrowed(self, factor: float, only: Container[Application] | None = None) -> "Smoothing":
        scaled = {node: factor * width for node, width in self.widths.items() if only is None or node in only}
        return replace(self, widths={**self.widths, **scaled})

    def expand(self, node: Application, arguments: Sequence[Values]) -> Expansion:
        function = node.function
        if isinstance(function, Absolute):
            if node not in self.widths:
                return function.exact(arguments[0])
            return function.expand(arguments[0], self.widths[node], self.duals.get(node))
        if not isinstance(function, Step):
            return function(*arguments)
        if self.counting:
            return Expansion(1.0 * function.exact(*arguments), [0.0] * len(arguments), dict)
        return function.expand(arguments, self.widths.get(node, 1.0))


def in_order(outputs: Sequence[Scalar]) -> list[Scalar]:
    """List all that the outputs read, each after its arguments."""
    order: dict[Scalar, None] = {}
    stack = [(output, False) for output in outputs]
    while stack:
        node, ready = stack.pop()
        if ready:
            order[node] = None
        elif node not in order:
            stack.append((node, True))
            stack.extend((argument, False) for argument in node.arguments)
    return list(order)


class Evaluation:
    """A formula's nodes at one value of its inputs."""

    def __init__(self, nodes: Sequence[Scalar], inputs: Sequence[Array], smoothing: Smoothing) -> None:
        self.nodes, self.inputs, self._duals = nodes, inputs, smoothing.duals
        self.values: dict[Scalar, Values] = {}
        self._slopes: dict[Scalar, Sequence[Values]] = {}
        self._curvatures: dict[Scalar, Callable[[], dict[tuple[int, int], Values]]] = {}
        for node in nodes:
            arguments = [self.values[argument] for argument in node.arguments]
            if isinstance(node, Input):
                self.values[node], self._slopes[node] = inputs[node.position], ()
            elif isinstance(node, Combination):
                self.values[node], self._slopes[node] = _combine(node, arguments), node.coefficients
            else:
                self.values[node], self._slopes[node], self._curvatures[node] = smoothing.expand(
                    node, arguments
                )

    @cached_property
    def gradients(self) -> dict[Scalar, dict[int, Values]]:
        """Each node's derivative in each input that it reads."""
        return self._forward(self._slopes)

    def gross(self, node: Scalar) -> Values:
        """The size that a sum would have if no term cancelled another."""
        if not isinstance(node, Combination):
            return abs(self.values[node])
        terms = zip(node.coefficients, node.arguments, strict=True)
        return sum((abs(times(c, self.values[argument])) for c, argument in terms), abs(node.offset))

    def gradient_sizes(self) -> dict[Scalar, dict[int, Values]]:
        """The size that `gradients` would have if no term cancelled another."""
        return self._forward({node: list(map(abs, slopes)) for node, slopes in self._slopes.items()})

    def _forward(self, slopes: Mapping[Scalar, Sequence[Values]]) -> dict[Scalar, dict[int, Values]]:
        gradients: dict[Scalar, dict[int, Values]] = {}
        for node in self.nodes:
            gradient = gradients[node] = {node.position: 1.0} if isinstance(node, Input) else {}
            for argument, slope in zip(node.arguments, slopes[node], strict=True):
                for position, inner in gradients[argument].items():
                    accumulate(gradient, position, times(slope, inner))
        return gradients

    def adjoints(
        self, weights: Mapping[Scalar, Values], *, lagged: bool = False
    ) -> Iterator[tuple[Application, Values]]:
        """The derivative of `sum(weight * output)` in the value of each function that it depends on.

        With `lagged` a kink's dual stands for its slope, which keeps the curvature of the kinks inside it.
        """
        pending = dict(weights)
        for node in reversed(self.nodes):
            if node not in pending:
                continue
            adjoint = pending.pop(node)
            if isinstance(node, Application):
                yield node, adjoint
            slopes = self._slopes[node]
            if lagged and isinstance(node, Application) and node.function == Absolute():
                slopes = (self._duals.get(node, slopes[0]),)
            for argument, slope in zip(node.arguments, slopes, strict=True):
                if not _is_linear(argument):
                    accumulate(pending, argument, times(adjoint, slope))

    def hessian(self, weights: Mapping[Scalar, Values]) -> dict[tuple[int, int], Values]:
        """Second derivatives of `sum(weight * output)` on each row, by pair of inputs `(i, j)`, `i <= j`."""
        hessian: dict[tuple[int, int], Values] = {}
        for node, adjoint in self.adjoints(weights, lagged=True):
            for (a, b), curvature in self._curvatures[node]().items():
                first, second = self.gradients[node.arguments[a]], self.gradients[node.arguments[b]]
                weighted = times(adjoint, curvature)
                for i, left in first.items():
                    for j, right in second.items():
                        if a == b and i > j:
                            continue
                        both_orders = 2.0 if a != b and i == j else 1.0
                        entry = times(times(weighted, both_orders), times(left, right))
                        accumulate(hessian, (min(i, j), max(i, j)), entry)
        return hessian

    def bends(self, weights: Mapping[Scalar, Values]) -> dict[int, Values]:
        """The diagonal of `hessian` with every function's part taken as positive, which makes a step cautious."""
        bends: dict[int, Values] = {}
        for node, adjoint in self.adjoints(weights):
            for (a, b), curvature in self._curvatures[node]().items():
                first, second = self.gradients[node.arguments[a]], self.gradients[node.arguments[b]]
                for i in first.keys() & second.keys():
                    entry = times(times(adjoint, curvature), times(first[i], second[i]))
                    accumulate(bends, i, times(abs(entry), 1.0 + (a != b)))
        return bends

    def bending(self, node: Application, other: "Evaluation") -> tuple[Values, Values, Values]:
        """A function's change of slope times its arguments' change, on the way to `other`.

        These are what the curvature here foresees, what is found, and the rounding of that.
        """
        moves = [other.values[argument] - self.values[argument] for argument in node.arguments]
        curvatures = self._curvatures[node]().items()
        foreseen = sum((1 + (a != b)) * curvature * moves[a] * moves[b] for (a, b), curvature in curvatures)
        slopes = list(zip(self._slopes[node], other._slopes[node], moves, strict=True))
        found = sum((after - before) * move for before, after, move in slopes)
        return abs(foreseen), abs(found), _ROUNDING * sum(abs(before * move) for before, _, move in slopes)

    def slope_changes(self, node: Application, other: "Evaluation") -> dict[int, Values]:
        """The change in a function's slope in each input that its curvature foresees, on the way to `other`."""
        moves = [other.values[argument] - self.values[argument] for argument in node.arguments]
        changes: dict[int, Values] = {}
        for pair, curvature in self._curvatures[node]().items():
            for a, b in {pair, pair[::-1]}:
                for position, inner in self.gradients[node.arguments[a]].items():
                    accumulate(changes, position, times(curvature * moves[b], inner))
        return changes


def _combine(node: Combination, arguments: Sequence[Values]) -> Values:
    total = None if isinstance(node.offset, float) and node.offset == 0.0 and arguments else node.offset
    for coefficient, argument in zip(node.coefficients, arguments, strict=True):
        term = times(coefficient, argument)
        total = term if total is None else total + term
    return total


def _is_linear(node: Scalar) -> bool:
    """Whether the node is plainly affine in the inputs, so that no function lies below it."""
    return not isinstance(node, Application) and all(isinstance(a, Input) for a in node.arguments)
