"""Parameters as torch modules, and back."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from .parameters import Layers, Parameters, copied

_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}


class Holder(nn.Module):
    """The module of a `Variable`."""

    def __init__(self, value: torch.Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(value)


def to_module(value: Any, dtype: torch.dtype, device: torch.device | str = "cpu") -> nn.Module:
    """A new module with these values. A user's module keeps its own dtype. No random number is drawn."""
    if isinstance(value, nn.Module):
        return copied(value).to(device)
    if not isinstance(value, Layers):
        return Holder(torch.tensor(np.asarray(value), dtype=dtype, device=device))
    stack: list[nn.Module] = []
    for weights, biases in zip(value.weights, value.biases, strict=True):
        layer = nn.Linear(weights.shape[1], len(weights), bias=biases is not None, device="meta")
        layer.weight = nn.Parameter(torch.tensor(weights, dtype=dtype, device=device))
        if biases is not None:
            layer.bias = nn.Parameter(torch.tensor(biases, dtype=dtype, device=device))
        stack += [layer, _ACTIVATIONS[value.activation]()]
    return stack[0] if len(value.weights) == 1 else nn.Sequential(*stack[:-1])


def from_modules(modules: Mapping[str, nn.Module], like: Parameters) -> dict[str, Any]:
    """A copy of the modules' values, on the CPU. Names that `modules` lacks keep their value in `like`."""

    def array(tensor: torch.Tensor) -> Any:
        return tensor.detach().to("cpu", torch.float64).numpy().copy()

    found = dict(like)
    for name, module in modules.items():
        if isinstance(module, Holder):
            found[name] = array(module.value)
        elif isinstance(like[name], Layers):
            layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
            biases = tuple(None if layer.bias is None else array(layer.bias) for layer in layers)
            found[name] = Layers(
                tuple(array(layer.weight) for layer in layers), biases, like[name].activation
            )
        else:
            found[name] = copied(module).cpu().eval()
            found[name].zero_grad()
    return found


@contextlib.contextmanager
def evaluating(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Evaluation mode for a while, and then each submodule's own mode again."""
    training = [part for module in modules for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def weights_of(module: nn.Module, *, matrix: bool) -> torch.Tensor:
    """The weights without the biases: as the matrix of a linear model, or else flat."""
    found = [value for name, value in module.named_parameters() if "bias" not in name.rpartition(".")[2]]
    return found[0] if matrix else torch.cat([value.reshape(-1) for value in found] or [torch.zeros(1)])
