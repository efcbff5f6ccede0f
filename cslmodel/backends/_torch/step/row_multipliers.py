"""The multipliers of an `always`: one for each row of a table, by the method of multipliers."""

import torch
from torch import Tensor

from ..batches.rows import UNCOVERED
from ..processes import Processes
from ..state import State

_RESPONSE = 20  # steps that the model needs to answer a multiplier; a row that is met oftener moves by less
_PERSISTENT = 0.02  # of the scale: a worse violation stiffens the penalty, and a milder one relaxes it
_STIFFENING, _STIFFEST = 0.004, 4  # in the stiffness's logarithm: it can rise 55-fold, over 1,000 steps


class RowMultipliers(State):
    """A row is met only once an epoch, too seldom for feedback control.

    Its pull is `max(value + stiffness * g, 0)`, which answers a violation in the step that finds it, and `value`
    then moves toward that pull. The stiffness starts where all rows together match the objective, and rises to
    where a single one does, and further while violations persist.
    """

    value: Tensor
    stiffness: Tensor
    scale: Tensor
    #: The logarithm of the factor by which persistent violations have raised the stiffness.
    boost: Tensor
    worst: Tensor

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._zeros(rows, "value")
        self._zeros((), "stiffness", "scale", "boost", "worst")
        #: The rows met since the last update, their multipliers' changes, and their excess.
        self.visits: list[tuple[Tensor, Tensor, Tensor]] = []

    @property
    def strained(self) -> bool:
        return bool(self.boost > _STIFFEST / 2)

    def calibrate(self, natural: Tensor, scale: Tensor) -> None:
        self.scale.copy_(scale)
        self.stiffness.copy_(2 * natural / scale)

    def pull(self, rows: Tensor, excess: Tensor, weights: Tensor, maturity: float, *, keep: bool) -> Tensor:
        """Price a batch's rows. A row's weight is also the number of steps between its visits."""
        stiffness = self.stiffness * self.boost.exp() * len(self.value) ** (maturity - 1)
        pull = torch.addcmul(self.value[rows], stiffness, excess).clamp_(min=0)
        if keep:
            self.visits.append((rows, (pull - self.value[rows]) * (weights / _RESPONSE).clamp(max=1), excess))
        return pull * weights

    def update(self, finite: Tensor, processes: Processes, *, stiffen: bool) -> None:
        """Move the multipliers of the rows that were met, unless the step was not finite."""
        rows, change, excess = (torch.cat(part) for part in zip(*self.visits, strict=True))
        change, worst, self.visits = change.where(finite, 0), processes.largest(excess.amax()), []
        if processes.size > 1:
            summed = processes.total(torch.zeros_like(self.value).index_add_(0, rows, change))
            self.value.add_(summed).clamp_(min=0)
        else:
            self.value.index_add_(0, rows, change)
            self.value[rows] = self.value[rows].clamp(min=0)
        self.worst.copy_(torch.where(finite & (worst > UNCOVERED), worst, self.worst))
        if stiffen:
            change = torch.where(worst > _PERSISTENT * self.scale, _STIFFENING, -_STIFFENING)
            self.boost.add_(finite * change).clamp_(0, _STIFFEST)
