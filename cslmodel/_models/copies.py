"""Copies of torch modules. Frozen weights are shared until either side writes to them."""

import copy
import hashlib
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedBuffer
from torch.utils.weak import WeakIdKeyDictionary

#: For a weight that torch cannot share, the latest copy of it, which torch can.
_LATEST: Any = WeakIdKeyDictionary()


def copied(module: nn.Module, *, frozen: bool = False) -> nn.Module:
    """A deep copy, which no later change to the module reaches. With `frozen`, neither of the two will be trained.

    It takes in what torch alone refuses to copy: a lazy layer's buffers before its first call, and the weights that
    `weight_norm` and pruning compute.
    """
    kind: Any = UninitializedBuffer
    ready = {id(b): kind(device=b.device, dtype=b.dtype) for b in module.buffers() if isinstance(b, kind)}
    for part in module.modules():
        computed = (each for each in vars(part).values() if isinstance(each, Tensor) and not each.is_leaf)
        ready |= {id(each): each.detach().clone() for each in computed}
    with torch.inference_mode(False):
        fixed = (
            each for each in module.parameters() if (frozen or not each.requires_grad) and _is_plain(each)
        )
        ready |= {id(each): _shared(each) for each in fixed}
    return copy.deepcopy(module, ready)


def digest(tensor: Tensor) -> str:
    """The SHA-256 of a tensor's bytes."""
    own = tensor.detach().to_dense().to("cpu", copy=True)  # NumPy may write, so a view would end the sharing
    return hashlib.sha256(own.reshape(-1).contiguous().view(torch.uint8).numpy().data).hexdigest()


def are_equal(one: Tensor, other: Tensor) -> bool:
    is_dense = one.layout == other.layout == torch.strided
    return is_dense and one.dtype == other.dtype and one.equal(other.to(one.device))


def _is_plain(weight: Tensor) -> bool:
    """Whether it is a dense parameter with memory of its own, unlike those that cuDNN packs into one block."""
    return (
        type(weight) is nn.Parameter
        and weight.layout == torch.strided
        and weight.device.type in ("cpu", "cuda")
        and not weight.is_inference()
    ) and weight.untyped_storage().nbytes() == weight.nbytes


def _shared(weight: Tensor) -> nn.Parameter:
    """A copy-on-write clone. Memory that a file, NumPy or another process can change unseen is really copied, once."""
    if weight.untyped_storage().resizable() and not (weight.is_cpu and weight.is_shared()):
        return nn.Parameter(torch._lazy_clone(weight.detach()), weight.requires_grad)
    earlier = _LATEST[weight]() if weight in _LATEST else None
    if earlier is not None and earlier.device == weight.device and are_equal(earlier, weight):
        return nn.Parameter(torch._lazy_clone(earlier.detach()), weight.requires_grad)
    own = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    _LATEST[weight] = weakref.ref(own)
    return own
