"""The values of a `Model`: a module in memory, or what a file holds of one. Every copy of a module is made here."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import ARRAY, PLAIN, TEXT, Refusal, choice, mapping, record
from cslmodel._errors import ModelingError, listing, warn
from cslmodel._language.models import Predictor
from cslmodel._language.nodes import Node

from .protocol import VALUES, CodeMissing, Fitted, as_array

if TYPE_CHECKING:
    import torch

#: The NumPy type that holds each torch type. Those that NumPy lacks are kept as their bits.
TENSOR_TYPES = {
    **{
        name: name
        for name in ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
    **{name: name for name in ("float16", "float32", "float64", "complex64", "complex128")},
    "bfloat16": "int16",
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), "int8"),
}


@dataclass(frozen=True, eq=False)
class ModuleValues(Fitted):
    """A module in evaluation mode, which nothing trains."""

    module: torch.nn.Module

    @property
    def bits(self) -> int:
        return 8 * min((each.element_size() for each in self.module.parameters()), default=8)

    def scores(self, inputs: Sequence[Any], call: Node, rng: np.random.Generator) -> Array:
        from .torch_calls import exact_scores

        return exact_scores(call, self.module, inputs, rng)

    def weight_array(self) -> Array:
        from .torch_modules import weights_of

        return as_array(weights_of(self.module, linear=False))

    def state(self) -> Iterator[Array]:
        tensors = (each for each in self.module.state_dict().values() if hasattr(each, "to_dense"))
        return (as_array(each.to_dense()) for each in tensors)

    def to_module(self, dtype: torch.dtype, device: torch.device | str) -> torch.nn.Module:
        """A copy, which keeps the module's own dtype."""
        return copied(self.module).to(device)

    def from_module(self, module: torch.nn.Module) -> Self:
        own = copied(module).cpu().eval()
        own.zero_grad()
        return type(self)(own)

    def without_code(self, name: str) -> Fitted:
        return _saved(name, self.module)


def copied(module: Any) -> Any:
    """A deep copy of a torch module, with what torch alone refuses to copy.

    That is a lazy layer's buffers before its first call, and the weights that `weight_norm` and pruning compute.
    """
    from torch import Tensor
    from torch.nn.parameter import UninitializedBuffer

    kind: Any = UninitializedBuffer
    ready = {id(b): kind(device=b.device, dtype=b.dtype) for b in module.buffers() if isinstance(b, kind)}
    for part in module.modules():
        computed = (each for each in vars(part).values() if isinstance(each, Tensor) and not each.is_leaf)
        ready |= {id(each): each.detach().clone() for each in computed}
    return copy.deepcopy(module, ready)


@dataclass(frozen=True, eq=False)
class SavedTensor:
    dtype: str
    values: Array


_TENSOR = record(SavedTensor, dtype=choice("tensor type", *TENSOR_TYPES), values=ARRAY).where(
    lambda tensor: tensor.values.dtype == TENSOR_TYPES[tensor.dtype], "a tensor is not of its stated type"
)


@VALUES.member(
    "module",
    name=TEXT,
    classes=mapping(TEXT, TEXT),
    tensors=mapping(TEXT, _TENSOR),
    extras=mapping(TEXT, PLAIN),
)
@dataclass(frozen=True, eq=False)
class SavedModule(CodeMissing):
    name: str
    #: The class of each submodule, by path; that of the module itself is under "".
    classes: Mapping[str, str]
    tensors: Mapping[str, SavedTensor]
    #: What `get_extra_state` gave, where that was no tensor.
    extras: Mapping[str, Any]

    def refuse(self) -> NoReturn:
        raise ModelingError(
            f"This needs the model {self.name!r}, whose weights were saved but whose code is yours. Build the "
            f"{self.classes.get('', 'module')} again, and pass it as load(path, modules={{{self.name!r}: module}})."
        )

    def with_code(self, given: Any) -> ModuleValues:
        return ModuleValues(_restored(self, given.module if isinstance(given, Predictor) else given))


def _saved(name: str, module: Any) -> SavedModule:
    import torch

    tensors, extras = {}, {}
    for key, value in _state(module).items():
        if not isinstance(value, torch.Tensor):
            extras[key] = value
        elif not torch.nn.parameter.is_lazy(value):
            dtype = str(value.dtype).removeprefix("torch.")
            if dtype not in TENSOR_TYPES or value.layout != torch.strided:
                raise Refusal(
                    f"would hold {key!r} of the model {name!r}, which is sparse or quantised. Make it a dense tensor."
                )
            bits = value.detach().cpu().resolve_conj().view(getattr(torch, TENSOR_TYPES[dtype]))
            tensors[key] = SavedTensor(dtype, bits.numpy())
    return SavedModule(name, _classes(module), tensors, extras)


def _state(module: Any) -> dict[str, Any]:
    """The state dict, and the buffers that it leaves out, since training may have changed those too."""
    return dict(module.named_buffers(remove_duplicate=False)) | dict(module.state_dict())


def _classes(module: Any) -> dict[str, str]:
    """A lazy layer turns into its plain form at its first call, so it goes by that name."""
    return {
        path: (getattr(part, "cls_to_become", None) or type(part)).__name__
        for path, part in module.named_modules()
    }


def _restored(saved: SavedModule, given: Any) -> Any:
    """A copy of the user's module on the CPU, in evaluation mode, with the saved values and their types."""
    import torch

    if not isinstance(given, torch.nn.Module):
        raise ModelingError(
            f"modules[{saved.name!r}] must be an instance of torch.nn.Module, such as "
            f"{saved.classes.get('', 'Net')}(...), not {given!r:.80}."
        )
    module = copied(given)
    empty = any(value.is_meta for value in itertools.chain(module.parameters(), module.buffers()))
    module = module.to_empty(device="cpu") if empty else module.cpu()
    _check_fit(saved, module)
    values = {
        key: torch.from_numpy(np.array(each.values)).view(getattr(torch, each.dtype))
        for key, each in saved.tensors.items()
    }
    for key, own in itertools.chain(module.named_parameters(), module.named_buffers()):
        if key in values and own.dtype != values[key].dtype:
            own.data = own.data.to(values[key].dtype)
    state = module.state_dict()  # for the versions of its layers, which travel with it
    state.update({key: value for key, value in {**values, **saved.extras}.items() if key in state})
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise _misfit(saved, " ".join(str(error).split())[:300].rstrip(".")) from error
    for key in values.keys() - state.keys():
        path, _, leaf = key.rpartition(".")
        setattr(module.get_submodule(path), leaf, values[key])
    return module.eval()


def _check_fit(saved: SavedModule, module: Any) -> None:
    from torch.nn.parameter import is_lazy

    state, wanted = _state(module), {**saved.tensors, **saved.extras}
    if missing := [key for key in wanted if key not in state]:
        raise _misfit(saved, f"it lacks {listing(missing, 4)}")
    if extra := [key for key, value in state.items() if key not in wanted and not is_lazy(value)]:
        raise _misfit(saved, f"the file has no values for its {listing(extra, 4)}")
    classes = _classes(module)
    for path in {**saved.classes, **classes}:
        if (before := saved.classes.get(path, "nothing")) != (now := classes.get(path, "nothing")):
            warn(
                f"modules[{saved.name!r}] has {now} {f'at {path!r}' if path else 'at its root'}, where the saved "
                f"model had {before}. Unless they compute the same, the predictions differ and no certificate applies."
            )
            break


def _misfit(saved: SavedModule, fault: str) -> ModelingError:
    return ModelingError(
        f"modules[{saved.name!r}] does not fit the saved weights: {fault}. Build it as it was built for training."
    )
