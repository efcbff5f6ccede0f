"""The natural size of a multiplier: that at which its constraint pulls as hard as the objective does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import Program
from cslmodel._language.nodes import number as number_of

from ..batches.plan import contested
from ..batches.rows import covered
from .estimator import Pass
from .primal import gradient_of, shaped

if TYPE_CHECKING:
    from .stepper import Stepper

_START = 0.1  # of the natural size, shared among the rows
_WORST_ROWS = 32


def calibrate(
    stepper: Stepper, found: Pass, tensors: Sequence[Tensor], start: Mapping[str, Array], *, first: bool
) -> None:
    """Rescale the stepper's multipliers, at the cost of one backward pass for each requirement."""
    program, estimator, multipliers = stepper.program, stepper.estimator, stepper.multipliers
    quantities = estimator.alone(found)

    def slopes(loss: Tensor) -> Tensor:
        pieces = shaped(gradient_of(loss, tensors, keep=True).double(), tensors)
        return torch.stack([piece.norm() for piece in pieces])

    pulls = slopes(estimator.weighted(found, stepper.goal))

    def balanced(loss: Tensor) -> Tensor:
        """Only where the objective pulls: the worst group's bound t is held by a multiplier of 1 in any units."""
        return pulls.norm() / (slopes(loss) * (pulls > 0)).norm()

    def signs(count: int) -> Tensor:
        """With random signs, a sum of gradients has about the root of the sum of their squared norms."""
        drawn = torch.randint(
            2, (count,), generator=torch.Generator().manual_seed(stepper.done), device="cpu"
        )
        return (2.0 * drawn - 1).to(quantities, non_blocking=True) / count**0.5

    # An objective such as a norm may pass through 0 while the constraints are still far from met.
    size = stepper.stake.clamp_(min=(stepper.goal * quantities).abs().sum())
    # A policy that has turned greedy, or a generator that has left the data, gives no gradient to return by.
    # Nor does a rate, once an objective with no floor has run away from it.
    upheld = _upheld(program) & (not estimator.ratios)
    wary = contested(program) | bool(estimator.ratios) | (upheld & program.counted)
    scales, natural, settled = (
        stepper.rows.scale(quantities),
        multipliers.natural.clone(),
        multipliers.settled,
    )
    excess = stepper.rows(quantities)
    for each in program.requirements:
        probe, count = torch.zeros_like(natural), each.rows.stop - each.rows.start
        probe[each.rows] = signs(count)
        if holds_up := upheld[each.rows.start]:
            missed = (excess[each.rows] > 0).double()
            probe[each.rows] = torch.where(missed.any(), missed / missed.sum(), probe[each.rows])
        balance = balanced(estimator.weighted(found, stepper.rows.pull(probe)))
        scale = scales[each.rows].mean()
        guess = _least(1 / scale, otherwise=1.0)
        fallback = guess if first else torch.where(natural[each.rows] > 0, natural[each.rows], guess)
        natural[each.rows] = _least(balance, size / scale, otherwise=fallback)
        if holds_up:
            natural[each.rows] = _least(balance * missed.any(), otherwise=natural[each.rows])
        if each.name in start:
            if first:
                settled[each.rows] = torch.tensor(start[each.name]).to(settled)
        elif wary[each.rows.start]:
            if first and each.comparison.sense != "==":
                settled[each.rows] = natural[each.rows] / count
        elif not first:
            # What was wound up while the model was far from any fit would take long to unwind.
            ceiling = 2 * _least(balance, otherwise=torch.inf)
            settled[each.rows] = settled[each.rows].clamp(-ceiling, ceiling)
        elif each.comparison.sense != "==":
            settled[each.rows] = _START * natural[each.rows] / (count * len(program.requirements))
    multipliers.calibrate(natural, settled)

    for row, row_multipliers in zip(program.per_row, stepper.row_multipliers, strict=True):
        rows, (true, soft) = found.batch[row.distribution], found.per_row[row.name]
        excess, worst = covered(row, rows, true).topk(min(_WORST_ROWS, len(rows)))
        inside = excess > -1e99
        balance = balanced((soft.expand(len(rows))[worst] * signs(len(worst)) * inside).sum())
        limit = max(abs(number_of(side) or 0) for side in row.comparison.excess.args)
        spread = ((excess * inside).square().sum() / inside.sum()).sqrt()
        scale = torch.full_like(spread, limit) if limit else _least(spread, otherwise=1.0)
        price = _least(balance, otherwise=_least(size / scale, otherwise=1 / scale))
        # Near the objective's own minimum its pull fades, but the rows' prices do not.
        row_multipliers.calibrate(torch.maximum(price, 0.3 * size / scale), scale)
        if row.name in start and first:
            row_multipliers.value.copy_(torch.tensor(start[row.name]))


def _upheld(program: Program) -> Array:
    """The rows that may be all that holds the objective up, so that its size says nothing while they are missed.

    That is any row under a bound or a norm, and a rate under an objective that has no floor.
    """
    columns, signs = program.objective.matrix.indices, program.objective.matrix.data
    if not program.marked(lambda node: node.statistical)[columns].any():
        return np.ones(len(program.rows), dtype=bool)
    floorless = program.marked(lambda node: program.facts[node].range.low == -np.inf)[columns]
    roofless = program.marked(lambda node: program.facts[node].range.high == np.inf)[columns]
    return program.counted & np.where(signs > 0, floorless, roofless).any()


def _least(*candidates: Tensor, otherwise: Tensor | float) -> Tensor:
    """The least candidate that is positive and finite. A gradient or a value is often exactly 0 at the start."""
    stacked = torch.stack(candidates)
    least = torch.where(stacked > 0, stacked, torch.inf).amin()
    return torch.where(least.isfinite(), least, otherwise)
