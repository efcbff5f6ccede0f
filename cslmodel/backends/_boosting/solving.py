"""One solve: choose the size of the model, boost, and land on the limits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from cslmodel._compiler.program import Program
from cslmodel._display.notes import advised
from cslmodel.backends._interface import Outcome, Run, asks_to_stop

from .descent import RECENT, Descent
from .landing import land
from .planning import Plan, planned
from .scores import Scores

#: How often a run that misses a limit goes on for `RECENT` more rounds.
_TRIES = 25
#: After this many of those tries, the rows that must change sides are taken to be beyond the reach of sigmoids.
_SIGMOID_TRIES = 5
#: A landing that leaves this share of its limits unused is tried again too, up to so many times.
_LOOSE, _LOOSE_TRIES = 0.08, 2
_MISSED = (
    "No trees that boosting found meet the limits, in {rounds:,} rounds. They may be impossible for trees on these "
    "features."
)


class _StoppedError(Exception):
    """The callback asked to stop."""


def solve(program: Program, options: Mapping[str, Any], run: Run) -> Outcome:
    # With verbose=None, tqdm draws only on a terminal or in a notebook.
    hidden = None if run.verbose is None else not run.verbose
    with np.errstate(all="ignore"), tqdm(disable=hidden, leave=bool(run.verbose), unit="round") as bar:
        return _Solver(Scores(program, options, run.seed), run, bar).outcome()


class _Solver:
    def __init__(self, space: Scores, run: Run, bar: "tqdm[Any]") -> None:
        self._space, self._run, self._bar = space, run, bar
        self._rows = slice(1, 1 + len(space.program.rows))
        self._history: list[Mapping[str, Any]] = []
        self._prices = np.zeros(len(space.system.constants))
        self._prices[0] = 1
        for each in space.program.requirements:
            self._prices[self._rows][each.rows] = run.duals.get(each.name, 0.0)
        self._descent: Descent | None = None

    def outcome(self) -> Outcome:
        try:
            plan = planned(self._space, self._prices, self._run.seed, self._bar.update)
            self._descent = descent = Descent(self._space, plan.sizes, self._prices, plan.held)
            self._boost(descent, plan)
            return self._landed(descent, plan)
        except (_StoppedError, KeyboardInterrupt) as stop:
            if self._descent is None:
                raise
            return Outcome(
                self._descent.parameters(),
                self._descent.steering.prices[self._rows],
                history=self._history,
                notes=[f"Boosting was stopped after {len(self._descent.rounds):,} rounds."],
                stopped=True,
                interrupted=isinstance(stop, KeyboardInterrupt),
            )

    def _boost(self, descent: Descent, plan: Plan) -> None:
        rounds = plan.rounds
        if rounds is None:
            while not plan.has_peaked(descent.gains, descent.settled):
                self._round(descent)
            rounds, descent.held = plan.with_all_rows(len(descent.rounds)), None
        self._bar.total = self._bar.n + rounds - len(descent.rounds)
        while len(descent.rounds) < rounds or (
            descent.settled == len(descent.rounds) - 1 and not plan.is_fixed
        ):
            self._round(descent)

    def _landed(self, descent: Descent, plan: Plan) -> Outcome:
        planned_rounds, steering = len(descent.rounds), descent.steering
        best: tuple[float, bool, float] | None = None
        for tries in range(_TRIES):
            for _ in range(RECENT if tries else 0):
                self._round(descent)
            landing = land(descent)
            rank = landing.rank[0], bool(landing.unused > _LOOSE), landing.rank[1]
            if best is None or rank < best:
                best, prices, rounds = rank, steering.prices, len(descent.rounds)
                parameters = descent.parameters(landing.moves, landing.point.theta)
            if best[0] == 0 and (not best[1] or plan.is_fixed or tries >= _LOOSE_TRIES):
                break
            steering.aim_deeper(landing.point)
            descent.is_convex |= tries >= _SIGMOID_TRIES
        is_longer = plan.is_fixed and rounds > planned_rounds
        notes = [
            f"Boosting took {rounds:,} rounds, and not {planned_rounds:,}, for the sake of the limits."
        ] * is_longer
        return Outcome(
            parameters,
            prices[self._rows],
            history=self._history,
            notes=notes,
            reasons=[advised(_MISSED.format(rounds=len(descent.rounds)), "otherwise try more leaves.", ";")],
        )

    def _round(self, descent: Descent) -> None:
        descent.step()
        values, rows = descent.point.values, self._rows
        entry = self._space.program.record(
            len(descent.rounds), values[0], values[rows], descent.steering.prices[rows]
        )
        self._history.append(entry)
        if not self._bar.disable:
            least = {"slack": min(entry["slack"].values())} if entry["slack"] else {}
            self._bar.set_postfix({"objective": entry["objective"], **least}, refresh=False)
            self._bar.update()
        if self._run.callback is not None and asks_to_stop(self._run.callback(entry)):
            raise _StoppedError
