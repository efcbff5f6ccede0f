"""After the last step: meet the limits on all rows, and if that fails, say why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import Program
from cslmodel._display.notes import advised
from cslmodel._models.torch_modules import evaluating
from cslmodel.backends._interface import Run

from ..batches.plan import contested
from ..randomness import private_randomness
from ..step.estimator import Modules
from ..step.primal import GAME_MOMENTUM, Adam, StepSize, assign, flat
from ..step.stepper import Stepper, tensors_of
from ..training import Training
from .linearisation import Linearisation, Reading
from .restoration import Restorer

if TYPE_CHECKING:
    from .. import Torch

_DEAR = 0.1  # of the objective: a restoration that costs more has done what training should have
_FAR = 0.5  # of a row's scale: a larger miss is not the noise of the last steps
_LONG_RUN = 1000  # steps after which a small miss is not put down to stopping early
_ASCENT_STEPS, _CONTESTS = 200, 5  # for an adversary to find its best reply; how often it gets to
_CONTEST_MARGIN = 0.01  # of a row's scale, doubled after each contest that is lost

STOPPED_EARLY = "Training stopped early, and the limits may well be possible: train for longer."
_IMPOSSIBLE = (
    "The limits look impossible for this model: the multipliers grew until the objective no longer mattered, and "
    "the miss did not shrink. Loosen one, or use a larger model."
)
_CLOSE = advised(
    "Training ended close to the limits, but no step from there meets them all, as happens when a rate counts few "
    "rows.",
    "Try more epochs or another seed, or loosen the limit a little.",
)


@dataclass(frozen=True)
class Ending:
    #: Why no feasible point was found; empty if one was.
    reasons: Sequence[str] = ()
    #: Whether training met the limits without giving up on the objective, so that restoration had little to do.
    settled: bool = True


def finish(training: Training) -> Ending:
    """Move the models to a feasible point if one is near."""
    ending = _restore(training)
    if training.program.adversaries and not contested(training.program).any():
        _ascend(training, 0)  # so that the objective's value is against the best adversary that we can find
    return ending


def _restore(training: Training) -> Ending:
    program, stepper = training.program, training.stepper
    if not len(program.rows) and not program.per_row:
        return Ending()
    if training.draws:
        # Steps fitted to the rows that the status is judged on would flatter it.
        return Ending([_IMPOSSIBLE if _strained(stepper) else STOPPED_EARLY])
    problem = Linearisation(
        stepper, training.models, training.sources, seed=training.run.seed, chunk=training.chunk
    )
    restorer, trained = Restorer(problem, training.optimizer.metric()), problem.point()
    try:
        start = problem.read(trained)
        if program.adversaries:
            end = _against_adversaries(training, problem, restorer, start)
        else:
            end = _restored_from(restorer, start, stepper)
        trained = end.point
    finally:
        assign(training.tensors, trained)
    if not end.feasible:
        return Ending([_diagnosis(stepper, start, end)], settled=False)
    is_dear = end.objective - start.objective > _DEAR * abs(start.objective)
    return Ending(settled=not (is_dear or _strained(stepper)))


def _restored_from(restorer: Restorer, start: Reading, stepper: Stepper) -> Reading:
    if not (end := restorer.repair(start)).feasible:
        return end
    prices = np.pad(multipliers(stepper), (0, len(end.excess) - len(stepper.program.rows)))
    return restorer.polish(end if restorer.problem.is_costly else restorer.tighten(end, prices))


def restored(program: Program, stepper: Stepper, options: Torch) -> tuple[Modules, Sequence[str]]:
    """Run `finish` on copies of the models of a user's own loop. Returns them, with its explanation."""
    device = stepper.goal.device
    with private_randomness(0, device), torch.inference_mode(False), torch.enable_grad():
        training = Training(program, replace(options, epochs=1), Run(warm=True), device)
        training.stepper.load_state_dict(stepper.state_dict())
        training.stepper.schedule = stepper.schedule
        # Steps of length 0 teach Adam the gradients' sizes, by which restoration measures distance.
        with evaluating(training.models.values()):
            for step in range(10):
                gradient = training.gradient(training.parts(step), training.tensors, keep=False, draw=step)
                training.optimizer.step(gradient, step, 0)
        return training.models, finish(training).reasons


def multipliers(stepper: Stepper) -> Array:
    """The rows' multipliers, averaged over the end of the run."""
    program = stepper.program
    values = (stepper.multipliers.average if stepper.done else stepper.multipliers.value).cpu().numpy().copy()
    # Of two opposite rows, as in `abs`, only one can bind: what they have in common pulls nowhere.
    matrix = program.rows.matrix
    for each in program.requirements:
        seen: dict[tuple[bytes, bytes], int] = {}
        for row in each.rows.start + np.flatnonzero(values[each.rows] > 0) if each.layout[0] > 1 else ():
            cells = slice(*matrix.indptr[row : row + 2])
            columns, weights = matrix.indices[cells].tobytes(), matrix.data[cells]
            if (opposite := seen.get((columns, (-weights).tobytes()))) is not None:
                values[[row, opposite]] -= values[[row, opposite]].min()
            seen[columns, weights.tobytes()] = row
    return values


def _strained(stepper: Stepper) -> bool:
    return stepper.multipliers.strained or any(each.strained for each in stepper.row_multipliers)


def _diagnosis(stepper: Stepper, start: Reading, end: Reading) -> str:
    stuck = np.linalg.norm(end.misses) > 0.5 * np.linalg.norm(start.misses)
    if _strained(stepper) and stuck:
        return _IMPOSSIBLE
    return _CLOSE if stepper.done >= _LONG_RUN and end.misses.max() < _FAR else STOPPED_EARLY


def _against_adversaries(
    training: Training, problem: Linearisation, restorer: Restorer, start: Reading
) -> Reading:
    """Restore the players in turn with the adversaries, who move last, since a step may only fool a fixed one."""
    program = training.program
    names = [name for each in program.adversaries for name in each.names]
    theirs = set(tensors_of({name: training.models[name] for name in names}))
    movable = flat([torch.full_like(each, each in theirs) for each in training.tensors])
    player = replace(restorer, metric=restorer.metric * (1 - movable))
    rows = np.pad(contested(program), (0, len(problem.counted) - len(program.rows)))
    if not rows.any():
        return player.repair(start)
    for attempt in range(_CONTESTS):
        _ascend(training, attempt)
        reading = problem.read(problem.point())
        if reading.feasible or attempt == _CONTESTS - 1:
            break
        assign(
            training.tensors,
            replace(player, caution=_CONTEST_MARGIN * 2**attempt * rows).repair(reading, 5).point,
        )
    return reading


def _ascend(training: Training, attempt: int) -> None:
    """Train the adversaries alone, against the models as they now are."""
    stepper, names = training.stepper, [name for each in training.program.adversaries for name in each.names]
    tensors = tensors_of({name: training.models[name] for name in names})
    rates = training.optimizer.step_sizes()
    optimizer = Adam([StepSize(each, rates[each]) for each in tensors], GAME_MOMENTUM)
    for step in range(_ASCENT_STEPS):
        position = stepper.done + attempt * _ASCENT_STEPS + step
        gradient = training.gradient(training.parts(position), tensors, keep=False, draw=position)
        optimizer.step(gradient, step, 1 - step / _ASCENT_STEPS)
    training.synchronise()
