"""The problem as forms of the parameters and of means, and its values and derivatives at a point."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..arrays import Array, Indices, Matrix, Values, dense
from .formulas import Application, Evaluation, Scalar, Smoothing, in_order
from .functions import Absolute, Step
from .stages import Means, Sampling, Stage

Kind = TypeVar("Kind")
#: Of a limit's scale: a tenth of what the judge allows.
TOLERANCE = 1e-9
#: A limit of 0 on the parameters, such as `t <= 0`, has no size where it holds, and gets this share of a usual one.
_LEAST_SCALE = 1e-3
#: A mean that is this share of that least scale, such as a small loss, has a size of its own.
_OWN_SCALE = 1e-6
#: A limit under this share of its terms is a 0 with rounding on it.
_NEGLIGIBLE = 1e-9
#: Terms that cancel raise the scale to at most this many limits, as in the judge.
_MOST_LIMITS = 10
#: The relative error of a sum: two epsilons.
_ROUNDING = 4e-16


@dataclass(frozen=True, eq=False)
class System:
    """Minimise form 0, subject to every other form being at most 0, or 0 where `equal`.

    The forms are `forms @ z + constants`, where `z` is the `size` parameters followed by the stages' outputs.
    Every vector over forms, multipliers included, has the objective first.
    """

    size: int
    stages: Sequence[Stage]
    forms: Matrix
    constants: Array
    equal: NDArray[np.bool_]
    #: The objective's terms as the user wrote them, as a matrix on `z` and offsets.
    terms: tuple[Matrix, Array]
    #: A function of means takes back some of the rows' curvature, so no sample of the rows bounds the Hessian.
    cancels: bool = False

    @cached_property
    def kinks(self) -> dict[Application, Absolute]:
        return self._applications(Absolute)

    @cached_property
    def steps(self) -> dict[Application, Step]:
        return self._applications(Step)

    @cached_property
    def magnitudes(self) -> Matrix:
        return abs(self.forms)

    @cached_property
    def is_read(self) -> NDArray[np.bool_]:
        """Which parameters some stage reads. The others appear only in the forms."""
        read = np.zeros(self.forms.shape[1], dtype=bool)
        for stage in self.stages:
            read[stage.reads] = True
        return read[: self.size]

    @cached_property
    def reads_rows(self) -> NDArray[np.bool_]:
        return self.depend_on(lambda _: True, per_row=True)

    @cached_property
    def counts(self) -> NDArray[np.bool_]:
        """Which forms read a rate."""
        return self.depend_on(lambda nodes: any(node in self.steps for node in nodes))

    def depend_on(
        self, test: Callable[[Sequence[Scalar]], bool], *, per_row: bool = False
    ) -> NDArray[np.bool_]:
        """Which forms read, however indirectly, an output whose formula passes `test`."""
        marks = np.zeros(self.forms.shape[1])
        for stage in self.stages:
            if isinstance(stage, Means):
                passes = [test(in_order([mean.output])) for mean in stage.means]
                marks[stage.span] = np.repeat(passes, [mean.count for mean in stage.means])
            else:
                inherited = sum(abs(matrix) @ marks[stage.reads] for matrix, _ in stage.maps)
                marks[stage.span] = (inherited > 0) | (not per_row and test(stage.nodes))
        return self.magnitudes @ marks > 0

    def violations(self, values: Array) -> Array:
        """How far each form is from its limit on the wrong side; 0 for the objective."""
        violations = np.where(self.equal, np.abs(values), np.maximum(values, 0.0))
        violations[0] = 0.0
        return violations

    def _applications(self, kind: type[Kind]) -> dict[Application, Kind]:
        nodes = (node for stage in self.stages for node in stage.nodes if isinstance(node, Application))
        return {node: node.function for node in nodes if isinstance(node.function, kind)}


class Point:
    """Everything about the system at one parameter vector. Derivatives are worked out when first used.

    `like` is another point at the same parameters, whose scores need not be computed again.
    `given` has the scores of the models that are not linear, which are no function of the parameters here.
    """

    def __init__(
        self,
        system: System,
        theta: Array,
        smoothing: Smoothing,
        like: "Point | None" = None,
        given: Mapping[Hashable, Array] | None = None,
    ) -> None:
        self.system, self.theta, self.smoothing = system, theta, smoothing
        self.z = np.zeros(system.forms.shape[1])
        self.z[: system.size] = theta
        self.evaluations: list[Evaluation] = []
        for index, stage in enumerate(system.stages):
            if like and index < len(like.evaluations) and stage.reads.max(initial=-1) < system.size:
                inputs = like.evaluations[index].inputs
            else:
                inputs = stage.inputs(self.z, given)
            self.evaluations.append(Evaluation(stage.nodes, inputs, smoothing))
            self.z[stage.span] = stage.outputs(self.evaluations[-1])
        self.values: Array = system.forms @ self.z + system.constants

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.z).all())

    @cached_property
    def magnitudes(self) -> Array:
        """The total size of the terms of each form, which sets the rounding error of its value."""
        return self.system.magnitudes @ np.abs(self.z) + np.abs(self.system.constants)

    @cached_property
    def written_size(self) -> float:
        """The total size of the objective's terms. Unlike `magnitudes`, it leaves out the halves of a kink."""
        matrix, offsets = self.system.terms
        return float(np.abs(matrix @ self.z[: matrix.shape[1]] + offsets).sum())

    def gross_size(self, multipliers: Array) -> float:
        """The size of all that `multipliers @ values` adds up, within rows too."""
        sizes = np.abs(self.z)
        for stage, evaluation in self.data_stages():
            sizes[stage.span] = np.concatenate([m.of(evaluation.gross(m.output)) for m in stage.means])
        return float(np.abs(multipliers) @ (self.system.magnitudes @ sizes + np.abs(self.system.constants)))

    @cached_property
    def _jacobians(self) -> list[Any]:
        return [stage.jacobian(evaluation) for stage, evaluation in self._pairs()]

    def misses(self, sizes: Array, tolerance: float = TOLERANCE) -> Array:
        """The violations that are too large to pass. Large terms that cancel may not swamp a small limit."""
        system, violations = self.system, self.system.violations(self.values)
        if not violations.any():
            return violations
        terms, limits = np.abs(self.z), np.abs(system.constants)
        for stage, evaluation in self.data_stages() if violations[limits == 0].any() else ():
            terms[stage.span] = stage.output_sizes(evaluation)
        magnitudes = system.magnitudes @ terms + limits
        least = _LEAST_SCALE * np.minimum(sizes, system.magnitudes @ np.ones(len(terms)))
        least[system.reads_rows & (magnitudes > _OWN_SCALE * least)] = 0.0
        capped = np.minimum(magnitudes, _MOST_LIMITS * limits)
        scale = np.where(limits > _NEGLIGIBLE * magnitudes, capped, magnitudes + least)
        allowed = np.where(system.equal, TOLERANCE, tolerance) * scale + _ROUNDING * magnitudes
        return np.where(violations <= allowed, 0.0, violations)

    def with_smoothing(self, smoothing: Smoothing) -> "Point":
        return Point(self.system, self.theta, smoothing, self)

    def arguments(self, node: Application) -> list[Values]:
        """The values at which a function is read."""
        values = next(evaluation.values for evaluation in self.evaluations if node in evaluation.values)
        return [values[argument] for argument in node.arguments]

    def adjoints(self, weights: Array) -> Array:
        """For rows of weights on `z`, the derivative of each weighted sum in every element of `z`."""
        adjoints = weights.copy()
        for stage, jacobian in zip(reversed(self.system.stages), reversed(self._jacobians), strict=True):
            stage.pull_back(jacobian, adjoints)
        return adjoints

    def lagrangian_adjoints(self, multipliers: Array) -> Array:
        return self.adjoints((multipliers @ self.system.forms)[None])[0]

    def gradient(self, multipliers: Array) -> Array:
        """The gradient of `multipliers @ values`."""
        return self.lagrangian_adjoints(multipliers)[: self.system.size]

    def gradients(self, forms: Indices) -> Array:
        return self.adjoints(dense(self.system.forms[forms]))[:, : self.system.size]

    def gradient_sizes(self, multipliers: Array) -> Array:
        """The total size of the terms behind each entry of `gradient`, which sets its rounding error."""
        sizes = np.abs(multipliers) @ self.system.magnitudes
        for stage, evaluation in reversed(list(self._pairs())):
            stage.pull_back_sizes(evaluation, sizes)
        return sizes[: self.system.size]

    def slopes(self, direction: Array) -> Array:
        """The derivative of every form along a direction."""
        return self.system.forms @ self._change(direction)

    def hessian_product(self, multipliers: Array, sampling: Sampling, direction: Array) -> Array:
        """The Hessian of `multipliers @ values` times a direction, free of a Gram matrix's rounding."""
        change, product = self._change(direction), np.zeros_like(self.z)
        for stage, evaluation, weights in self.weighted_stages(multipliers):
            stage.hessian_product(evaluation, weights, sampling, change, product)
        return self.adjoints(product[None])[0, : self.system.size]

    def weighted_stages(self, multipliers: Array) -> Iterator[tuple[Stage, Evaluation, Array]]:
        """Each stage that `multipliers @ values` depends on, with the weights on its outputs."""
        adjoints = self.lagrangian_adjoints(multipliers)
        for stage, evaluation in self._pairs():
            if adjoints[stage.span].any():
                yield stage, evaluation, adjoints[stage.span]

    def weighted_kinks(self, multipliers: Array) -> Iterator[tuple[Application, Absolute, Array]]:
        """Each kink that `multipliers @ values` depends on, with the size of its weight on each row."""
        for stage, evaluation, weights in self.weighted_stages(multipliers) if self.system.kinks else ():
            for node, adjoint in evaluation.adjoints(stage.row_weights(weights)):
                if isinstance(node.function, Absolute):
                    yield node, node.function, np.broadcast_to(np.abs(adjoint), stage.length)

    def data_stages(self) -> Iterator[tuple[Means, Evaluation]]:
        return ((stage, evaluation) for stage, evaluation in self._pairs() if isinstance(stage, Means))

    def _change(self, direction: Array) -> Array:
        change = np.zeros_like(self.z)
        change[: self.system.size] = direction
        for stage, jacobian in zip(self.system.stages, self._jacobians, strict=True):
            stage.push_forward(jacobian, change)
        return change

    def _pairs(self) -> Iterator[tuple[Stage, Evaluation]]:
        return zip(self.system.stages, self.evaluations, strict=True)
