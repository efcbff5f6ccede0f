"""Telling the parts of a user's module that have been trained from those that are freshly initialised.

Every usual initialisation draws a matrix's entries independently, or makes it orthogonal. The largest singular value of
an m by n matrix is then at most about sqrt(m) + sqrt(n) times the size of an entry, which is the edge of the
Marchenko-Pastur law. Training correlates the entries, and lifts a few singular values far above that.
"""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

_BLOCK = 256  # rows and columns that are looked at, for a few milliseconds a matrix
_EDGE = 1.1  # times the edge, with 1 added to that: far beyond what chance gives a matrix of any size
#: The learning rate, as a share of the size of the trained weights. For BERT's, of 0.04, it is the customary 4e-5.
_SHARE = 1e-3


@dataclass(frozen=True)
class Pretrained:
    #: The parameters that arrive trained, and are to be trained further.
    tensors: frozenset[Tensor]
    lr: float


def pretrained(module: nn.Module, copy: nn.Module) -> Pretrained | None:
    """Find a module's trained parts, if it has any, as tensors of its copy.

    One trained matrix vouches for the whole child of the module that holds it, such as a backbone beside a new
    head. A frozen one vouches for nothing, since the adapters around it are new.
    """
    pairs = zip(module.parameters(), copy.parameters(), strict=False)
    sizes = {own: size for original, own in pairs if (size := _trained_size(original))}
    parts = (part for part in _parts(copy) if any(each.requires_grad and each in sizes for each in part))
    tensors = frozenset(each for part in parts for each in part if each.requires_grad)
    return Pretrained(tensors, _SHARE * statistics.median(sizes.values())) if sizes else None


def _parts(module: nn.Module) -> Iterator[list[nn.Parameter]]:
    """The parameters of the module itself and of each child, once any wrappers are taken off."""
    own = list(module.parameters(recurse=False))
    children = [child for child in module.children() if list(child.parameters())]
    if len(children) == 1 and not own:
        yield from _parts(children[0])
    else:
        yield own
        yield from (list(child.parameters()) for child in children)


def _trained_size(tensor: Tensor) -> float:
    """The standard deviation of a matrix's entries if they show training, and otherwise 0."""
    if (
        nn.parameter.is_lazy(tensor)
        or tensor.ndim < 2
        or tensor.is_meta
        or not tensor.is_floating_point()
        or not tensor.numel()
    ):
        return 0.0
    matrix = tensor.detach().to_dense().flatten(1)
    down, across = (math.ceil(length / _BLOCK) for length in matrix.shape)
    block = matrix[::down, ::across].to("cpu", torch.float64).nan_to_num(0, 0, 0)
    block = block - block.mean()
    size = float(block.square().mean().sqrt())
    edge = size * (sum(map(math.sqrt, block.shape)) + 1)
    return size if torch.linalg.matrix_norm(block, 2) > _EDGE * edge else 0.0
