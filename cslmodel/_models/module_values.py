"""The values of a `Model`: a module in memory, or what a file holds of one."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import ARRAY, PLAIN, SIZE, TEXT, Refusal, choice, mapping, record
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


#: A module of more parameters is large: a pass of it over a table costs too much to be made lightly.
_LARGE = 1_000_000
#: Rows that are scored at once where the user has named no number: by a small module, and by a large one.
_BATCH, _LARGE_BATCH = 1024, 32


@dataclass(frozen=True, eq=False)
class ModuleValues(Fitted):
    """A module of our own, in evaluation mode, which nothing trains. It is scored on its own device."""

    module: torch.nn.Module
    batch_size: int | None = None
    trainable: bool = True
    #: The parameters that are frozen, and still as the user gave them; and a token for that gift.
    given: frozenset[str] = frozenset()
    origin: object = field(default_factory=object)

    @classmethod
    def of(cls, module: torch.nn.Module, *, trainable: bool = True) -> Self:
        from .copies import copied

        own = copied(module, frozen=not trainable).eval()
        weights = _weights(own)
        given = {name for name, each in weights.items() if not each.requires_grad}
        # Adapters on a frozen base start at random, so building the module again would not bring them back.
        if not trainable and 2 * sum(weights[name].numel() for name in given) < _count(weights.values()):
            given = set(weights)
        return cls(own, None, trainable, frozenset(given))

    @property
    def bits(self) -> int:
        return 8 * min((each.element_size() for each in self.module.parameters()), default=8)

    @property
    def is_large(self) -> bool:
        return _count(_weights(self.module).values()) > _LARGE

    @cached_property
    def identity(self) -> Hashable:
        from .copies import digest
        from .devices import device_of

        own = [each for name, each in _state(self.module).items() if name not in self.given]
        digests = tuple(digest(each) if hasattr(each, "to_dense") else repr(each) for each in own)
        return self.origin, self.given, digests, device_of(self.module), self.batch_size

    def scores(self, inputs: Sequence[Any], call: Node, rng: np.random.Generator) -> Array:
        from .torch_calls import exact_scores

        rows = self.batch_size or (_LARGE_BATCH if self.is_large else _BATCH)
        return exact_scores(call, self.module, inputs, rng, rows)

    def placed(self, device: Any, batch_size: int | None) -> Self:
        import torch

        from .devices import device_of

        stays = device is None or torch.device(device) == device_of(self.module)
        module = self.module if stays else self._copy(self.module).to(device)
        return replace(self, module=module, batch_size=batch_size or self.batch_size)

    def weight_array(self) -> Array:
        from .torch_modules import weights_of

        return as_array(weights_of(self.module, linear=False))

    def state(self) -> Iterator[Array]:
        tensors = (each for each in self.module.state_dict().values() if hasattr(each, "to_dense"))
        return (as_array(each.to_dense()) for each in tensors)

    def to_module(self, dtype: torch.dtype, device: torch.device | str) -> torch.nn.Module:
        """A copy, which keeps the module's own dtype."""
        return self._copy(self.module).to(device)

    def from_module(self, module: torch.nn.Module) -> Self:
        from .copies import are_equal

        own = self._copy(module).eval()
        own.zero_grad()
        before, now = _weights(self.module), _weights(own)
        for name in () if self.trainable else before.keys() & now.keys():
            now[name].requires_grad_(before[name].requires_grad)
        given = frozenset(name for name in self.given & now.keys() if are_equal(before[name], now[name]))
        return replace(self, module=own, given=given)

    def without_code(self, name: str, *, frozen_weights: bool = True) -> Fitted:
        return _saved(name, self, left_out=() if frozen_weights else self.given)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle opens on a machine without the device."""
        return type(self), (self.placed("cpu", None).module, self.batch_size, self.trainable, self.given)

    def _copy(self, module: torch.nn.Module) -> torch.nn.Module:
        from .copies import copied

        return copied(module, frozen=not self.trainable)


def _weights(module: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    """The parameters that have their values, under each of their names."""
    from torch.nn.parameter import is_lazy

    return {name: each for name, each in module.named_parameters(remove_duplicate=False) if not is_lazy(each)}


def _count(weights: Iterable[torch.Tensor]) -> int:
    return sum(each.numel() for each in weights)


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
    digests=mapping(TEXT, TEXT).omitting({}),
    batch_size=SIZE.omitting(None),
)
@dataclass(frozen=True, eq=False)
class SavedModule(CodeMissing):
    name: str
    #: The class of each submodule, by path; that of the module itself is under "".
    classes: Mapping[str, str]
    tensors: Mapping[str, SavedTensor]
    #: What `get_extra_state` gave, where that was no tensor.
    extras: Mapping[str, Any]
    #: The type, shape and SHA-256 of each frozen weight that was left out.
    digests: Mapping[str, str]
    batch_size: int | None = None

    def refuse(self) -> NoReturn:
        raise ModelingError(
            f"This needs the model {self.name!r}, whose weights were saved but whose code is yours. Build the "
            f"{self.classes.get('', 'module')} again, and pass it as load(path, modules={{{self.name!r}: module}})."
        )

    def with_code(self, given: Any) -> ModuleValues:
        from .copies import are_equal

        source = given.module if isinstance(given, Predictor) else given
        module = _restored(self, source)
        theirs, own = _weights(source), _weights(module)
        frozen = (name for name, each in theirs.items() if not (each.requires_grad or each.is_meta))
        same = {name for name in frozen if are_equal(own[name], theirs[name])}
        return ModuleValues(module, self.batch_size, given=frozenset({*same, *self.digests}))


def _saved(name: str, values: ModuleValues, left_out: Collection[str]) -> SavedModule:
    import torch

    tensors, extras, digests = {}, {}, {}
    for key, value in _state(values.module).items():
        if key in left_out:
            digests[key] = _described(value)
        elif not isinstance(value, torch.Tensor):
            extras[key] = value
        elif not torch.nn.parameter.is_lazy(value):
            dtype = str(value.dtype).removeprefix("torch.")
            if dtype not in TENSOR_TYPES or value.layout != torch.strided:
                raise Refusal(
                    f"would hold {key!r} of the model {name!r}, which is sparse or quantised. Make it a dense tensor."
                )
            bits = value.detach().cpu().resolve_conj().view(getattr(torch, TENSOR_TYPES[dtype]))
            tensors[key] = SavedTensor(dtype, bits.numpy())
    return SavedModule(name, _classes(values.module), tensors, extras, digests, values.batch_size)


def _described(weight: torch.Tensor) -> str:
    from .copies import digest

    return f"{str(weight.dtype).removeprefix('torch.')} {list(weight.shape)} {digest(weight)}"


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

    from .copies import copied

    if not isinstance(given, torch.nn.Module):
        raise ModelingError(
            f"modules[{saved.name!r}] must be an instance of torch.nn.Module, such as "
            f"{saved.classes.get('', 'Net')}(...), not {given!r:.80}."
        )
    module = copied(given, frozen=bool(saved.digests))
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
    for key, wanted in saved.digests.items():
        found = state.pop(key, None)
        if empty or not isinstance(found, torch.Tensor) or _described(found) != wanted:
            raise ModelingError(
                f"The file leaves out the frozen weights of {saved.name!r}, and modules[{saved.name!r}] has another "
                f"{key!r} than training had, which was {wanted.rpartition(' ')[0][:60]}. Load the same pretrained "
                "weights, in the same type."
            )
    try:
        module.load_state_dict(state, strict=not saved.digests)
    except RuntimeError as error:
        raise _misfit(saved, " ".join(str(error).split())[:300].rstrip(".")) from error
    for key in values.keys() - state.keys():
        path, _, leaf = key.rpartition(".")
        setattr(module.get_submodule(path), leaf, values[key])
    return module.eval()


def _check_fit(saved: SavedModule, module: Any) -> None:
    from torch.nn.parameter import is_lazy

    state, wanted = _state(module), {**saved.tensors, **saved.extras, **saved.digests}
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
