"""The Lagrangian of a program, a batch at a time. Both `solve` and the public `Lagrangian` run on it.

Nothing in a step reads a value back from the device. So a step with a value that is not finite is taken like any
other, and then undone on the device.
"""

import contextlib
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import PerRow, Program
from cslmodel._language.nodes import Node, number
from cslmodel._models.devices import eagerly
from cslmodel._models.torch_modules import evaluating

from ..batches.plan import Plan, contested
from ..batches.rows import UNCOVERED, Batch, covered
from ..processes import Processes
from ..state import TINY, Snapshot, State
from .affine import Map
from .closed_form import ClosedForms
from .estimator import Estimator, Evidence, Modules, Pass
from .multipliers import Multipliers
from .primal import flat, gradient_of, shaped
from .row_multipliers import RowMultipliers
from .schedule import Schedule

#: For equalities and limits of 0, relative to their scale.
TOLERANCE = 1e-3
#: A multiplier is about the objective's size over its row's scale, times the ratio of their degrees. The penalty pulls
#: that hard, for a ratio of 4, at a miss of half the scale; and not at all at a small one.
_PENALTY, _FREE_MISS = 10, 0.1
MEMORY = 0.1  # a batch's weight in the running estimates
_AIM = 0.1  # of the tolerance: a limit of 0 on a loss is never quite met, so its multiplier aims here
_MOST_CAUTION = 0.1  # of a row's scale, so that a noisy limit keeps most of its room
_COMPARISON = 10  # steps between passes in evaluation mode, which then cost about 3% of the run
_START = 0.1  # of the natural size, shared among the rows: the objective leads at first
_FEW_REQUIREMENTS, _EARLY = 64, 32  # each costs a backward pass, so with more only steps this early calibrate
_WORST_ROWS = 32  # of a batch: those that an `always` is calibrated on, since only they will bind
_LEAST_PRICE = 0.3  # of the objective's size over an `always`'s scale, since its pull fades near a minimum


class Stepper(State):
    """The dual side of training. A step is `begin`, one `loss` or more, the optimizer's step, and `step`."""

    aim: Tensor
    #: The largest size that the objective has had at a calibration.
    objective_size: Tensor
    #: The objective's coefficient for each quantity.
    goal: Tensor

    def __init__(
        self, plan: Plan, schedule: Schedule, *, tol: float = TOLERANCE, memory: float = MEMORY, seed: int = 0
    ) -> None:
        super().__init__()
        program = plan.program
        self.program, self.schedule, self.tol, self._seed = program, schedule, tol, seed
        self.done = 0
        # Without noise from batches or jumps from counts, only a lower gain ends a cycle.
        self._damp = schedule.steps is None or (memory == 1 and not program.counted.any())
        #: How many standard deviations of one step's measurement to stay inside the limits.
        self.caution = 0.0
        # A convex objective falls no faster than a line, which a finite multiplier can hold. A product is faster.
        self._can_run_away = bool(
            len(program.rows) and _floorless(program, curved=True) and not program.adversaries
        )
        self.estimator = Estimator(plan, memory)
        self.multipliers = Multipliers(torch.tensor(program.equality), torch.tensor(program.counted))
        tables = program.binding.tables
        self.per_row = nn.ModuleList(
            RowMultipliers(len(tables[each.distribution])) for each in program.per_row
        )
        self._zeros((), "objective_size")
        self.read_coefficients(program)
        tight = program.tight & ~program.counted
        self._constants(aim=torch.tensor(_AIM * tol * tight * abs(program.rows.matrix).sum(axis=1)))
        #: Of the passes of this step, and of the earlier steps that the multipliers have yet to answer.
        self._passes: list[Evidence] = []
        self._unanswered: list[list[Evidence]] = []
        self._prices = self.goal, self.goal
        #: A pass in evaluation mode, until `loss` makes the same one in training mode.
        self._evaluation: Evidence | None = None
        #: Unanswered pairs of a pass in training mode and the same in evaluation mode.
        self._comparisons: list[tuple[Evidence, Evidence]] = []
        #: The state before a calibration, and that calibration's pass, until the step is answered.
        self._calibration: tuple[Snapshot, Evidence] | None = None

    def read_coefficients(self, program: Program) -> None:
        device = self.multipliers.value.device
        self.rows, self.objective = Map(program.rows).to(device), Map(program.objective).to(device)
        self.gains = nn.ModuleList(Map(each.gain) for each in program.adversaries).to(device)
        self._constants(goal=torch.tensor(program.objective.matrix.toarray()[0], device=device))

    def begin(
        self,
        batch: Batch,
        modules: Modules,
        *,
        balanced: Callable[[], Batch] | None = None,
        start: Mapping[str, Array] | None = None,
    ) -> None:
        """Do what is due before a step's first pass.

        Args:
            balanced: Gives rows of every group to calibrate on, if `batch` may lack some.
            start: Multipliers from an earlier solve.
        """
        program, plan = self.program, self.estimator.plan
        affordable = self.done <= _EARLY or len(program.requirements) <= _FEW_REQUIREMENTS
        if (
            self.schedule.calibrates(self.done)
            and affordable
            and (len(program.rows) or program.per_row or plan.events)
        ):
            self._calibrate(balanced() if balanced else batch, modules, start or {})
        self._evaluation = None
        if plan.has_modes and len(program.rows) and self.done % _COMPARISON == _COMPARISON - 1:
            # The constraints are about the modules without dropout, and with BatchNorm at rest.
            with evaluating(modules.values()), torch.no_grad():
                self._evaluation = self.measure(batch, modules).evidence
            torch.clear_autocast_cache()  # or the next pass would reuse casts of the weights that have no gradient

    def measure(
        self, batch: Batch, modules: Modules, draw: int = 0, closed: ClosedForms | None = None
    ) -> Pass:
        # Noise is a function of the position in the run, so a resumed run needs no generator's state.
        seed = hash((self._seed, self.done, len(self._passes), draw, Processes.current().rank)) % 2**63
        width = self.schedule.width(self.done)
        return self.estimator.measure(batch, modules, done=self.done, width=width, seed=seed, closed=closed)

    def loss(self, batch: Batch, modules: Modules, *, keep: bool = True, draw: int = 0) -> Tensor:
        """The Lagrangian on a batch. Adversaries descend it too: their share of its gradient is reversed.

        Without `keep` the statistics are dropped, and `draw` tells such passes' noise apart.
        """
        # An adversary's share takes a backward pass of its own, which a compiled module allows only once.
        with eagerly() if self.program.adversaries else contextlib.nullcontext():
            found = self.measure(batch, modules, draw)
        loss = self.estimator.total(self._lagrangian(found, keep))
        if self.program.adversaries and loss.requires_grad:
            loss = loss + self._adversaries_share(loss, found, modules)
        return loss

    def gradient(self, batch: Batch, modules: Modules, closed: ClosedForms) -> Tensor:
        """In place of `loss`, where there is no adversary: its flat gradient, by closed forms."""
        found = self.measure(batch, modules, closed=closed)
        return closed.gradient(self._lagrangian(found, True), found.sweeps.values())

    def _lagrangian(self, found: Pass, keep: bool) -> list[Tensor]:
        """Price a pass, and give those parts of the Lagrangian that have a graph."""
        if not self._unanswered:  # or else the multipliers are as they were in the last step
            coefficients = self.rows.pull(self._priced(), self.goal)
            self._prices = coefficients, self.estimator.by_slot(coefficients)
        parts = self.estimator.priced(found, *self._prices)
        for each, multipliers in zip(self.program.per_row, self.row_multipliers, strict=True):
            prices, soft = self._row_prices(each, multipliers, found, keep), found.per_row[each.name][1]
            if each.distribution in found.sweeps:
                found.sweeps[each.distribution].prices.append(prices.numpy())
            else:
                parts.append((soft * prices.to(soft.dtype)).sum())
        if keep:
            self._passes.append(found.evidence)
            if self._evaluation is not None:
                self._comparisons.append((found.evidence, self._evaluation))
                self._evaluation = None
        return parts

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
        if self.program.per_row:
            finite = self.estimator.all_finite(passes, processes := Processes.current())
            for each in self.row_multipliers:
                each.update(finite, processes, stiffen=self.schedule.maturity(self.done) == 1)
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
        self._passes, self._unanswered, self._comparisons, self.done = [], [], [], int(state[0])
        self._calibration = None
        for each in self.row_multipliers:
            each.visits.clear()

    def _priced(self) -> Tensor:
        """The multipliers, plus a quadratic penalty's pull if the objective could outrun them for good."""
        if not self._can_run_away:
            return self.multipliers.value
        mean = self.estimator.mean
        scale = self.rows.scale(mean).clamp(min=TINY)
        miss = nn.functional.softshrink(self.rows(mean) / scale, _FREE_MISS).clamp(min=self.multipliers.floor)
        pull = _PENALTY * (self.goal * mean).abs().sum() * miss / scale
        return self.multipliers.value + pull.masked_fill(self.multipliers.counted, 0)

    def _snapshot(self) -> Snapshot:
        """Copy all that an answer or a calibration moves, but for the multipliers of single rows."""
        estimator = self.estimator
        return Snapshot([
            *(estimator.mean, estimator.soft_mean, estimator.offset, estimator.margins, self.objective_size),
            *self.multipliers.moving,
            *(tensor for each in self.row_multipliers for tensor in (each.stiffness, each.scale)),
        ])  # fmt: skip

    @torch.inference_mode()
    def _answer(self, modules: Modules) -> None:
        processes, span = Processes.current(), len(self._unanswered)
        passes = [each for step in self._unanswered for each in step]
        before, *others = self._calibration or (None,)
        others += [evaluation for _, evaluation in self._comparisons]
        finite = self.estimator.all_finite([*passes, *others], processes)
        is_safe = finite.is_cpu and bool(finite)  # asking costs nothing there, and saves the copies
        before = None if is_safe else before or self._snapshot()
        for training, evaluation in self._comparisons:
            self.estimator.compare(training, evaluation, processes)
        estimate = self.estimator.estimate(passes, modules, processes, self.done, span)
        if len(self.aim):
            self._move_multipliers(estimate, span)
        if before:
            before.restore_unless(finite)
        self._unanswered, self._comparisons, self._calibration = [], [], None

    def _move_multipliers(self, estimate: Tensor, span: int) -> None:
        done, schedule = self.done, self.schedule
        error, scale = self.rows(estimate).sub_(self.aim), self.rows.scale(self.estimator.mean)
        if self.caution:
            margin = torch.minimum(self.caution * self.multipliers.noise, _MOST_CAUTION * scale)
            error += margin * (self.multipliers.floor == 0)
        rate, memory, damp = schedule.dual(done), schedule.memory(done), self._damp
        self.multipliers.update(
            error, scale, done=done - schedule.start, rate=rate, memory=memory, span=span, damp=damp
        )

    def _row_prices(self, each: PerRow, multipliers: RowMultipliers, found: Pass, keep: bool) -> Tensor:
        rows = found.batch[each.distribution]
        assert rows.index is not None
        excess = covered(each, rows, found.per_row[each.name][0])
        if self.program.is_tight(each.comparison) and each.value.smooth:
            excess = excess - _AIM * self.tol
        maturity = self.schedule.maturity(self.done)
        prices = multipliers.pull(rows.index, excess, rows.weights / rows.mass, maturity, keep=keep)
        if keep:
            values, condition = found.per_row[each.name][0].detach(), each.comparison.condition
            counted = values if condition is None else values.where(rows.inputs[condition] > 0, 0)
            found.evidence.checksums.append(counted.sum())
        return prices

    def _adversaries_share(self, loss: Tensor, found: Pass, modules: Modules) -> Tensor:
        """A term of value 0 whose gradient replaces each adversary's share of the loss's by that of its own aim."""
        total = torch.zeros_like(loss)
        for adversary, gain in zip(self.program.adversaries, self.gains, strict=True):
            assert isinstance(gain, Map)
            tensors = tensors_of({name: modules[name] for name in adversary.names})
            own = self.estimator.weighted(found, gain.pull(-torch.ones_like(gain.constant)))
            point = flat(tensors)
            share = ((point - point.detach()) * gradient_of(own - loss, tensors, keep=True)).sum()
            total = total + share.to(total.device)
        return total

    def _calibrate(self, batch: Batch, modules: Modules, start: Mapping[str, Array]) -> None:
        """Measure each multiplier's natural size: that at which its row pulls as hard as the objective does."""
        before, retry = self._snapshot(), self.schedule.retries(self.done)
        first = retry or self.done == 0
        scales = self.multipliers.unit.sum() + sum(each.scale for each in self.row_multipliers)
        tensors = tensors_of(modules)

        def slopes(loss: Tensor) -> Tensor:
            pieces = shaped(gradient_of(loss, tensors, keep=True).to(self.goal.device).double(), tensors)
            return torch.stack([piece.norm() for piece in pieces])

        def balance(loss: Tensor) -> Tensor:
            # Only where the objective pulls: the worst group's bound t is held by a multiplier of 1 in any units.
            return pulls.norm() / (slopes(loss) * (pulls > 0)).norm()

        with evaluating(modules.values()), torch.enable_grad():
            found = self.measure(batch, modules)
            if first:
                self.estimator.start(found)
            pulls = slopes(self.estimator.weighted(found, self.goal))
            self._calibrate_rows(found, balance, start, first=first)
            self._calibrate_always(found, balance, start if first else {})
        if retry:
            before.restore_unless(scales == 0)
        if self.done or self.schedule.steps is None:  # `solve` may start outside a domain, and has no retry
            self._calibration = before, found.evidence
        for buffer in self.state_dict().values():
            if buffer.is_floating_point():
                Processes.current().share(buffer)

    def _calibrate_rows(
        self, found: Pass, balance: Callable[[Tensor], Tensor], start: Mapping[str, Array], *, first: bool
    ) -> None:
        program, estimator, quantities = self.program, self.estimator, self.estimator.alone(found)
        was_blind = self.objective_size == 0
        # An objective such as a norm may pass through 0 while the constraints are still far from met.
        size = self.objective_size.clamp_(min=(self.goal * quantities).abs().sum())
        bounding = _bounds_objective(program) & (not estimator.ratios)
        # A policy that has turned greedy, or a generator that has left the data, gives no gradient to return by.
        # Nor does a rate, once an objective with no floor has run away from it. So these start at full size.
        irreversible = contested(program) | bool(estimator.ratios) | (bounding & program.counted)
        scales, excess = self.rows.scale(quantities), self.rows(quantities)
        natural, values = self.multipliers.natural.clone(), self.multipliers.settled
        for each in program.requirements:
            rows, count = each.rows, each.rows.stop - each.rows.start
            mixture, missed = torch.zeros_like(natural), (excess[rows] > 0).double()
            mixture[rows] = self._signs(count)
            if bounding[rows.start]:
                mixture[rows] = torch.where(missed.any(), missed / missed.sum(), mixture[rows])
            ratio, scale = balance(estimator.weighted(found, self.rows.pull(mixture))), scales[rows].mean()
            guess = _least(1 / scale, otherwise=1.0)
            fallback = guess if first else torch.where(natural[rows] > 0, natural[rows], guess)
            natural[rows] = _least(ratio, size / scale, otherwise=fallback)
            if bounding[rows.start]:
                natural[rows] = _least(ratio * missed.any(), otherwise=natural[rows])
            if first and each.name in start:
                values[rows] = torch.tensor(start[each.name]).to(values)
            elif first and each.comparison.sense != "==":
                share = 1 if irreversible[rows.start] else _START / len(program.requirements)
                values[rows] = share * natural[rows] / count
            if estimator.ratios and each.name not in start and each.comparison.sense != "==":
                # A mere guess could freeze a policy, so the price waits for a draw that has some reward.
                values[rows] = torch.where(was_blind, (size > 0) * natural[rows] / count, values[rows])
        self.multipliers.calibrate(natural, values)

    def _calibrate_always(
        self, found: Pass, balance: Callable[[Tensor], Tensor], start: Mapping[str, Array]
    ) -> None:
        for each, multipliers in zip(self.program.per_row, self.row_multipliers, strict=True):
            rows, (true, soft) = found.batch[each.distribution], found.per_row[each.name]
            excess, worst = covered(each, rows, true).topk(min(_WORST_ROWS, len(rows)))
            inside = excess > UNCOVERED
            ratio = balance((soft.expand(len(rows))[worst] * self._signs(len(worst)) * inside).sum())
            limit = max(abs(number(side) or 0) for side in each.comparison.excess.args)
            spread = ((excess * inside).square().sum() / inside.sum()).sqrt()
            scale = torch.full_like(spread, limit) if limit else _least(spread, otherwise=1.0)
            price = _least(ratio, otherwise=_least(self.objective_size / scale, otherwise=1 / scale))
            multipliers.calibrate(torch.maximum(price, _LEAST_PRICE * self.objective_size / scale), scale)
            if each.name in start:
                multipliers.value.copy_(torch.tensor(start[each.name]))

    def _signs(self, count: int) -> Tensor:
        """Random weights, with which a sum of gradients has about their root mean square norm."""
        drawn = torch.randint(2, (count,), generator=torch.Generator().manual_seed(self.done), device="cpu")
        return (2.0 * drawn - 1).to(self.goal, non_blocking=True) / count**0.5


def _bounds_objective(program: Program) -> Array:
    """Mark the rows that may be all that bounds the objective, whose size then says nothing while they are missed.

    That is any row under a bound or a norm, and a rate under an objective that has no floor.
    """
    if not program.marked(lambda node: node.statistical)[program.objective.matrix.indices].any():
        return np.ones(len(program.rows), dtype=bool)
    return program.counted & _floorless(program)


def _floorless(program: Program, *, curved: bool = False) -> bool:
    """Whether a part of the objective has no floor; with `curved`, a part that is not convex either."""

    def falls(node: Node, sign: float) -> bool:
        facts = program.facts[node]
        end, convex = (
            (facts.range.low, facts.curvature.convex)
            if sign > 0
            else (facts.range.high, facts.curvature.concave)
        )
        return abs(end) == np.inf and not (curved and convex)

    signs = np.sign(program.objective.matrix.toarray()[0])
    return any(falls(each.node, sign) for each in program.blocks for sign in set(signs[each.span]) - {0})


def _least(*candidates: Tensor, otherwise: Tensor | float) -> Tensor:
    """The least candidate that is positive and finite. A gradient or a value is often exactly 0 at the start."""
    stacked = torch.stack(candidates)
    least = torch.where(stacked > 0, stacked, torch.inf).amin()
    return torch.where(least.isfinite(), least, otherwise)


def tensors_of(modules: Modules) -> list[Tensor]:
    """Every parameter that is trained, once."""
    found = (each for module in modules.values() for each in module.parameters() if each.requires_grad)
    return list(dict.fromkeys(found))
