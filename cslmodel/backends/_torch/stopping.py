"""Early stopping: the data decide how long a network trains.

The run starts on its planned schedule, without a slice of the rows, and watches the Lagrangian on that slice. If that
stops improving, the run goes back to the best weights. Either way it ends on all the rows, while the rate falls to 0.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cslmodel._atoms.arrays import Array
from cslmodel._models.torch_modules import evaluating

from .batches.feed import Feed
from .processes import Processes
from .state import State
from .step.estimator import Modules
from .step.primal import assign, flat
from .step.schedule import LONGEST_SPAN, Schedule
from .step.stepper import Stepper, tensors_of

_SPACING = 1.2  # the ratio of steps from one check to the next: overfitting is slow on a logarithmic scale
_WATCHED = 2 / 3  # of the planned run; the rate is then low, and the slice joins the other rows
#: The run goes on to this many times its best step, and these steps more, since the slice is noisy.
_PATIENCE, _LEAST_PATIENCE = 2, 48
_RISE = 0.01  # of the objective: a slice that is no worse than this may only be on a plateau
_NEAR = 0.1  # of a row's scale
_CLOSING = 512  # the fewest steps of a closing stage: a multiplier's slowest cycle takes about 300
#: A closing stage's effort is this share of the best step, and no less than these steps at the full rate. It need
#: only take in the slice and let the noise die down; but under limits the weights must also answer the multipliers.
_EFFORT, _LIMITED_EFFORT = (0.25, 4), (0.75, 48)
_RETRY = 4  # times the effort of the last closing stage, if that could not meet the limits


class EarlyStopping(State):
    """It sets the stepper's schedule and the feeds' rows. Every process takes the same decisions."""

    #: At the best check: the weights and running statistics, the slice's quantities, and the multipliers.
    weights: Tensor
    quantities: Tensor
    multipliers: Tensor
    _stepper: Stepper
    _due: int | None

    def __init__(
        self,
        stepper: Stepper,
        modules: Modules,
        feeds: Mapping[str, Feed],
        slices: Mapping[str, Array],
        chunk: int,
    ) -> None:
        """`slices` marks each table's validation rows, which are measured `chunk` at a time."""
        super().__init__()
        self.__dict__["_stepper"] = stepper  # no submodule, or its state would be saved twice
        self._models, self._feeds, self._slices, self._chunk = modules, feeds, slices, chunk
        self._planned = stepper.schedule
        # BatchNorm's statistics belong with the weights that they were gathered under.
        norms = (
            p
            for each in modules.values()
            for p in each.modules()
            if p.training and hasattr(p, "running_mean")
        )
        statistics = [
            each for part in norms for each in part.buffers(recurse=False) if each.is_floating_point()
        ]
        self._tensors = tensors_of(modules) + statistics
        self.register_buffer("weights", flat(self._tensors).detach())
        self.register_buffer("quantities", torch.zeros_like(stepper.goal))
        self.register_buffer("multipliers", torch.zeros_like(stepper.aim))
        self.best_step = 0
        #: Until then the multipliers are still on their way up, and put too low a price on a miss.
        self._has_met_limits = False
        self._watch(0)
        stepper.schedule = replace(stepper.schedule, tentative=True)

    def check(self) -> None:
        """Look at the slice if that is due, which waits for the device."""
        stepper, planned = self._stepper, self._planned
        if (done := stepper.done) != self._due:
            return
        quantities, present = self._measure(), stepper.multipliers.settled
        change = (quantities - self.quantities).nan_to_num(0)  # a group that the slice lacks has no say
        # Memorising a limit's rows makes it look free, so a check must also win at the best one's multipliers.
        is_equality = stepper.multipliers.floor < 0
        largest = torch.where(is_equality, present, torch.maximum(self.multipliers, present))
        rise = max(float(stepper.rows.pull(each, stepper.goal) @ change) for each in (present, largest))
        if is_best := rise <= 0 or not self._has_met_limits:
            self.best_step = done
            self.weights.copy_(flat(self._tensors).detach())
            self.quantities.copy_(quantities)
            self.multipliers.copy_(present)
            estimates = (quantities, stepper.estimator.mean) if done else (quantities,)
            self._has_met_limits |= any(map(self._is_near, estimates))
        due = LONGEST_SPAN * math.ceil((_SPACING * done + 1) / LONGEST_SPAN)
        size = float(stepper.goal.abs() @ self.quantities.abs().nan_to_num(0))
        has_risen = not is_best and rise > _RISE * size
        has_waited = done >= _PATIENCE * self.best_step + _LEAST_PATIENCE
        is_last = due > _WATCHED * planned.length
        if has_waited + has_risen + is_last >= 2:
            is_limited = largest.any() or stepper.program.per_row
            share, least = _LIMITED_EFFORT if is_limited else _EFFORT
            self._close(max(share * self.best_step, least), planned.primal(done) if is_last else 1)
        elif is_last:
            stepper.schedule = planned
            self._watch(None)
        else:
            self._due = due

    def retry(self) -> bool:
        """Close again with more effort, for limits that need it. False if the run has had all that was planned."""
        last = self._stepper.schedule
        if not last.start or last.length >= self._planned.length:
            return False
        self._close(_RETRY * last.rate * last.length)
        return True

    def get_extra_state(self) -> dict[str, Any]:
        schedule = asdict(self._stepper.schedule)
        return {
            "best_step": self.best_step,
            "met": self._has_met_limits,
            "due": self._due,
            "schedule": schedule,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.best_step, self._stepper.schedule = state["best_step"], Schedule(**state["schedule"])
        self._has_met_limits = state["met"]
        self._watch(state["due"])

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # A run of the first release had no slice, and goes on without one.
        own = self.state_dict(prefix=prefix)
        own[prefix + "_extra_state"] |= {"due": None, "schedule": asdict(self._planned)}
        state_dict.update(own | state_dict)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _is_near(self, quantities: Tensor) -> bool:
        """Whether these nearly meet the limits. A limit of 0 has no scale by which to be near."""
        program, rows = self._stepper.program, self._stepper.rows
        misses = (rows(quantities) / rows.scale(quantities)).cpu().numpy()
        return not (np.where(program.equality, abs(misses), misses)[~program.tight] > _NEAR).any()

    def _watch(self, due: int | None) -> None:
        """Set the step of the next check. With none to come, the slice joins the other rows."""
        self._due = due
        for name, feed in self._feeds.items():
            feed.leave_out(None if due is None else self._slices[name])

    def _close(self, effort: float, fastest: float = 1) -> None:
        """Go back to the best check, for a last stage on all rows. `effort` is its steps times its first rate."""
        stepper, planned = self._stepper, self._planned
        assign(self._tensors, self.weights)
        stepper.multipliers.trend.zero_()
        stepper.multipliers.calibrate(stepper.multipliers.natural, self.multipliers)
        steps = min(LONGEST_SPAN * math.ceil(max(effort, _CLOSING) / LONGEST_SPAN), planned.length)
        maturity = planned.maturity(self.best_step)
        stepper.schedule = planned.stage(stepper.done, steps, min(effort / steps, fastest), maturity)
        self._watch(None)

    @torch.no_grad()
    def _measure(self) -> Tensor:
        # A table that is too small to give a slice is measured on its own rows.
        rows = {name: np.flatnonzero(each if each.any() else ~each) for name, each in self._slices.items()}
        count = math.ceil(max(map(len, rows.values())) / self._chunk)
        batches = (
            {
                name: self._feeds[name].source.at(each[part % len(each) :: count])
                for name, each in rows.items()
            }
            for part in range(count)
        )
        with evaluating(self._models.values()):
            quantities = self._stepper.estimator.over(batches, self._models)
        Processes.current().share(quantities)
        return quantities
