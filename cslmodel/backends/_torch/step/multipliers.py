"""The dual step: multipliers that find their own scale.

A multiplier's right size depends on the units of the objective and of its constraint, and ranges over many
orders of magnitude. So each one moves on a logarithmic scale, driven by its constraint's error divided by that
error's own root mean square. Neither depends on a unit, which is why one rate serves every problem.
"""

from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from cslmodel._atoms.arrays import namespace

from ..state import TINY, State, blend, clipped, compounded, on_host

_UNIT = 1e-3  # of the natural size; below it a multiplier moves in equal steps, and can reach exactly 0
_CEILING = 25.0  # on `level`: 4e7 times the natural size, by when the objective has no say
_PRECISION = 0.01  # of a row's scale; smaller errors are answered in proportion
_MEMORIES = (0.01, 0.1, 0.05)  # a step's weight in each of the `powers`
_LAG = 50  # how many times the quick power the slow one may be
_NOISY = 0.1  # the least weight of an error in `trend`
_CLEAN = 5  # the ratio of power to noise at which an error is not smoothed at all
_STRAINED = 50  # times the natural size: a multiplier that has grown so far suggests an impossible limit
# Changes in the gain's logarithm, in a step. A cycle cuts it within ten steps, and it takes far longer to return.
_CUT, _RETURN, _PERSISTENT_RETURN = 0.3, 0.002, 0.03
_LEAST_GAIN = 0.01  # so that no multiplier stops for good


class Multipliers(State):
    """One multiplier for each row `g <= 0` or `g == 0`, under proportional-integral control.

    With z the normalised error, `level` sums z and `trend` follows it. The multiplier is
    `unit * sinh(level + trend)`: exponential far from 0, linear near it, and signed for an equality. The trend
    damps the cycles of plain dual ascent, as the quadratic term of an augmented Lagrangian does.
    """

    value: Tensor
    average: Tensor
    floor: Tensor
    counted: Tensor
    unit: Tensor
    level: Tensor
    trend: Tensor
    last_error: Tensor
    #: From 1 down: the share of its usual gain that each row gets.
    gain: Tensor
    #: From -1 to 1: how steadily each row's error has kept one sign.
    persistence: Tensor
    #: Moving averages of the squared error, slow and quick, and of its squared change from step to step.
    powers: Tensor
    memories: Tensor

    def __init__(self, equality: Tensor, counted: Tensor) -> None:
        super().__init__()
        self._zeros(len(equality), "value", "average", "unit", "level", "trend", "last_error", "persistence")
        self._zeros((3, len(equality)), "powers")
        self.register_buffer("gain", torch.ones_like(self.level))
        self._constants(
            counted=counted,
            floor=self.level.masked_fill(equality, -_CEILING),
            memories=self.level.new_tensor(_MEMORIES)[:, None],
        )

    def calibrate(self, natural: Tensor, start: Tensor) -> None:
        """Move to `start`, on a scale set by `natural`: the size at which a row's pull matches the objective's."""
        self.unit.copy_(_UNIT * natural)
        self.level.copy_(torch.asinh(start / self.unit).clamp(min=self.floor).clamp(max=_CEILING))
        _publish(self._arrays(lambda tensor: tensor))

    @property
    def moving(self) -> list[Tensor]:
        """The tensors that `calibrate` and `update` change."""
        controller = [self.level, self.trend, self.last_error, self.gain, self.persistence, self.powers]
        return [self.value, self.average, self.unit, *controller]

    @property
    def natural(self) -> Tensor:
        return self.unit / _UNIT

    @property
    def settled(self) -> Tensor:
        """The multipliers without their answer to the latest errors."""
        return self.unit * torch.sinh(self.level)

    @property
    def noise(self) -> Tensor:
        """The standard deviation of one measurement of each row."""
        return (self.powers[2] / 2).sqrt()

    @property
    def strained(self) -> bool:
        return bool((_UNIT * torch.sinh(self.level.abs()) > _STRAINED).any())

    @np.errstate(all="ignore")
    def update(
        self,
        error: Tensor,
        scale: Tensor,
        *,
        done: int,
        rate: float,
        memory: float,
        span: int = 1,
        damp: bool = False,
    ) -> None:
        """Answer one measurement of the rows.

        Args:
            error: An unbiased estimate of each row's true value.
            scale: The size of each row's two sides.
            done: How many steps came before the latest.
            rate: The gain on the summed error.
            memory: The weight of one step in `average`.
            span: Over how many steps `error` is the mean. The answer is about what they would have had one by one.
            damp: Whether to lower the gain of rows that ring.
        """
        own, error, scale = self._arrays(), on_host(error), on_host(scale)
        xp, change = namespace(error), (error - own.last_error) ** 2
        own.last_error[...] = error
        # Averaging has hidden all but 1 / span of a step's noise, whose variance is half its squared change.
        square = error * error + change * ((span - 1) / 2)
        memories = own.memories if done * min(_MEMORIES) >= 1 else clipped(own.memories, 1 / (done + 1))
        blend(own.powers, xp.stack([square, square, span * change]), compounded(memories, span))
        slow, quick, jitter = own.powers
        # Early errors can be millions of times the later ones, and would mute them for thousands of steps.
        slow[...] = xp.minimum(slow, _LAG * quick)
        z = error / clipped(xp.sqrt(slow + (_PRECISION * scale) ** 2), TINY)
        # A noisy error must be smoothed. A clean one is answered at once and harder, since delay makes cycles.
        signal = clipped(quick / clipped(_CLEAN * jitter, TINY), _NOISY, 1)
        target = z + z * signal
        if span > 1:
            # A rate can swing on a small move of the weights, so a late answer to it must be softer.
            target = xp.where(own.counted, target / span ** (1 / 3), target)
        if damp:
            target = clipped(target, -2, 2) * own.gain
            # A trend that keeps moving without noise to explain it is a cycle of the controller's own making.
            ringing = abs(target - own.trend) * signal * (signal - _NOISY)
            # An error that keeps its sign is no cycle, and wins the gain back.
            blend(own.persistence, xp.sign(z), max(_PERSISTENT_RETURN, 1 / (done + 1)))
            growth = _RETURN - _CUT * ringing
            blend(growth, _PERSISTENT_RETURN * clipped(z * z, high=1), own.persistence**4)
            own.gain[...] = clipped(own.gain * xp.exp(growth), _LEAST_GAIN, 1)
            z = z * own.gain
        blend(own.trend, target, compounded(signal, span))
        own.level[...] = clipped(xp.maximum(own.level + rate * span * z, own.floor), high=_CEILING)
        _publish(own)
        blend(own.average, own.value, min(1.0, memory * span))


def _publish(own: SimpleNamespace) -> None:
    xp = namespace(own.level)
    own.value[...] = own.unit * xp.sinh(xp.maximum(own.level + own.trend, own.floor))
