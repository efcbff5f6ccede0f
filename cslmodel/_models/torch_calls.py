"""Calling users' modules and functions on batches."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from cslmodel._atoms.arrays import Array, flat, squeezed
from cslmodel._errors import ModelingError, kind_of, listing
from cslmodel._language import ops
from cslmodel._language.nodes import Node
from cslmodel._language.printing.text import describe

from .devices import device_of
from .recomputation import Context, recomputable
from .torch_modules import batches, evaluating, exactly, from_array

_FLOATS = {torch.float32, torch.float64}
_DROPOUTS = {functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d}
_RANDOM_WITHOUT_MASKS = {functional.alpha_dropout, functional.feature_alpha_dropout, functional.rrelu}


def call_together(of: Node, module: nn.Module, inputs: Sequence[Sequence[Tensor]]) -> Sequence[Tensor]:
    """One pass of a model over several batches of inputs.

    Apart, BatchNorm would centre each batch and erase the difference between them, and dropout would invent one.
    """
    assert isinstance(of.op, ops.Call)
    if len(inputs) == 1:
        return [call(of, module, inputs[0])]
    sizes = [len(batch[0]) for batch in inputs]
    joined = [torch.cat(parts) for parts in zip(*inputs, strict=True)]
    plain = not of.op.model.user_code or not module.training
    context: Context = contextlib.nullcontext if plain else partial(_sharing_masks, module, sizes)
    return call(of, module, joined, context).split(sizes)


def call(
    of: Node, module: nn.Module, inputs: Sequence[Tensor], context: Context = contextlib.nullcontext
) -> Tensor:
    """A model's scores, in the module's own dtype and on its device."""
    op = of.op
    assert isinstance(op, ops.Call)
    like = next((value for value in module.parameters() if value.is_floating_point()), None)
    dtype = torch.float32 if like is None else like.dtype
    device = next(module.buffers(), inputs[0]).device if like is None else like.device
    if not op.model.user_code:
        return squeezed(module((inputs[0] if inputs[0].is_sparse else flat(inputs[0])).to(dtype).to(device)))
    inputs = [x.to_dense() for x in inputs]
    whole = [not x.is_floating_point() for x in inputs]
    tokens = any(whole) and _takes_tokens(op.model, module)
    prepared = [
        (x.long() if tokens and is_whole else (x if x.ndim > 1 else x[:, None]).to(dtype)).to(device)
        for x, is_whole in zip(inputs, whole, strict=True)
    ]
    remedy = (
        f" For whole numbers as {'floats' if tokens else 'int64'}, write Model(module, tokens={not tokens})."
    )
    first = len(prepared) - len(op.keywords)

    def scores(*given: Tensor) -> Any:
        named = dict(zip(op.keywords, given[first:], strict=True))
        return _field(of, module(*given[:first], **named, **dict(op.options)))

    @contextlib.contextmanager
    def surroundings() -> Iterator[None]:
        with context(), _recurrent_layers_in_training(module):
            yield

    with recomputable(surroundings):
        return _checked(of, scores, prepared, len(inputs[0]), remedy * any(whole))


def _field(call: Node, output: Any) -> Any:
    """The scores among what a module returned."""
    wanted = call.op.model.output  # type: ignore[attr-defined]
    if wanted is None and isinstance(output, Tensor):
        return output
    fields: dict[Any, Any] = dict(enumerate(output)) if isinstance(output, tuple | list) else {}
    if isinstance(output, Mapping):
        fields = {**dict(enumerate(output.values())), **output}
    if isinstance(wanted, int) and wanted < 0:
        wanted += len(output) if fields else 0
    key = "logits" if wanted is None else wanted
    if (found := fields.get(key, getattr(output, str(key), None))) is not None and not isinstance(
        output, Tensor
    ):
        return found
    keys = list(output if isinstance(output, Mapping) else getattr(output, "_fields", fields))
    choice = f"Pick one of {listing(keys)} with Model(module, output=...)." if keys else ""
    raise ModelingError(
        f"{describe(call)} returned {kind_of(output)}, which has no {key!r}. "
        f"It must return one tensor, whose first axis is the rows. {choice}".strip()
    )


@contextlib.contextmanager
def _recurrent_layers_in_training(module: nn.Module) -> Iterator[None]:
    """cuDNN refuses a recurrent layer's backward pass in evaluation mode. Training mode without dropout is the same."""
    parts = module.modules() if torch.is_grad_enabled() else ()
    resting = {part: part.dropout for part in parts if isinstance(part, nn.RNNBase) and not part.training}
    for part in resting:
        part.training, part.dropout = True, 0.0
    try:
        yield
    finally:
        for part, rate in resting.items():
            part.training, part.dropout = False, rate


def _takes_tokens(model: Any, module: nn.Module) -> bool:
    if model.tokens is not None:
        return bool(model.tokens)
    return any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())


def exact_scores(
    of: Node, module: nn.Module, args: Sequence[Array], rng: np.random.Generator, batch_size: int
) -> Tensor:
    """A user's module's scores in evaluation mode, on the module's own device."""
    parts = []
    with exactly(rng, device_of(module)), evaluating([module]):
        for batch in batches(args, batch_size):
            rows = max(map(len, batch))
            # Copies, since a module may write to its input.
            copies = [np.broadcast_to(arg, (rows, *arg.shape[1:])).copy() for arg in batch]
            parts.append(call(of, module, [from_array(x, torch.float64) for x in copies]))
        return parts[0].detach() if len(parts) == 1 else torch.cat(parts)


def apply(of: Node, args: Sequence[Tensor]) -> Tensor:
    """The value of an `apply`. Arguments that all rows share are passed without the hidden axis."""
    assert isinstance(of.op, ops.Apply)
    many = [bool(arg.distribution or arg.keys) for arg in of.args]
    values = [x if keep else x[0] for x, keep in zip(args, many, strict=True)]
    values = [x if x.is_floating_point() else x.long() for x in values]
    rows = len(args[many.index(True)]) if any(many) else None
    is_double = any(x.dtype == torch.float64 for x in values)
    with recomputable(_Widening if is_double else contextlib.nullcontext):
        return _checked(of, of.op.function, values, rows)


class _Widening(TorchFunctionMode):
    """Let a function's own float32 tensors meet its float64 arguments, which `@` and layers would refuse.

    An operation that gets both types runs in float64, or, if it writes in place, in the type of its target.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        given = args, dict(kwargs or {})
        found = {each.dtype for each in tree_leaves(given) if isinstance(each, Tensor)}
        if found >= _FLOATS:
            name = getattr(func, "__name__", "")
            in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
            dtype = args[0].dtype if in_place and args[0].dtype in _FLOATS else torch.float64
            given = tree_map_only(Tensor, lambda x: x.to(dtype) if x.dtype in _FLOATS else x, given)
        return func(*given[0], **given[1])


def _checked(
    of: Node, fn: Callable[..., Any], inputs: Sequence[Tensor], rows: int | None, remedy: str = ""
) -> Tensor:
    """Call the user's code once, and say in the user's words where it failed or what it wrongly returned."""
    try:
        output = fn(*inputs)
    except (torch.OutOfMemoryError, ModelingError):
        raise
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        shapes = " and ".join(f"{tuple(x.shape)} {str(x.dtype).removeprefix('torch.')}" for x in inputs)
        raise ModelingError(
            f"{describe(of)} failed on a batch of {shapes}: {error}. Check that it takes that shape and type.{remedy}"
        ) from error
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor) or (rows is not None and output.shape[:1] != (rows,)):
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else kind_of(output)
        raise ModelingError(
            f"{describe(of)} returned {found} for {rows or 1} rows. "
            "It must return one tensor, whose first axis is the rows."
        )
    return squeezed(output[None] if rows is None else output)


class _SharedMasks(TorchFunctionMode):
    """Give row i of every batch the same dropout mask; where the rows cannot be told, drop nothing."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = sizes

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if func is functional.scaled_dot_product_attention:
            options |= {"dropout_p": 0.0, **dict(zip(["is_causal"], args[5:], strict=False))}
            return func(*args[:4], **options)
        if func in _RANDOM_WITHOUT_MASKS:
            return func(*args, **options | {"training": False})
        if func not in _DROPOUTS:
            return func(*args, **options)
        x = args[0]
        if len(x) != sum(self.sizes):
            return x
        mask = func(torch.ones_like(x[: max(self.sizes)]), *args[1:], **options)
        return x * torch.cat([mask[:size] for size in self.sizes])


@contextlib.contextmanager
def _sharing_masks(module: nn.Module, sizes: Sequence[int]) -> Iterator[None]:
    # These draw their masks inside one fused call, and the attention layers may not have rows first.
    fused = {
        part: part.dropout
        for part in module.modules()
        if isinstance(part, nn.MultiheadAttention | nn.RNNBase)
    }
    for part in fused:
        part.dropout = 0.0
    try:
        with _SharedMasks(sizes):
            yield
    finally:
        for part, rate in fused.items():
            part.dropout = rate
