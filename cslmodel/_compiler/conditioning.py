"""Inputs of linear models on which a proof in floating point cannot be trusted."""

from collections.abc import Iterator

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array, flat
from cslmodel._data import Design
from cslmodel._evaluation.values import floats
from cslmodel._language import ops
from cslmodel._language.nodes import Node, walk
from cslmodel._language.printing.text import describe

from .program import Program

#: Singular values, over the largest, that are more than rounding and less than a conic solver can see.
_FAINT = 1e-13, 1e-6
#: The most arithmetic to spend on one factorisation.
_BUDGET = 1e11
#: A column's range, over that of the middle half of its rows, at which those rows are lost in the rounding.
_WILD = 1e12
_SAMPLE_ROWS = 64


def wild_value(program: Program) -> str | None:
    """A note on an input with an entry so far from the rest that it hides them, if there is one."""
    for source in _inputs(program).values():
        x = program.binding.static(source)
        for values in [block.values for block in x.numeric] if isinstance(x, Design) else [flat(x)]:
            sample = np.sort(values[:: max(len(values) // _SAMPLE_ROWS, 1)].astype(float), axis=0)
            usual = sample[3 * len(sample) // 4] - sample[len(sample) // 4]
            usual[usual == 0] = np.inf
            # The whole block's range is much the quicker to find, and nearly always settles it.
            if float(values.max()) - float(values.min()) > _WILD * usual.min():
                wild = values[:, values.max(0).astype(float) - values.min(0) > _WILD * usual]
                if wild.size:
                    return (
                        f"{describe(source, 60)} has an entry of {wild.flat[abs(wild).argmax()]:.3g}, so far from the "
                        "rest of its column that it hides them, and nothing can be proved. If it stands for a missing "
                        "value, replace it; otherwise clip the column or take its logarithm."
                    )
    return None


def faint_directions(program: Program) -> Iterator[tuple[str, Array]]:
    """For almost collinear inputs: a model or variable, and a change that moves one of its outputs by about 1."""
    for name, source in _inputs(program).items():
        value, x = program.binding.parameters[name], program.binding.static(source)
        if isinstance(x, Design) and x.shape[0] * x.shape[1] ** 2 > _BUDGET:
            continue
        is_model = not isinstance(value, np.ndarray)
        biased = is_model and value.biases[0] is not None
        x = np.column_stack([np.ones((x.shape[0], int(biased))), flat(floats(x))])
        outputs = len(value.weights[0]) if is_model else value.size // x.shape[1]
        for direction in _faint(x):
            change = np.outer(direction, np.arange(outputs) == 0)
            parts = [change[: int(biased)], change[int(biased) :].T] if is_model else [change]
            yield name, np.concatenate([part.ravel() for part in parts])


def _inputs(program: Program) -> dict[str, Node]:
    """The first rows that each linear model is called on, and that each variable multiplies."""
    found: dict[str, Node] = {}
    for each in walk(program.statement.roots):
        if each.static or not each.args or not (each.args[0].static and each.args[0].distribution):
            continue
        if isinstance(each.op, ops.Call):
            found.setdefault(each.op.model.name, each.args[0])
        is_product = isinstance(each.op, atoms.MatMul) and len(program.binding.shapes[each.args[0]]) == 1
        if is_product and isinstance(weights := each.args[1].op, ops.Parameter):
            found.setdefault(weights.variable.name, each.args[0])
    return found


def _faint(x: Array) -> Array:
    scale = abs(x).max(0)
    scale[scale == 0] = 1
    _, values, vectors = np.linalg.svd(np.linalg.qr(x / scale, mode="r"), full_matrices=False)
    faint = (_FAINT[0] * values[0] < values) & (values < _FAINT[1] * values[0])
    return vectors[faint] / scale * (np.sqrt(len(x)) / values[faint, None])
