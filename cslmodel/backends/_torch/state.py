"""The base of everything that a run must remember."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from cslmodel._atoms.arrays import Array
from cslmodel._models.devices import for_float64

TINY = 1e-300
#: Buffers in the first release's checkpoints and state dicts, with their names now; None if they have gone.
_RELEASED_NAMES = {"stake": "objective_size", "lean": "persistence", "centre": None}

Weight = TypeVar("Weight", float, Tensor)


def compounded(weight: Weight, steps: int) -> Weight:
    """The weight in a moving average of several steps taken together, given that of one."""
    return weight if steps == 1 else 1 - (1 - weight) ** steps


def blend(average: Array, value: Array, weight: Array) -> None:
    """Move a moving average in place, in NumPy or in torch."""
    if isinstance(average, Tensor):
        average.lerp_(value, weight)
    else:
        average *= 1 - weight
        average += weight * value


def clipped(x: Array, low: Array = None, high: Array = None) -> Array:
    """As `clip`, which in NumPy takes several times as long."""
    if isinstance(x, Tensor):
        return x.clamp(min=low) if high is None else x.clamp(max=high) if low is None else x.clamp(low, high)
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def on_host(tensor: Tensor) -> Array:
    """NumPy's view of a tensor on the CPU, where its operations cost a fraction of torch's; or else the tensor."""
    return tensor.numpy() if tensor.is_cpu else tensor


class Snapshot:
    """A copy of some float64 tensors, which can be put back without waiting for the device."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = [each.view(-1) for each in tensors]
        self._before = torch.cat(self._tensors)

    def restore_unless(self, keep: Tensor) -> None:
        chosen = torch.where(keep, torch.cat(self._tensors), self._before)
        torch._foreach_copy_(self._tensors, chosen.split([len(each) for each in self._tensors]))


class State(nn.Module):
    """Buffers that follow their owner to a device but keep their precision.

    `half()` on a network that holds a `Lagrangian` must not round the multipliers. If the device has no float64, as
    Apple's has none, they stay on the CPU.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        # A step sets several plain attributes, and a module's search of its registries would be a tenth of it.
        if name in self.__dict__ and not isinstance(value, Tensor | nn.Module):
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _arrays(self, view: Callable[[Tensor], Array] = on_host) -> SimpleNamespace:
        """Views of the buffers, for arithmetic that is written once for NumPy and for torch."""
        return SimpleNamespace(
            **{name: view(each) for name, each in self._buffers.items() if each is not None}
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def moved(tensor: Tensor) -> Tensor:
            return tensor.to(for_float64(fn(tensor.new_zeros(0, dtype=torch.float32)).device))

        return super()._apply(moved, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for old, new in _RELEASED_NAMES.items():
            if (value := state_dict.pop(prefix + old, None)) is not None and new:
                state_dict[prefix + new] = value
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _zeros(self, size: int | tuple[int, ...], *names: str) -> None:
        for name in names:
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))

    def _constants(self, **tensors: Tensor) -> None:
        """Tensors that follow from the problem, and so stay out of `state_dict`."""
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor, persistent=False)
