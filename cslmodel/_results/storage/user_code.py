"""The user's modules and functions. A file keeps a module's values, but never any code."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import Refusal
from cslmodel._errors import ModelingError, listing, warn
from cslmodel._language import ops
from cslmodel._language.models import Model
from cslmodel._language.nodes import Node
from cslmodel._language.printing.text import texts
from cslmodel._models.parameters import copied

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
class SavedTensor:
    dtype: str
    values: Array


@dataclass(frozen=True, eq=False)
class SavedModule:
    """A module's values. Until its code is given, it stands in for the module and says what is missing."""

    name: str
    #: The class of each submodule, by path; that of the module itself is under "".
    classes: Mapping[str, str]
    tensors: Mapping[str, SavedTensor]
    #: What `get_extra_state` gave, where that was no tensor.
    extras: Mapping[str, Any]

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ModelingError(
            f"This needs the model {self.name!r}, whose weights were saved but whose code is yours. Build the "
            f"{self.classes.get('', 'module')} again, and pass it as load(path, modules={{{self.name!r}: module}})."
        )

    # Every use of a module in the package begins with one of these.
    state_dict = parameters = named_parameters = modules = __call__ = __array__ = refuse


class AbsentModel(Model):
    """A `Model` whose code `load` was not given."""

    module: Any

    def __init__(self, saved: SavedModule, trainable: bool) -> None:
        self.module, self.name, self.trainable = saved, saved.name, trainable

    def __repr__(self) -> str:
        return f"Model({self.module.classes.get('', '...')}, name={self.name!r}, trainable={self.trainable})"


@dataclass(frozen=True, eq=False)
class SavedFunction:
    """A function of `apply`. Until it is given, this stands in for it and says what is missing."""

    name: str
    #: Its key in `modules`: its name, with a number if something else has that name too.
    key: str
    #: An expression that calls it, to tell it from its namesakes.
    use: str

    def __call__(self, *args: Any) -> NoReturn:
        raise ModelingError(
            f"This needs the function in {self.use}, and a saved file holds no code. "
            f"Pass it as load(path, modules={{{self.key!r}: function}})."
        )


def saved_functions(calls: Sequence[Node], taken: Collection[str]) -> dict[ops.Apply, SavedFunction]:
    """A key for each function in these `apply` nodes that differs from the others' and from the models'."""
    uses: dict[Any, str] = {}
    for each, text in zip(calls, texts(calls), strict=True):
        uses.setdefault(each.op, text[:200])
    counts = Counter([*taken, *(op.name for op in uses)])
    numbers = {name: itertools.count(1) for name in counts}
    found = {}
    for op, use in uses.items():
        numbered = (key for n in numbers[op.name] if (key := f"{op.name}#{n}") not in counts)
        found[op] = SavedFunction(op.name, op.name if counts[op.name] == 1 else next(numbered), use)
    return found


def restored_function(saved: SavedFunction, given: Mapping[str, Any]) -> ops.Apply:
    function: Callable[..., Any] = given.get(saved.key, saved)
    if not callable(function):
        raise ModelingError(
            f"modules[{saved.key!r}] must be the function in {saved.use}, not {function!r:.80}."
        )
    return ops.Apply(function, saved.name)


def saved_module(name: str, module: Any) -> SavedModule:
    if isinstance(module, SavedModule):
        return module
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


def restored_module(saved: SavedModule, given: Any) -> Any:
    """A copy of the user's module on the CPU, in evaluation mode, with the saved values and their types."""
    import torch

    given = given.module if isinstance(given, Model) else given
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
