"""The one judge of every backend's answer: the constraints as written, on all rows, in float64."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._evaluation.evaluator import Evaluator, means_in
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node, walk
from cslmodel._models.parameters import Parameters, trained_arrays, zeroed

from .centres import recentred
from .program import PerRow, Program

#: "Optimal" means feasible, and proved to be within this share of `objective_size` of the optimum.
OPTIMALITY = 1e-6
#: An optimum of 0 has no size, so this stands in for it, in the units written.
LEAST_SIZE = 1e-3
#: Of its scale, for a continuous inequality; also the default for equalities and limits of 0.
TOLERANCE = 1e-8
#: For rounding alone, so that 0.26 - 0.20 <= 0.06 is met. One row in a billion weighs far more.
_ROUNDING = 4 * np.finfo(float).eps
#: A miss of this share of the distance to a pole may be what decides the side, as the two differ by a coefficient.
_POLE_REACH = 0.01
#: A scale that is read from the values with no model is only a guess, so it is taken to be this much larger.
_HEADROOM = 10
#: An offset can shrink a tolerance to this share, or 1e-12 of the terms, below which their own rounding begins.
_LEAST_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class Judgement:
    quantities: Array
    #: The mean absolute value behind each quantity.
    sizes: Array
    #: The minimised form, so the negative of what the user maximises.
    objective: float
    rows: Array
    #: The size of what each row adds up, its limit included.
    magnitudes: Array
    tolerances: Array
    #: Which rows hold. NaN never does.
    met: Array
    #: For each `always`: its value in every row of the table (-inf outside its mask), and its tolerance.
    per_row: Mapping[str, tuple[Array, float]]
    missed: tuple[str, ...]
    evaluator: Evaluator

    @property
    def feasible(self) -> bool:
        return not self.missed


def judge(
    program: Program, parameters: Parameters, *, tol: float | None = None, seed: int = 0, final: bool = False
) -> Judgement:
    """Evaluate a program exactly. `tol` applies to equalities and to limits of 0; `seed` fixes any noise.

    A status rests on a `final` judgement. It drops the tolerances that a solver needs but that could hide a wrong
    answer: those of an `always`, of a parameter's bound or sign, and beside a pole.
    """
    if program.centres:
        parameters = recentred(program.centres, program.binding, parameters, seed)
    evaluator = Evaluator(program.binding, parameters, seed)
    quantities, sizes = np.zeros(program.size), np.zeros(program.size)
    for block, value in zip(
        program.blocks, evaluator.values([block.node for block in program.blocks]), strict=True
    ):
        quantities[block.span] = value.ravel()
        summary = evaluator.summaries.get(block.node)
        sizes[block.span] = (np.abs(value) if summary is None else summary.size).ravel()
    stated = TOLERANCE if tol is None else tol
    with np.errstate(all="ignore"):
        rows, objective = program.rows(quantities), float(program.objective(quantities)[0])
        magnitudes = abs(program.rows.matrix) @ np.nan_to_num(sizes, nan=0, posinf=0)
        tolerances = _tolerances(program, magnitudes, stated, final)
        if final and len(rows):
            tolerances *= _shrinkage(program, rows, sizes, magnitudes)
            tolerances[_crosses_pole(program, evaluator, rows)] = 0
    met = np.where(program.equality, np.abs(rows), rows) <= tolerances
    per_row = {each.name: _per_row(program, each, evaluator, stated, final) for each in program.per_row}
    missed = {each.name for each in program.requirements if not met[each.rows].all()}
    missed |= {name for name, (values, tolerance) in per_row.items() if not (values <= tolerance).all()}
    in_order = tuple(
        name for name in program.statement.constraints if name in missed - program.centres.keys()
    )
    magnitudes = np.maximum(magnitudes, np.abs(program.rows.constant))
    return Judgement(
        quantities, sizes, objective, rows, magnitudes, tolerances, met, per_row, in_order, evaluator
    )


def objective_size(program: Program, judgement: Judgement) -> float:
    """The size of the objective's terms, against which "optimal" is measured."""
    return float((abs(program.objective.matrix) @ np.nan_to_num(judgement.sizes, nan=0, posinf=0))[0])


def is_clearly_better(program: Program, one: Judgement, other: Judgement) -> bool:
    """Whether `one` is feasible and beats `other` by more than "optimal" allows, which refutes any proof of it."""
    size = max(objective_size(program, other), LEAST_SIZE)
    return bool(one.feasible and one.objective < other.objective - OPTIMALITY * size)


def _scale(limit: Array, magnitude: Array) -> Array:
    """The size of what is compared. Large parts that cancel may not swamp a small limit."""
    return np.where(limit > 0, np.clip(magnitude, limit, 10 * limit), magnitude)


def _tolerances(program: Program, magnitude: Array, stated: float, final: bool) -> Array:
    weights, limit = abs(program.rows.matrix), np.abs(program.rows.constant)
    # A statistic of the data, such as the mean of a centred column, may be a 0 with rounding on it.
    for each in program.requirements:
        if any(mean.static for mean in means_in([each.comparison.excess])):
            limit[each.rows] *= limit[each.rows] > 1e-12 * magnitude[each.rows]
    # `t <= 0` and `E[kl] <= 0` have no size of their own where they hold, so theirs is 1 in the units written.
    no_rows = ~program.reading(lambda node: node.statistical)
    sizeless = (limit == 0) & (program.tight | no_rows)
    unit = weights.sum(axis=1)
    if final:
        # Where every limit on the parameters is tiny, so are the units.
        stated_units = (limit / unit)[no_rows & (limit > 0)]
        unit[no_rows] *= min(stated_units.max(), 1) if len(stated_units) else 1
        unit[program.signs] = 0
    scale = np.where(sizeless, np.maximum(magnitude, unit), _scale(limit, magnitude))
    relative = np.where(program.equality | program.tight, stated, TOLERANCE)
    relative[program.counted & ~program.equality] = 0
    relative[program.bounds & ~program.equality & final] = 0
    return relative * scale + np.minimum(_ROUNDING * (magnitude + limit), TOLERANCE * scale)


def _shrinkage(program: Program, rows: Array, sizes: Array, magnitude: Array) -> Array:
    """The share of its tolerance that each limit of 0 keeps, once it is set against its values with no model.

    These show the true scale where the data are in tiny units, or where both sides carry one huge offset.
    """
    shares = np.ones(len(rows))
    is_missed = np.where(program.equality, np.abs(rows), rows) > _LEAST_SHARE * TOLERANCE * magnitude
    doubtful = is_missed & (program.rows.constant == 0) & ~program.counted
    if doubtful.any() and (origin := _at_zero(program)):
        weights, blank = abs(program.rows.matrix), np.abs(np.nan_to_num(origin.rows, nan=np.inf))
        moved = weights @ np.nan_to_num(np.abs(sizes - origin.sizes), nan=np.inf) + blank
        offset = np.fmax(_HEADROOM * moved / magnitude, _LEAST_SHARE)
        tiny = np.where(blank > 0, _HEADROOM * blank / weights.sum(axis=1), 1)
        shares[doubtful] = np.fmin(np.where(program.tight, tiny, offset), 1)[doubtful]
    return shares


def _at_zero(program: Program) -> Judgement | None:
    """The judgement with every trained parameter at 0; None if a user's module is trained, as its 0 means nothing."""
    roots, start = program.statement.roots, program.binding.parameters
    if any(owner.user_code and owner.trainable for owner in owners(roots)):
        return None
    return judge(program, {**start, **zeroed(trained_arrays(roots, start))})


def _crosses_pole(program: Program, evaluator: Evaluator, rows: Array) -> Array:
    """The rows whose miss is all that keeps a denominator, or the argument of a log or a root, from 0.

    `x >= 0` met at -5e-13 would let `1 / x` be anything.
    """
    found = np.zeros(len(rows), dtype=bool)
    weights = abs(program.rows.matrix)
    for argument in dict.fromkeys(_singular_arguments(program.statement.roots)):
        values = evaluator.value(argument)
        distance = np.abs(values[values != 0]).min(initial=np.inf) * weights.max(axis=1).toarray().ravel()
        own = set(owners([argument]))
        related = program.reading(lambda node: not own.isdisjoint(owners([node])))  # noqa: B023
        # An equality always misses by some rounding, so it counts only if that is the very distance.
        is_same = np.isclose(np.abs(rows), distance, rtol=1e-6, atol=0)
        found |= related & np.where(program.equality | program.tight, is_same, rows >= _POLE_REACH * distance)
    return found


def _singular_arguments(roots: Sequence[Node]) -> Iterator[Node]:
    """The trained arguments at whose 0 an atom, or its slope, is infinite."""
    for each in walk(roots):
        if each.op.singular and (argument := each.args[-1]).smooth and not argument.perturbed:
            yield argument


def _per_row(
    program: Program, row: PerRow, evaluator: Evaluator, stated: float, final: bool
) -> tuple[Array, float]:
    chosen = np.ones(len(program.binding.table_of(row.value)), dtype=bool) if row.mask is None else row.mask
    values, sizes = np.empty(len(chosen)), np.zeros(2)
    for rows, (value, *sides) in evaluator.chunks([row.value, row.comparison.left, row.comparison.right]):
        values[rows] = np.where(chosen[rows], value, -np.inf)
        for index, side in enumerate(sides):
            size = np.abs(side[chosen[rows]], dtype=float)
            sizes[index] += size[np.isfinite(size)].sum() / (np.prod(side.shape[1:]) * chosen.sum())
    if not row.value.smooth:
        return values, 0.0
    if program.is_pinned(row):
        origin = _at_zero(program) if final else None
        blank = origin.per_row[row.name][0][chosen] if origin else np.zeros(1)
        return values, stated * max(sizes.max(), float(np.fmin(_HEADROOM * np.abs(blank).max() or 1, 1)))
    return values, 0.0 if final else TOLERANCE * float(_scale(sizes.min(), sizes.max()))
