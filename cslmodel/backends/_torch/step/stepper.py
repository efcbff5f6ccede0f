"""The Lagrangian of a program, a batch at a time. Both `solve` and the public `Lagrangian` run on it.

Nothing in a step reads a value back from the device. So a step with a value that is not finite is taken like any
other, and then undone on the device.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import PerRow, Program
from cslmodel._models.torch_modules import evaluating

from ..batches.plan import Plan
from ..batches.rows import Batch, covered
from ..processes import Processes
from ..state import Snapshot, State
from .affine import Map
from .calibration import calibrate
from .estimator import Estimator, Evidence, Modules, Pass
from .multipliers import Multipliers, RowMultipliers
from .primal import flat, gradient_of
from .schedule import Schedule

#: For equalities and limits of 0, relative to their scale.
TOLERANCE = 1e-3


class Stepper(State):
    """`loss` gives the primal step its gradient and keeps the batch's true statistics; `step` answers them."""

    aim: Tensor
    #: The largest size that the objective has had at a calibration.
    stake: Tensor
    #: Its coefficient for each quantity.
    goal: Tensor

    def __init__(
        self, plan: Plan, schedule: Schedule, *, tol: float = TOLERANCE, memory: float = 0.1, seed: int = 0
    ) -> None:
        super().__init__()
        program = plan.program
        self.program, self.schedule, self.tol, self._seed = program, schedule, tol, seed
        self.done = 0
        # Without noise from batches or jumps from counts, only a lower gain ends a cycle.
        self._calm = schedule.steps is None or (memory == 1 and not program.counted.any())
        #: How many standard deviations of one step's measurement to stay inside the limits.
        self.caution = 0.0
        self.estimator = Estimator(plan, memory)
        self.multipliers = Multipliers(torch.tensor(program.equality), torch.tensor(program.counted))
        tables = program.binding.tables
        self.per_row = nn.ModuleList(
            RowMultipliers(len(tables[each.distribution])) for each in program.per_row
        )
        self._zeros((), "stake")
        self.read_coefficients(program)
        # A limit of 0 on a loss is met only in the limit, so its multiplier aims well within the tolerance.
        tight = program.tight & ~program.counted
        self._constants(aim=torch.tensor(0.1 * tol * tight * abs(program.rows.matrix).sum(axis=1)))
        #: Of the passes of this step, and of the earlier steps that the multipliers have yet to answer.
        self._passes: list[Evidence] = []
        self._unanswered: list[list[Evidence]] = []
        self._prices = self.goal, self.goal
        self._visits: list[tuple[int, Tensor, Tensor, Tensor]] = []
        #: Unanswered pairs of a pass in training mode and the same in evaluation mode.
        self._comparisons: list[tuple[Evidence, Evidence]] = []
        #: The state before a calibration, and that calibration's pass, until the step is answered.
        self._calibration: tuple[Snapshot, Evidence] | None = None

    def read_coefficients(self, program: Program) -> None:
        device = self.multipliers.value.device
        self.rows, self.objective = Map(program.rows).to(device), Map(program.objective).to(device)
        self.gains = nn.ModuleList(Map(each.gain) for each in program.adversaries).to(device)
        self._constants(goal=torch.tensor(program.objective.matrix.toarray()[0], device=device))

    @property
    def calibration_due(self) -> bool:
        if self._passes or not self.schedule.calibrates(self.done):
            return False
        constrained = bool(len(self.program.rows) or self.program.per_row or self.estimator.plan.events)
        # Each requirement costs a backward pass.
        affordable = self.done <= 32 or len(self.program.requirements) <= 64
        return constrained and affordable

    def calibrate(self, batch: Batch, modules: Modules, start: Mapping[str, Array] | None = None) -> None:
        """Measure the multipliers' natural sizes on this batch. `start` has values from an earlier solve."""
        before, retry = self._snapshot(), self.schedule.retries(self.done)
        first = retry or self.done == 0
        scales = self.multipliers.unit.sum() + sum(each.scale for each in self.row_multipliers)
        with evaluating(modules.values()), torch.enable_grad():
            found = self.measure(batch, modules)
            if first:
                self.estimator.start(found)
            calibrate(self, found, tensors_of(modules), start or {}, first=first)
        if retry:
            before.restore_unless(scales == 0)
        if self.done or self.schedule.steps is None:  # `solve` may start outside a domain, and has no retry
            self._calibration = before, found.evidence
        for buffer in self.state_dict().values():
            if buffer.is_floating_point():
                Processes.current().share(buffer)

    def measure(self, batch: Batch, modules: Modules, draw: int = 0) -> Pass:
        # Noise is a function of the position in the run, so a resumed run needs no generator's state.
        seed = hash((self._seed, self.done, len(self._passes), draw, Processes.current().rank)) % 2**63
        width = self.schedule.width(self.done)
        return self.estimator.measure(batch, modules, done=self.done, width=width, seed=seed)

    def loss(
        self, batch: Batch, modules: Modules, *, keep: bool = True, draw: int = 0, at_rest: Pass | None = None
    ) -> Tensor:
        """A number to descend. Adversaries descend it too: their share of its gradient is already turned.

        Without `keep` the statistics are dropped, and `draw` tells such passes' noise apart. `at_rest` is
        the same batch in evaluation mode, which is the mode that the constraints are about.
        """
        found = self.measure(batch, modules, draw)
        if not self._unanswered:  # or else the multipliers are as they were in the last step
            coefficients = self.rows.pull(self.multipliers.value, self.goal)
            self._prices = coefficients, self.estimator.by_slot(coefficients)
        loss = self.estimator.weighted(found, *self._prices)
        for number, each in enumerate(self.program.per_row):
            loss = loss + self._row_penalty(number, each, found, keep)
        if self.program.adversaries and loss.requires_grad:
            loss = loss + self._turned(loss, found, modules)
        if keep:
            self._passes.append(found.evidence)
        if at_rest is not None:
            self._comparisons.append((found.evidence, at_rest.evidence))
        return loss

    @property
    def waiting(self) -> bool:
        """Whether there are statistics for `step` to answer."""
        return bool(self._passes)

    def step(self, modules: Modules, checksum: Tensor | None = None) -> None:
        """Answer the passes since the last step, unless one of their values or `checksum` is not finite."""
        passes, self._passes = self._passes, []
        if checksum is not None:
            passes[-1].checksums.append(checksum)
        self._unanswered.append(passes)
        if self.schedule.answers(self.done):
            self._answer(modules)
        if self._visits:
            self._answer_rows(self.estimator.all_finite(passes, Processes.current()))
        self.done += 1

    @property
    def row_multipliers(self) -> list[RowMultipliers]:
        return [each for each in self.per_row if isinstance(each, RowMultipliers)]

    def prices_by_row(self) -> dict[str, Array]:
        pairs = zip(self.program.per_row, self.row_multipliers, strict=True)
        return {each.name: multipliers.value.cpu().numpy().copy() for each, multipliers in pairs}

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.done])

    def set_extra_state(self, state: Tensor) -> None:
        self._passes, self._unanswered, self._visits, self.done = [], [], [], int(state[0])
        self._comparisons, self._calibration = [], None

    def _snapshot(self) -> Snapshot:
        """It holds all that an answer or a calibration moves, but for the multipliers of single rows."""
        estimator = self.estimator
        return Snapshot([
            *(estimator.mean, estimator.soft_mean, estimator.offset, estimator.margins, self.stake),
            *self.multipliers.moving,
            *(tensor for each in self.row_multipliers for tensor in (each.stiffness, each.scale)),
        ])  # fmt: skip

    @torch.no_grad()
    def _answer(self, modules: Modules) -> None:
        processes, span = Processes.current(), len(self._unanswered)
        passes = [each for step in self._unanswered for each in step]
        before, *others = self._calibration or (self._snapshot(),)
        for training, at_rest in self._comparisons:
            self.estimator.compare(training, at_rest, processes)
            others.append(at_rest)
        estimate = self.estimator.estimate(passes, modules, processes, self.done, span)
        if len(self.aim):
            self._move_multipliers(estimate, span)
        before.restore_unless(self.estimator.all_finite([*passes, *others], processes))
        self._unanswered, self._comparisons, self._calibration = [], [], None

    def _move_multipliers(self, estimate: Tensor, span: int) -> None:
        done, schedule = self.done, self.schedule
        error, scale = self.rows(estimate).sub_(self.aim), self.rows.scale(self.estimator.mean)
        if self.caution:
            margin = torch.minimum(self.caution * self.multipliers.noise, 0.1 * scale)
            error += margin * (self.multipliers.floor == 0)
        rate, memory, calm = schedule.dual(done), schedule.memory(done), self._calm
        self.multipliers.update(error, scale, done=done, rate=rate, memory=memory, span=span, calm=calm)

    @torch.no_grad()
    def _answer_rows(self, finite: Tensor) -> None:
        processes, mature = Processes.current(), self.schedule.maturity(self.done) == 1
        for number, multipliers in enumerate(self.row_multipliers):
            visits = [visit[1:] for visit in self._visits if visit[0] == number]
            rows, change, excess = (torch.cat(part) for part in zip(*visits, strict=True))
            multipliers.update(rows, change.where(finite, 0), processes)
            multipliers.watch(processes.largest(excess.amax()), finite, stiffen=mature)
        self._visits.clear()

    def _row_penalty(self, number: int, each: PerRow, found: Pass, keep: bool) -> Tensor:
        rows, multipliers = found.batch[each.distribution], self.row_multipliers[number]
        assert rows.index is not None
        excess, soft = covered(each, rows, found.per_row[each.name][0]), found.per_row[each.name][1]
        if self.program.is_tight(each.comparison) and each.value.smooth:
            excess = excess - 0.1 * self.tol
        pull = multipliers.pull(rows.index, excess, self.schedule.maturity(self.done))
        weights = rows.weights / rows.mass
        if keep:
            change = multipliers.change(rows.index, pull, weights)
            self._visits.append((number, rows.index, change, excess))
            values, condition = found.per_row[each.name][0].detach(), each.comparison.condition
            counted = values if condition is None else values.where(rows.inputs[condition] > 0, 0)
            found.evidence.checksums.append(counted.sum())
        return (soft * (pull * weights).to(soft.dtype)).sum()

    def _turned(self, loss: Tensor, found: Pass, modules: Modules) -> Tensor:
        """Zero, with the gradient that replaces each adversary's share of the loss's by that of its own aim."""
        total = torch.zeros_like(loss)
        for adversary, gain in zip(self.program.adversaries, self.gains, strict=True):
            assert isinstance(gain, Map)
            tensors = tensors_of({name: modules[name] for name in adversary.names})
            own = self.estimator.weighted(found, gain.pull(-torch.ones_like(gain.constant)))
            point = flat(tensors)
            total = total + ((point - point.detach()) * gradient_of(own - loss, tensors, keep=True)).sum()
        return total


def tensors_of(modules: Modules) -> list[Tensor]:
    """Every parameter that is trained, once."""
    found = (each for module in modules.values() for each in module.parameters() if each.requires_grad)
    return list(dict.fromkeys(found))
