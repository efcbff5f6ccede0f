"""What the user's code gives for made-up inputs. By that, `load` tells the code that was saved from other code."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cslmodel._atoms import Shape
from cslmodel._atoms.arrays import Array
from cslmodel._codecs import FLAG, FLOATS, SHAPE, listed, record
from cslmodel._compiler.simplify import simplify
from cslmodel._compiler.trained import Trained
from cslmodel._evaluation.numpy_values import Scope
from cslmodel._language import ops
from cslmodel._language.nodes import Node, find
from cslmodel._models.protocol import CodeMissing

from .graph import NODE
from .user_code import SavedFunction

#: Inputs run from a tenth to ten times the usual size, so that they reach a clip or a threshold.
_SIZES = (0.1, 0.3, 1, 1, 1, 1, 3, 10)
#: A few outputs tell code apart as well as all of them, and keep the file small.
_MOST_OUTPUTS = 64
#: Of each output's size: another processor rounds otherwise, and far more so in 16 bits.
_AGREEMENT, _AGREEMENT_IN_16_BITS = 1e-3, 5e-2


@dataclass(frozen=True, eq=False)
class Probe:
    """One call of a module or a function, on inputs that depend on their shapes alone."""

    call: Node
    shapes: tuple[Shape, ...]
    #: Which inputs are 0s and 1s, as tokens and labels can be.
    whole: tuple[bool, ...]
    outputs: Array


PROBE = record(Probe, call=NODE, shapes=listed(SHAPE), whole=listed(FLAG), outputs=FLOATS).where(
    lambda probe: len(probe.call.args) == len(probe.shapes) == len(probe.whole) and _is_users(probe.call),
    "it does not fit its call",
)


def probed(trained: Trained, earlier: Sequence[Probe]) -> list[Probe]:
    """Probe each call of the user's code that is at hand. Code that fails, or is random, cannot be probed."""
    found = {probe.call: probe for probe in earlier}
    for call in filter(_is_users, find(trained.statement.all_roots, ops.Call | ops.Apply)):
        if call not in found and _is_at_hand(call, trained):
            shapes = tuple(trained.shapes.get(arg, ()) for arg in simplify(call.args))
            for whole in _kinds_of_input(call):
                first, second = (_outputs(call, trained, shapes, whole, seed) for seed in (0, 1))
                if first is not None and second is not None and np.array_equal(first, second, equal_nan=True):
                    found[call] = Probe(call, shapes, whole, first)
                    break
    return list(found.values())


def changed(probes: Sequence[Probe], trained: Trained) -> Iterator[Node]:
    """Find the calls whose code is at hand, and gives other outputs than the saved ones."""
    for probe in probes:
        if _is_at_hand(probe.call, trained):
            now, before = _outputs(probe.call, trained, probe.shapes, probe.whole, 0), probe.outputs
            sizes = np.abs(before[np.isfinite(before)])
            share = _AGREEMENT_IN_16_BITS if _has_16_bits(probe.call, trained) else _AGREEMENT
            usual = np.median(sizes) if sizes.size else 0
            if (
                now is None
                or now.shape != before.shape
                or not np.allclose(now, before, share, share * usual, equal_nan=True)
            ):
                yield probe.call


def _is_users(call: Node) -> bool:
    """Whether it gives arrays to the user's code. A model that reads raw rows has a probe of its own."""
    is_model = isinstance(call.op, ops.Call) and call.op.model.user_code
    return isinstance(call.op, ops.Apply) or (is_model and not isinstance(call.args[0].op, ops.Rows))


def _is_at_hand(call: Node, trained: Trained) -> bool:
    if isinstance(call.op, ops.Call):
        return not isinstance(trained.parameters.get(call.op.model.name), CodeMissing | None)
    return isinstance(call.op, ops.Apply) and not isinstance(call.op.function, SavedFunction)


def _has_16_bits(call: Node, trained: Trained) -> bool:
    return isinstance(call.op, ops.Call) and trained.parameters[call.op.model.name].bits <= 16


def _kinds_of_input(call: Node) -> list[tuple[bool, ...]]:
    """Try real numbers, and then 0s and 1s for the inputs that the data alone decide."""
    return list(dict.fromkeys([(False,) * len(call.args), tuple(arg.static for arg in call.args)]))


def _outputs(
    call: Node, trained: Trained, shapes: Sequence[Shape], whole: Sequence[bool], seed: int
) -> Array | None:
    inputs = [
        _input(index, len(_SIZES) if arg.distribution or arg.keys else 1, shape, is_whole=is_whole)
        for index, (arg, shape, is_whole) in enumerate(zip(call.args, shapes, whole, strict=True))
    ]
    scope = Scope(None, trained.parameters, {}, {}, np.random.default_rng(seed))
    # The user's code may refuse made-up inputs in any way that it likes.
    with contextlib.suppress(Exception):
        outputs = np.ravel(scope.step(call, inputs))
        return outputs[np.linspace(0, outputs.size - 1, min(outputs.size, _MOST_OUTPUTS)).astype(int)]
    return None


def _input(index: int, rows: int, shape: Shape, *, is_whole: bool) -> Array:
    """Make up one input. Saved files hold the outputs, so this formula is part of their format."""
    waves = np.sin((np.arange(rows * math.prod(shape)) + index + 1.0) ** 2).reshape(rows, -1)
    values = (waves > 0).astype(np.int64) if is_whole else 2 * waves * np.array(_SIZES[:rows])[:, None]
    return values.reshape(rows, *shape)
