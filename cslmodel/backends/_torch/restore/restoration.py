"""From nearly feasible to feasible, on all training rows.

Stochastic steps end within noise of the limits, on either side. Restoration then takes the shortest steps that
meet the linearised constraints. Slopes come from the surrogates; every value, and so every decision to keep a
step, comes from the exact evaluator.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .projection import Array, shortest_step

Mask = NDArray[np.bool_]

_ROUNDS = 40
_PATIENCE = 6
_MULTIPLES = (1, 2, 0.5, 4, 0.25, 0.06)
_WIDTHS = (1, 0.3, 3, 0.1)  # of the surrogates, relative to the end of training; the next is tried on a stall
_REACH = 0.1  # of the weights' norm
_SLACK = 0.02  # of a row's scale: more than this is worth taking back


@dataclass(frozen=True)
class Reading:
    """The exact values at a point. Arrays have an entry for each row of the program, then for each `always` row."""

    point: Tensor
    quantities: Array
    objective: float
    excess: Array
    tolerance: Array
    scale: Array
    equality: Mask

    @property
    def misses(self) -> Array:
        """By what share of its scale each row is outside its tolerance."""
        size = np.where(self.equality, np.abs(self.excess), self.excess)
        return np.where(size <= self.tolerance, 0, np.nan_to_num(size / self.scale, nan=1e6, posinf=1e6))

    @property
    def feasible(self) -> bool:
        return not self.misses.any()


class Terrain(Protocol):
    """What restoration needs to know of a problem."""

    counted: Mask
    #: The requirement that each row belongs to, as a number.
    requirement: NDArray[np.intp]

    def read(self, point: Tensor) -> Reading: ...

    def linearise(self, reading: Reading, rows: NDArray[np.intp], width: float) -> tuple[Array, Tensor]:
        """Factors `A` and `J` of the gradients `A @ J` of as many of the first `rows` as can be afforded."""
        ...


@dataclass(frozen=True)
class Restorer:
    terrain: Terrain
    #: How far each entry of the point may move for a unit of gradient.
    metric: Tensor
    #: A further margin for each row, as a share of its scale.
    caution: Array | float = 0.0

    def repair(self, reading: Reading, rounds: int = _ROUNDS) -> Reading:
        """A feasible point nearby, or else the least infeasible one found."""
        scale, stalls, width = reading.scale, 0, 0

        def merit(of: Reading) -> float:
            lost = not np.isfinite(of.objective)
            return np.inf if lost else float(np.linalg.norm(of.misses * of.scale / scale))

        for attempt in range(rounds):
            if reading.feasible or stalls == _PATIENCE:
                break
            step = self._step(reading, self._aim(reading, attempt), reading.equality, _WIDTHS[width % 4])
            best = reading
            for multiple in _MULTIPLES:
                trial = self.terrain.read(reading.point + multiple * step)
                best = min(best, trial, key=merit)
                if merit(best) <= (0.1 if multiple == 1 else 0.7) * merit(reading):
                    break
            stalled = merit(best) > 0.95 * merit(reading)
            stalls, width = (stalls + 1, width + 1) if stalled else (0, width)
            reading = self._draw_back(reading, best) if best.feasible else best
        return reading

    def tighten(self, reading: Reading, multipliers: Array) -> Reading:
        """Spend the slack of the requirements that have a price, for as long as the objective falls."""
        for _ in range(4):
            aim, binding = self._aim(reading, 0), np.zeros(len(reading.excess), dtype=bool)
            for number in np.unique(self.terrain.requirement[np.flatnonzero(multipliers > 0)]):
                rows = (self.terrain.requirement == number) & ~reading.equality
                room = np.min((aim - reading.excess)[rows], initial=np.inf)
                if _SLACK * reading.scale[rows].max(initial=0) < room < np.inf:
                    priced = rows & (multipliers >= 0.1 * multipliers[rows].max())
                    aim[priced], binding[priced] = reading.excess[priced] + room, True
            if not binding.any():
                break
            step = self._step(reading, aim, reading.equality | binding, 1)
            trials = (
                self.repair(self.terrain.read(reading.point + share * step), 3) for share in (1, 0.5, 0.2)
            )
            better = next((t for t in trials if t.feasible and t.objective < reading.objective), None)
            if better is None:
                break
            reading = better
        return reading

    def polish(self, reading: Reading) -> Reading:
        """Meet continuous equalities far more nearly than the tolerance asks, which takes a step or two."""

        def miss(of: Reading) -> float:
            return np.abs(of.excess / of.scale)[of.equality & ~self.terrain.counted].max(initial=0)

        for _ in range(3):
            if miss(reading) <= 1e-6:
                break
            step = self._step(reading, self._aim(reading, 0), reading.equality, 1)
            trial = self.terrain.read(reading.point + step)
            if not (trial.feasible and miss(trial) < miss(reading)):
                break
            reading = trial
        return reading

    def _aim(self, reading: Reading, attempt: int) -> Array:
        """Just inside the limits: further for a count, which jumps, and further after each miss."""
        margin = np.minimum(np.where(self.terrain.counted, 5e-3, 1e-4) * 2.0**attempt, 0.03)
        return np.where(reading.equality, 0, -(margin + self.caution) * reading.scale)

    def _step(self, reading: Reading, aim: Array, equality: Mask, width: float) -> Tensor:
        gap = np.nan_to_num(reading.excess - aim, nan=reading.scale.max(), posinf=reading.scale.max())
        urgency = np.where(equality, np.inf, gap / reading.scale)
        near = np.flatnonzero(urgency > -0.5)
        rows = near[np.argsort(-urgency[near], kind="stable")]
        combination, jacobian = self.terrain.linearise(reading, rows, width)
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
        return step * min(1, reach / max(float(step.norm()), 1e-300))

    def _draw_back(self, outside: Reading, inside: Reading) -> Reading:
        """Bisect a step that went much further than it had to."""
        missed = (outside.misses > 0) & ~outside.equality
        for _ in range(6):
            if not missed.any() or (inside.excess / inside.scale)[missed].max() > -_SLACK:
                break
            middle = self.terrain.read((outside.point + inside.point) / 2)
            outside, inside = (outside, middle) if middle.feasible else (middle, inside)
        return inside
