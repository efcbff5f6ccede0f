"""Calling users' modules and functions on batches."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cslmodel._atoms.arrays import flat, squeezed
from cslmodel._errors import ModelingError, kind_of
from cslmodel._language import ops
from cslmodel._language.models import Layered
from cslmodel._language.nodes import Node
from cslmodel._language.printing.text import describe

from .recomputation import Context, recomputable

_DROPOUTS = {functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d}
_RANDOM_WITHOUT_MASKS = {functional.alpha_dropout, functional.feature_alpha_dropout, functional.rrelu}


def call_together(of: Node, module: nn.Module, batches: Sequence[Sequence[Tensor]]) -> Sequence[Tensor]:
    """One pass of a model over several batches of inputs.

    Apart, BatchNorm would centre each batch and erase the difference between them, and dropout would invent one.
    """
    assert isinstance(of.op, ops.Call)
    if len(batches) == 1:
        return [call(of, module, batches[0])]
    sizes = [len(batch[0]) for batch in batches]
    joined = [torch.cat(parts) for parts in zip(*batches, strict=True)]
    plain = isinstance(of.op.model, Layered) or not module.training
    context: Context = contextlib.nullcontext if plain else partial(_sharing_masks, module, sizes)
    return call(of, module, joined, context).split(sizes)


def call(
    of: Node, module: nn.Module, inputs: Sequence[Tensor], context: Context = contextlib.nullcontext
) -> Tensor:
    """A model's scores, in the module's own dtype."""
    assert isinstance(of.op, ops.Call)
    dtype = next((value.dtype for value in module.parameters() if value.is_floating_point()), torch.float32)
    if isinstance(of.op.model, Layered):
        return squeezed(module(flat(inputs[0]).to(dtype)))

    def prepared(whole: bool) -> list[Tensor]:
        return [
            x.long() if whole and not x.is_floating_point() else (x if x.ndim > 1 else x[:, None]).to(dtype)
            for x in inputs
        ]

    # Whole numbers are tokens to a module with an embedding, and plain numbers to most others.
    attempts = [False]
    if not all(x.is_floating_point() for x in inputs):
        tokens = any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())
        attempts = [tokens, not tokens]
    with recomputable(context):
        return _first_that_works(of, module, [prepared(whole) for whole in attempts], len(inputs[0]))


def apply(of: Node, args: Sequence[Tensor]) -> Tensor:
    """The value of an `apply`. Arguments that all rows share are passed without the hidden axis."""
    assert isinstance(of.op, ops.Apply)
    many = [bool(arg.distribution or arg.keys) for arg in of.args]
    values = [x if keep else x[0] for x, keep in zip(args, many, strict=True)]
    values = [x if x.is_floating_point() else x.long() for x in values]
    # The function may hold float32 tensors of its own.
    single = [x.float() if x.is_floating_point() else x for x in values]
    rows = len(args[many.index(True)]) if any(many) else None
    with recomputable(contextlib.nullcontext):
        return _first_that_works(of, of.op.function, [values, single], rows)


def _first_that_works(
    of: Node, fn: Callable[..., Any], attempts: Sequence[Sequence[Tensor]], rows: int | None
) -> Tensor:
    errors = []
    for inputs in attempts:
        try:
            output = fn(*inputs)
            break
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            errors.append(error)
    else:
        shapes = " and ".join(f"{tuple(x.shape)} {str(x.dtype).removeprefix('torch.')}" for x in attempts[0])
        raise ModelingError(
            f"{describe(of)} failed on a batch of {shapes}: {errors[0]}. Check that it takes that shape and type."
        ) from errors[0]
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
