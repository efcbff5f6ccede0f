"""Units for the solver. Its tolerances are absolute, so what it sees must be near 1 whatever the user's units."""

from dataclasses import dataclass

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms.arrays import Array, flat
from cslmodel._compiler.judging import Judgement, objective_size
from cslmodel._compiler.program import Program
from cslmodel._data import Design
from cslmodel._evaluation.values import Value, floats
from cslmodel._language import ops
from cslmodel._language.models import owners
from cslmodel._language.nodes import walk
from cslmodel._models.parameters import Parameters

#: A unit need only be right to a factor of a few, which this many rows settle.
_SAMPLE_ROWS = 2000
#: The most that a unit shrinks from one solve to the next, since the optimum may be exactly 0.
_SHRINK = 1e-4


@dataclass(frozen=True)
class Frame:
    """The solver's variables are steps from `centre`, and its rows are divided by their sizes there."""

    centre: Parameters
    judgement: Judgement
    objective: float
    rows: Array
    #: By model or variable: the likely size of a step in its output.
    steps: dict[str, float]


def frame_at(program: Program, judgement: Judgement, earlier: Frame | None = None) -> Frame:
    """The units that the values at a point suggest."""
    steps = _steps(program, judgement)
    for name, value in judgement.evaluator.parameters.items():
        if earlier is not None and isinstance(value, np.ndarray):
            steps[name] = max(typical(value[None]), _SHRINK * earlier.steps.get(name, 1))
    # What is 0 at the centre takes the size that one step would give it.
    unit = np.ones(program.size)
    for term in program.terms:
        if program.facts[term.node].curvature.affine:
            unit[term.span] = max(steps.get(owner.name, 1) for owner in owners([term.node]))
    size = objective_size(program, judgement)
    if earlier is not None:
        return Frame(
            judgement.evaluator.parameters,
            judgement,
            max(size, _SHRINK * earlier.objective),
            np.maximum(judgement.magnitudes, _SHRINK * earlier.rows),
            steps,
        )
    fallback = abs(program.rows.matrix) @ unit
    rows = np.where(judgement.magnitudes > 0, judgement.magnitudes, np.where(fallback > 0, fallback, 1))
    objective = size or float((abs(program.objective.matrix) @ unit)[0]) or 1
    return Frame(judgement.evaluator.parameters, judgement, objective, rows, steps)


def typical(value: Value) -> float:
    """The root mean square of the finite entries; 0 if there are none."""
    entries = floats(value)
    entries = entries[np.isfinite(entries)]
    largest = np.max(abs(entries), initial=0)
    return float(largest * np.sqrt(np.mean((entries / largest) ** 2))) if largest else 0.0


def _steps(program: Program, judgement: Judgement) -> dict[str, float]:
    """Size each step so that an output can reach its target and its limits."""
    steps: dict[str, float] = {}

    def reach(name: str, size: float) -> None:
        if size > 0:
            steps[name] = max(steps.get(name, 0), size)

    for each in walk(program.statement.roots):
        in_one_unit = isinstance(each.op, atoms.Add | atoms.Subtract) or (
            each.op.loss and each.op.label is None
        )
        for moving, target in (each.args, each.args[::-1]) if in_one_unit else ():
            if isinstance(moving.op, ops.Call | ops.Parameter) and target.static and target.distribution:
                reach(
                    owners([moving])[-1].name,
                    typical(program.binding.inputs([target], slice(_SAMPLE_ROWS))[0]),
                )
    columns = abs(program.rows.matrix).tocsc()
    for average in program.averages:
        models = owners([average.node])
        if len(models) == 1 and program.facts[average.node].curvature.affine:
            entries = columns[:, average.span].tocoo()
            missed = ~judgement.met[entries.row] & np.isfinite(judgement.rows[entries.row])
            reach(models[0].name, np.max(abs(judgement.rows[entries.row] / entries.data)[missed], initial=0))
    return steps


def column_sizes(program: Program, name: str, width: int) -> Array:
    """What to divide each input of a linear model by, to make it of unit size."""
    calls = [each for each in walk(program.statement.roots) if isinstance(each.op, ops.Call)]
    source = next((each.args[0] for each in calls if owners([each])[-1].name == name), None)
    if source is None or (isinstance(source.op, ops.Features) and source.op.encoding.standardize):
        return np.ones(width)
    x = program.binding.static(source)
    x = x.sparse() if isinstance(x, Design) else flat(floats(x))
    size = np.sqrt((x * x).mean(0))
    return np.where(size > 0, size, 1)
