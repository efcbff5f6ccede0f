"""Warm starts: an earlier solution's values, as far as they fit this problem."""

from collections.abc import Mapping
from dataclasses import replace

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.centres import starting_at
from cslmodel._compiler.program import Program
from cslmodel._compiler.trained import Trained
from cslmodel._errors import ModelingError, listing
from cslmodel._language.models import by_name
from cslmodel._models.protocol import Fitted


def started(program: Program, earlier: Trained | None) -> tuple[Program, Mapping[str, Array]]:
    """The program starting from the earlier parameters, and the multipliers of the constraints that match."""
    if earlier is None:
        return program, {}
    parameters = dict(program.binding.parameters)
    owners = {name: each for name, each in by_name(program.statement.roots).items() if each.trainable}
    shared = [name for name in owners if name in earlier.parameters]
    if not shared:
        raise ModelingError(
            f"The warm start has values for {listing(earlier.parameters)}, and the problem needs {listing(owners)}. "
            "Models and variables are matched by name."
        )
    for name in shared:
        value = earlier.parameters[name]
        if not owners[name].fits(value):
            raise ModelingError(
                f"The warm start's {name!r} has another architecture or shape. Solve without it."
            )
        parameters[name] = _matched(name, value, earlier, program) if isinstance(value, Fitted) else value
    lengths = {each.name: each.rows.stop - each.rows.start for each in program.requirements}
    lengths |= {each.name: len(program.binding.tables[each.distribution]) for each in program.per_row}
    duals = {
        name: each.duals for name, each in earlier.standings.items() if lengths.get(name) == len(each.duals)
    }
    return replace(program, binding=starting_at(program.centres, program.binding, parameters)), duals


def _matched(name: str, model: Fitted, earlier: Trained, program: Program) -> Fitted:
    """Line the model's inputs up by feature name, since another table may have other levels."""
    if model.inputs is None:
        return model
    width = program.binding.parameters[name].inputs
    before = earlier.memory.inputs_of(name, model.inputs).names
    now = program.binding.memory.inputs_of(name, width).names
    position = {key: index for index, key in enumerate(before)}
    shares_names = bool(position.keys() & set(now))
    if width == model.inputs and (before == now or not shares_names):
        return model
    if shares_names and (lined_up := model.reordered([position.get(key, -1) for key in now])):
        return lined_up
    raise ModelingError(
        f"The warm start's {name!r} takes other inputs than this problem's. Solve without it."
    )
