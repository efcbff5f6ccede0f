"""The last step of a solve moves the answer clear of the limits and thresholds that it meets only to rounding.

A solver ends within its tolerance of a limit, on either side. That is harmless for a mean, but a score of 4e-16 under
`always(score <= 0)` selects a barred row, and a weight of -1e-12 has the wrong sign. So nearby points are judged, the
cheapest to find first, and the proof of the optimum is kept only if the move costs less than "optimal" allows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.compile import recompile
from cslmodel._compiler.judging import LEAST_SIZE, OPTIMALITY, Judgement, judge, objective_size
from cslmodel._compiler.program import PerRow, Program, picks_entries
from cslmodel._compiler.rounding import room, ties, typical
from cslmodel._display.notes import advised
from cslmodel._errors import BackendError, UnboundedError
from cslmodel._evaluation.evaluator import Evaluator
from cslmodel._language.constraints import Comparison
from cslmodel._language.nodes import constant
from cslmodel._models.parameters import Parameters, as_parameters, as_vector, trained_arrays
from cslmodel._models.protocol import Fitted
from cslmodel.backends._choice import outcome_of
from cslmodel.backends._interface import Backend, Outcome, Run

#: What a move may cost, of the objective's size: what "optimal" allows, less a tenth that the solver may have used.
_PROVED_COST = 0.9 * OPTIMALITY
#: The same with no proof to keep: too little to show in the four digits that a summary prints.
_UNPROVED_COST = 1e-4
#: Multiples of the step that should just do, since a step can bring other rows to their threshold.
_MULTIPLES = (1.05, 2.3, 5.0)
#: How far inside its limits a second solve aims, of their size: well above a solver's tolerance, and then just so.
_DEPTHS = (1e-5, 1e-7)
#: Parameters are rounded to this many bits of the largest, which finds an answer such as 0 or 1 exactly.
_BITS = 26
#: A limit is cleared by this many units in the last place, since its value is a sum of rounded terms.
_LAST_PLACES = 8

_NO_ROOM = advised(
    "The miss is only rounding, but no model was found with room to spare.",
    "If the limits are meant to pin a value, write an equality, such as always(abs(a - b) <= 0).",
)
_DEAR = (
    "This is not proved optimal: keeping the scores clear of their limits in float32 cost {:.1g} of the objective. "
    "Inputs that are centred, as by D.features(), need less room."
)


def cleared(
    program: Program, outcome: Outcome, judgement: Judgement, backend: Backend, run: Run
) -> tuple[Outcome, Judgement]:
    """Give the outcome to ship, and its judgement with no allowance for the solver."""
    if outcome.program is not None:
        # Steps fitted to a sampler's last draw would flatter the status.
        return outcome, judge(outcome.program, outcome.parameters, tol=outcome.tol, seed=run.seed, final=True)
    search = _Search(program, outcome, judgement, backend, run)
    best = search.best()
    outcome = replace(outcome, parameters=best.judgement.evaluator.parameters)
    if judgement.feasible and not best.judgement.feasible:
        outcome = replace(outcome, reasons=[_NO_ROOM])
    elif outcome.proved and best.is_dear:
        outcome = replace(outcome, proved=False, notes=[*outcome.notes, _DEAR.format(best.cost)])
    return outcome, best.judgement


@dataclass(frozen=True, eq=False)
class _Trial:
    """A point near the answer, and how clear of the limits it is."""

    point: Array
    judgement: Judgement
    #: For each `always`, how far each row is short of its room; and the same for the program's rows.
    shortfalls: dict[str, Array]
    crossings: Array
    ties: Array
    #: The rows that bar a decision and are short of room. They come before the objective.
    exposed: int
    #: The rise in the objective, as a share of its size.
    cost: float
    is_dear: bool

    @property
    def short(self) -> int:
        return sum(int(np.count_nonzero(each)) for each in [*self.shortfalls.values(), self.crossings])

    @property
    def rank(self) -> tuple[int, int, bool, int, int]:
        return len(self.judgement.missed), self.exposed, self.is_dear, self.short, len(self.ties)


class _Search:
    """The search among points near one answer."""

    def __init__(
        self, program: Program, outcome: Outcome, judgement: Judgement, backend: Backend, run: Run
    ) -> None:
        self._program, self._outcome, self._backend, self._run = program, outcome, backend, run
        self._found = judgement
        self._arrays = trained_arrays(program.statement.roots, outcome.parameters)
        self._box = _box(program, self._arrays)
        # The optimum is dearer than a point that crosses its limits, by their price.
        crossed = np.where(program.equality, judgement.rows, np.maximum(judgement.rows, 0))
        self._least = judgement.objective + (outcome.multipliers @ crossed if outcome.proved else 0)

    def best(self) -> _Trial:
        point = as_vector(self._arrays)
        # A real miss is the backend's to mend, and a bound that is met within its tolerance can be met exactly.
        is_near = self._found.met[self._program.bounds].all()
        best = self._trial(np.clip(point, *self._box) if is_near else point)
        allowed = {*best.judgement.missed}
        for moves in (*((self._shifts, self._inwards) if self._found.feasible else ()), self._rounded):
            for point in moves(best) if any(best.rank) else ():
                trial = self._trial(np.clip(point, *self._box))
                if trial.rank < best.rank and allowed.issuperset(trial.judgement.missed):
                    best = trial
                if not any(best.rank):
                    break
        return best

    def _trial(self, point: Array) -> _Trial:
        program, outcome = self._program, self._outcome
        parameters = {**outcome.parameters, **as_parameters(point, self._arrays)}
        found = judge(program, parameters, tol=outcome.tol, seed=self._run.seed, final=True)
        evaluator = Evaluator(program.binding, parameters, self._run.seed)
        shortfalls = {
            row.name: np.fmax(found.per_row[row.name][0] + room(program, row, evaluator), 0)
            for row in program.per_row
        }
        exposed = sum(int(np.count_nonzero(shortfalls[row.name])) for row in program.per_row if row.bars)
        crossings = np.where(program.signs | ~(found.met | program.equality), np.fmax(found.rows, 0), 0)
        cost = self._cost(found.objective)
        is_dear = not cost <= (_PROVED_COST if outcome.proved else _UNPROVED_COST)
        return _Trial(point, found, shortfalls, crossings, ties(program, evaluator), exposed, cost, is_dear)

    def _cost(self, objective: float) -> float:
        program, rise = self._program, objective - self._least
        if rise <= 0 or objective == self._found.objective or not math.isfinite(self._least):
            return 0.0
        size = objective_size(program, self._found)
        if rise > _PROVED_COST * size:
            # The objective's size at the start shows whether the units are small.
            start = objective_size(program, judge(program, program.binding.parameters))
            size = max(size, LEAST_SIZE * min(start or 1, 1))
        return rise / size

    def _shifts(self, trial: _Trial) -> Iterator[Array]:
        """Move one model's intercepts, which carries all its rows off a threshold together."""
        step = max(each.max(initial=0) for each in [trial.ties, *trial.shortfalls.values()])
        parameters = as_parameters(trial.point, self._arrays)
        for multiple in _MULTIPLES if 0 < step < math.inf else ():
            for name, model in parameters.items():
                for sign in (-1, 1) if isinstance(model, Fitted) else ():
                    if shifted := model.shifted(sign * multiple * step):
                        yield as_vector({**parameters, name: shifted})

    def _inwards(self, trial: _Trial) -> Iterator[Array]:
        """Solve again with tighter limits, and go part of the way there.

        In a convex problem, a share of the way gains that share of the room, for at most that share of the cost.
        """
        program, outcome = self._program, self._outcome
        rows = [row for row in program.per_row if row.value.smooth and not program.is_pinned(row)]
        needs = np.concatenate([trial.crossings, *(trial.shortfalls[row.name] for row in rows)])
        if not 0 < needs.max(initial=0) < math.inf or not self._backend.proves or outcome.stopped:
            return
        for depth in _DEPTHS:
            tighter, share = self._tightened(trial, rows, depth)
            duals = outcome.duals(program)
            duals |= {
                r.name: duals[r.name] * r.mask
                for r in tighter.per_row
                if r.name in duals and r.mask is not None
            }
            run = Run(self._run.seed, True, duals, verbose=False)
            try:
                inner = outcome_of(self._backend, tighter, run)
            except (BackendError, UnboundedError):
                continue
            if not inner.infeasible:
                way = as_vector({name: inner.parameters[name] for name in self._arrays}) - trial.point
                for part in dict.fromkeys([*(min(multiple * share, 1) for multiple in _MULTIPLES), 1]):
                    yield (point := trial.point + part * way)
                    yield from self._shifts(replace(trial, point=point, shortfalls={}))
                return

    def _tightened(self, trial: _Trial, rows: list[PerRow], depth: float) -> tuple[Program, float]:
        """The program with each limit that needs room moved in, and the share of that move which is needed."""
        program, found = self._program, trial.judgement
        constraints, masks, shares = dict(program.statement.constraints), {}, [0.0]
        # A row that no parameter moves, such as one of zeros with no intercept, can be given no room.
        elsewhere = as_parameters(np.random.default_rng(0).uniform(0.5, 1, len(trial.point)), self._arrays)
        evaluator = Evaluator(program.binding, {**self._outcome.parameters, **elsewhere})
        for row in rows:
            values, shortfall = found.per_row[row.name][0], trial.shortfalls[row.name]
            masks[row.name] = (values > -np.inf) & (values != evaluator.rows([row.value])[0])
            size = typical(found.evaluator.rows([row.value])[0]) or 1.0
            margin = max(depth * size, _MULTIPLES[-1] * shortfall.max())
            shares.append(shortfall.max() / margin)
            each = row.comparison
            constraints[row.name] = Comparison(each.excess, "<=", constant(-margin), each.condition)
        start = replace(program.binding, parameters=found.evaluator.parameters)
        tighter = recompile(replace(program.statement, constraints=constraints), start)
        sizes = np.maximum(
            found.magnitudes, abs(program.rows.matrix).sum(axis=1) * np.abs(trial.point).mean()
        )
        margins = np.maximum(depth * sizes, _MULTIPLES[-1] * trial.crossings)
        margins *= (program.signs & ~program.bounds) | (trial.crossings > 0)
        crossed = trial.crossings > 0
        shares += list((trial.crossings + np.spacing(sizes) * _LAST_PLACES)[crossed] / margins[crossed])
        return replace(
            tighter.starting_at(start.parameters),
            rows=replace(tighter.rows, constant=tighter.rows.constant + margins),
            per_row=tuple(
                replace(row, mask=masks[row.name]) if row.name in masks and masks[row.name].any() else row
                for row in tighter.per_row
            ),
        ), max(shares)

    def _rounded(self, trial: _Trial) -> Iterator[Array]:
        """Round the parameters, since round numbers, and most of all 0, can meet limits that leave no room."""
        if trial.short and len(trial.point) and np.isfinite(trial.point).all():
            for size in (np.abs(trial.point).max(), 1.0):
                grid = 2.0 ** (math.frexp(size)[1] - _BITS)
                yield np.round(trial.point / grid) * grid + 0.0


def _box(program: Program, arrays: Parameters) -> tuple[Array, Array]:
    """The least and the most that each parameter may be, by the bounds of its own."""
    size = len(as_vector(arrays))
    # Evaluated at the parameters' own places, a term that only picks entries says which it picks.
    evaluator = Evaluator(program.binding, as_parameters(np.arange(size, dtype=float), arrays))
    picked = np.zeros(program.size, dtype=np.intp)
    for term in program.terms:
        if picks_entries(term.node):
            picked[term.span] = evaluator.values([term.node])[0].ravel()
    rows = np.flatnonzero(program.bounds)
    matrix, constants, equal = program.rows.matrix[rows], program.rows.constant[rows], program.equality[rows]
    places, weights = picked[matrix.indices], matrix.data
    limits = -constants / weights + 0.0
    is_over = (weights * limits + constants > 0) & ~equal
    limits = np.where(is_over, np.nextafter(limits, -np.inf * weights), limits)
    low, high = np.full(size, -np.inf), np.full(size, np.inf)
    np.maximum.at(low, places[(weights < 0) | equal], limits[(weights < 0) | equal])
    np.minimum.at(high, places[(weights > 0) | equal], limits[(weights > 0) | equal])
    return low, high
