"""Parameters as torch modules, and back."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from cslmodel._atoms.arrays import Array

from .devices import HOST, eagerly, full_precision, seeded
from .parameters import Parameters
from .protocol import Fitted, as_array


class Holder(nn.Module):
    """The module of a `Variable`."""

    def __init__(self, value: torch.Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(value)


def to_module(value: Any, dtype: torch.dtype, device: torch.device | str = "cpu") -> nn.Module:
    """A new module with the values of a model or a variable."""
    if isinstance(value, Fitted):
        return value.to_module(dtype, device)
    return Holder(torch.tensor(np.asarray(value), dtype=dtype, device=device))


def from_modules(modules: Mapping[str, nn.Module], like: Parameters) -> dict[str, Any]:
    """A copy of the modules' values. Names that `modules` lacks keep their value in `like`."""
    return dict(like) | {
        name: as_array(module.value).copy() if isinstance(module, Holder) else like[name].from_module(module)
        for name, module in modules.items()
    }


@contextlib.contextmanager
def evaluating(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Put the modules in evaluation mode and uncompiled for the block, and then give each part its own mode back."""
    training = [part for module in modules for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        with eagerly():
            yield
    finally:
        for part in training:
            part.training = True


def weights_of(module: nn.Module, *, linear: bool) -> torch.Tensor:
    """The weights without the biases: as the matrix of a linear model with several outputs, or else flat."""
    found = [value for name, value in module.named_parameters() if "bias" not in name.rpartition(".")[2]]
    if linear and len(found[0]) > 1:
        return found[0]
    return torch.cat([value.reshape(-1) for value in found] or [torch.zeros(1)])


def from_array(value: Array, dtype: torch.dtype, device: torch.device | str = "cpu") -> torch.Tensor:
    """An array as an input. Whole numbers stay whole, for embeddings and `apply`."""
    whole = value.dtype.kind in "iu"
    if not value.flags.writeable or min(value.strides, default=0) < 0 or not value.dtype.isnative:
        value = np.array(value, dtype=value.dtype.newbyteorder("="))
    if whole and value.dtype != np.uint8:
        value = value.astype(np.int64, copy=False)
    return torch.as_tensor(value).to(device, None if whole else dtype)


def batches(arrays: Sequence[Array], size: int) -> list[list[Array]]:
    """The arrays a slice of the rows at a time. One that all rows share stays whole."""
    rows = max(map(len, arrays))
    return [
        [each[start : start + size] if len(each) == rows else each for each in arrays]
        for start in range(0, rows, size)
    ]


@contextlib.contextmanager
def exactly(rng: np.random.Generator, device: torch.device = HOST) -> Iterator[None]:
    """Run torch with no gradients and in full precision, and leave the caller's generators as they were.

    A module may draw random numbers, if only to fill a lazy layer.
    """
    seed = int(rng.integers(2**62))
    with torch.no_grad(), seeded(seed, device), full_precision(device):
        yield
