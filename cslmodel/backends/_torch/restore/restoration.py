"""From nearly feasible to feasible, on all training rows.

Stochastic steps end within noise of the limits, on either side. Restoration then takes the shortest steps that
meet the linearised constraints. Slopes come from the surrogates; every value, and so every decision to keep a
step, comes from the exact evaluator.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cslmodel._atoms.arrays import Array

from ..state import TINY
from .linearisation import Linearisation, Mask, Reading
from .projection import shortest_step

_ROUNDS, _PATIENCE = 40, 6  # of steps in all, and of stalls in a row, which try every width
_STALL = 0.95  # of the violation: a step that leaves more has stalled
#: Of a step, since a surrogate's slope can be several times off a count's.
_MULTIPLES = (1, 2, 0.5, 4, 0.25, 0.06)
#: The line search ends once this share of the violation is left: after the first multiple, and after a later one.
_ENOUGH, _ENOUGH_LATER = 0.1, 0.7
_INSIDE, _INSIDE_COUNT, _DEEPEST = 1e-4, 5e-3, 0.03  # of a row's scale: how far within its limit to aim
_NEAR = 0.5  # of a row's scale: one with more slack is not linearised
_WIDTHS = (1, 0.3, 3, 0.1)  # of the surrogates, relative to the end of training; the next is tried on a stall
_REACH = 0.1  # of the weights' norm: no linearisation is trusted further
_SLACK = 0.02  # of a row's scale: more than this is worth taking back


@dataclass(frozen=True)
class Restorer:
    """Steps from one `Reading` to a better one."""

    problem: Linearisation
    #: How far each entry of the point may move for a unit of gradient.
    metric: Tensor
    #: A further margin for each row, as a share of its scale.
    caution: Array | float = 0.0

    def repair(self, reading: Reading, rounds: int = _ROUNDS) -> Reading:
        """Find a feasible point nearby, or else the least infeasible one found."""
        scale, stalls, width = reading.scale, 0, 0

        def merit(trial: Reading) -> float:
            lost = not np.isfinite(trial.objective)
            return np.inf if lost else float(np.linalg.norm(trial.misses * trial.scale / scale))

        for attempt in range(rounds):
            if reading.feasible or stalls == _PATIENCE:
                break
            step = self._step(
                reading, self._aim(reading, attempt), reading.equality, _WIDTHS[width % len(_WIDTHS)]
            )
            best = reading
            for multiple in _MULTIPLES:
                trial = self.problem.read(reading.point + multiple * step)
                best = min(best, trial, key=merit)
                if merit(best) <= (_ENOUGH if multiple == 1 else _ENOUGH_LATER) * merit(reading):
                    break
            stalled = merit(best) > _STALL * merit(reading)
            stalls, width = (stalls + 1, width + 1) if stalled else (0, width)
            reading = self._draw_back(reading, best) if best.feasible and not self.problem.is_costly else best
        return reading

    def tighten(self, reading: Reading, multipliers: Array) -> Reading:
        """Spend the slack of the requirements that have a price, for as long as the objective falls."""
        for _ in range(4):
            aim, binding = self._aim(reading, 0), np.zeros(len(reading.excess), dtype=bool)
            for number in np.unique(self.problem.requirement[np.flatnonzero(multipliers > 0)]):
                rows = (self.problem.requirement == number) & ~reading.equality
                room = np.min((aim - reading.excess)[rows], initial=np.inf)
                if _SLACK * reading.scale[rows].max(initial=0) < room < np.inf:
                    priced = rows & (multipliers >= 0.1 * multipliers[rows].max())
                    aim[priced], binding[priced] = reading.excess[priced] + room, True
            if not binding.any():
                break
            step = self._step(reading, aim, reading.equality | binding, 1)
            trials = (
                self.repair(self.problem.read(reading.point + share * step), 3) for share in (1, 0.5, 0.2)
            )
            better = next((t for t in trials if t.feasible and t.objective < reading.objective), None)
            if better is None:
                break
            reading = better
        return reading

    def polish(self, reading: Reading) -> Reading:
        """Meet continuous equalities far more nearly than the tolerance asks, which takes a step or two."""

        def miss(trial: Reading) -> float:
            return np.abs(trial.excess / trial.scale)[trial.equality & ~self.problem.counted].max(initial=0)

        for _ in range(3):
            if miss(reading) <= 1e-6:
                break
            step = self._step(reading, self._aim(reading, 0), reading.equality, 1)
            trial = self.problem.read(reading.point + step)
            if not (trial.feasible and miss(trial) < miss(reading)):
                break
            reading = trial
        return reading

    def _aim(self, reading: Reading, attempt: int) -> Array:
        """Aim just inside the limits: further for a count, which jumps, and further after each miss."""
        margin = np.minimum(np.where(self.problem.counted, _INSIDE_COUNT, _INSIDE) * 2.0**attempt, _DEEPEST)
        return np.where(reading.equality, 0, -(margin + self.caution) * reading.scale)

    def _step(self, reading: Reading, aim: Array, equality: Mask, width: float) -> Tensor:
        gap = np.nan_to_num(reading.excess - aim, nan=reading.scale.max(), posinf=reading.scale.max())
        urgency = np.where(equality, np.inf, gap / reading.scale)
        near = np.flatnonzero(urgency > -_NEAR)
        rows = near[np.argsort(-urgency[near], kind="stable")]
        combination, jacobian = self.problem.linearise(reading, rows, width)
        if not len(jacobian):
            return torch.zeros_like(reading.point)
        rows, root = rows[: len(combination)], self.metric.sqrt()
        jacobian = torch.nan_to_num(jacobian, nan=0, posinf=0, neginf=0).double() * root
        lengths = jacobian.norm(dim=1).clamp(min=1e-150)
        jacobian /= lengths[:, None]
        # In the basis of the Gram matrix's eigenvectors the problem has no more unknowns than gradients.
        powers, vectors = np.linalg.eigh((jacobian @ jacobian.T).cpu().numpy())
        kept = powers > 1e-10 * powers.max(initial=0)
        roots, vectors = np.sqrt(powers[kept]), vectors[:, kept]
        slopes = (combination * lengths.cpu().numpy()) @ (vectors * roots)
        z = shortest_step(slopes, gap[rows], equality[rows])
        step = (jacobian.new_tensor(vectors @ (z / roots)) @ jacobian * root).to(reading.point.dtype)
        reach = _REACH * float(reading.point.norm()) or np.inf
        return step * min(1, reach / max(float(step.norm()), TINY))

    def _draw_back(self, outside: Reading, inside: Reading) -> Reading:
        """Bisect a step that went much further than it had to."""
        missed = (outside.misses > 0) & ~outside.equality
        for _ in range(6):
            if not missed.any() or (inside.excess / inside.scale)[missed].max() > -_SLACK:
                break
            middle = self.problem.read((outside.point + inside.point) / 2)
            outside, inside = (outside, middle) if middle.feasible else (middle, inside)
        return inside
