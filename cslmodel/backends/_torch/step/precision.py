"""Mixed precision in the steps of `solve`. Weights, statistics and every judgement keep their own."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..state import State
from .primal import gradient_of, widened

#: The loss's factor in float16, where small gradients would vanish. These are the figures of torch's GradScaler:
#: it starts at 2^16, halves after an overflow, and doubles in 2,000 steps without one.
_FIRST_SCALE, _GROWTH = 2.0**16, 2 ** (1 / 2000)


class Precision(State):
    """Gradients under autocast, without a wait for the device."""

    scale: Tensor

    def __init__(self, name: str | None, device: torch.device) -> None:
        super().__init__()
        self._dtype, self._kind = getattr(torch, name) if name else None, device.type
        if self._dtype == torch.float16:
            self.register_buffer("scale", torch.full((), _FIRST_SCALE, device=device))

    def gradient(self, loss: Callable[[], Tensor], tensors: Sequence[Tensor]) -> Tensor:
        """The gradient as one flat vector; zeros if it overflowed in float16."""
        if self._dtype is None:
            return gradient_of(loss(), tensors)
        with torch.autocast(self._kind, self._dtype):
            value = loss()
        if self._dtype != torch.float16:
            return gradient_of(value, tensors)
        gradient = widened(gradient_of(value * self.scale, tensors)) / self.scale
        # A loss that is not finite is no fault of the scale, and must show.
        is_sound = gradient.isfinite().all() | ~value.isfinite()
        self.scale.mul_(torch.where(is_sound, _GROWTH, 0.5))
        return gradient.where(is_sound, 0)
