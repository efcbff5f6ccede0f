"""The duality gap of a solved problem, with each constant derived, declared or estimated."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cslmodel._atoms.facts import times
from cslmodel._compiler.analysis import lipschitz as lipschitz_of
from cslmodel._compiler.analysis import population_facts
from cslmodel._compiler.simplify import simplified
from cslmodel._compiler.trained import Trained
from cslmodel._display.notes import advised, sentences
from cslmodel._language.models import owners
from cslmodel._language.printing.text import describe

from .._claims.formulas import Mean
from .._claims.reading import Claim
from .._report import Row
from .room import lack_of_room
from .theorem import gap_parts
from .uniform import UniformReader, sensitivity

Reading = tuple[UniformReader, Claim]


class Gap:
    """The duality gap's rows. Each constant is the worst over the objective and the signed constraint rows."""

    def __init__(
        self,
        trained: Trained,
        readings: Sequence[Reading],
        nu: float | None,
        lipschitz: float | None,
        lambda_norm: float | None,
    ) -> None:
        self.trained, self.readings = trained, readings
        self.readers = list(dict.fromkeys(reader for reader, _ in readings))
        self.lacks = [lack for reader in self.readers for lack in reader.lacks]
        self.assumptions = [each for reader in self.readers for each in reader.assumptions]
        self.assumptions.append(
            "declared: Some model meets every constraint in the population with room to spare."
        )
        self.lambda_norm = self._lambda_norm(lambda_norm)
        self.distance = self._distance(nu, lipschitz)

    def row(self, theorem: str) -> Row:
        row = Row(name=f"duality_gap_{theorem}", lower=0.0, method=f"Chamon et al., {theorem}")
        if reason := self._void(theorem):
            return replace(row, verdict="undetermined", note=reason)
        if self.lacks:
            return replace(row, verdict="undetermined", note=sentences(*dict.fromkeys(self.lacks)))
        epsilons = {
            mean: each.epsilon[theorem] for reader in self.readers for mean, each in reader.uniforms.items()
        }
        epsilon = max(sensitivity(claim.formula, epsilons.__getitem__) for _, claim in self.readings)
        approximation, sampling = gap_parts(self.distance, epsilon, self.lambda_norm, theorem)
        note = f"Approximation {approximation:.4g} + sampling {sampling:.4g}."
        objective, claim = self.readings[0]
        vacuity = ""
        if objective.means and approximation + sampling >= objective.possible(claim.formula).width:
            vacuity = " Vacuous: it is wider than the objective's whole range."
        elif approximation + sampling >= abs(self.trained.value) > 0:
            vacuity = " Vacuous in practice: it is larger than the objective itself."
        assumptions = self.assumptions
        if not self._is_convex():
            assumptions = [
                *assumptions,
                "declared: The inputs have no atoms, as the 2023 form needs without convexity.",
            ]
        counts = [each.count for reader in self.readers for each in reader.uniforms.values()]
        return replace(
            row,
            upper=approximation + sampling,
            count=min(counts, default=None),
            note=note + vacuity,
            vacuous=bool(vacuity),
            assumptions=tuple(dict.fromkeys(assumptions)),
        )

    def _void(self, theorem: str) -> str | None:
        """Why the theorem does not apply, whatever is declared."""
        for reader, claim in self.readings:
            written = self.trained.statement.constraints.get(reader.name)
            is_affine = (
                math.isfinite(sensitivity(claim.formula, lambda _: 1)) and not reader.has_trained_weights
            )
            if not is_affine or (written is not None and written.per_row):
                return f"The theorem is for limits on sums of means, and {reader.name!r} is of another form."
        if self._lack_of_room:
            return f"The theorem needs a model that meets every limit with room to spare, and {self._lack_of_room}."
        if theorem == "2020" and not self._is_convex():
            return "It needs losses that are convex in the model's output; the 2023 form does not."
        return None

    @cached_property
    def _lack_of_room(self) -> str | None:
        if broken := [name for name, each in self.trained.standings.items() if not each.met]:
            return f"the best that was found breaks {broken[0]!r}"
        return lack_of_room(self.readings, simplified(self.trained.statement).constraints)

    def _is_convex(self) -> bool:
        """Whether the problem is convex in the models' outputs."""
        if self.trained.convex:
            return True
        facts = {
            reader: population_facts(reader.binding, reader.means, fixed=False, scores_affine=True)
            for reader in self.readers
        }
        for reader, claim in self.readings:
            sides = claim.sides if claim.sense else (-1,) if self.trained.statement.maximize else (1,)
            for mean, trend in claim.formula.directions.items():
                bend = facts[reader][reader.uniforms[mean].node].curvature
                pushes = {side * trend for side in sides}  # 1 where the mean is held down, 0 where both ways
                if (max(pushes) >= 0 and not bend.convex) or (min(pushes) <= 0 and not bend.concave):
                    return False
        return True

    def _lambda_norm(self, declared: float | None) -> float:
        if declared is not None:
            self.assumptions.append(f"declared: The multipliers' 1-norm is at most {declared:.4g}.")
            return declared
        found = sum(float(np.abs(each.duals).sum()) for each in self.trained.standings.values())
        self.assumptions.append(f"estimated: The multipliers' 1-norm is the solver's, {found:.4g}.")
        return found

    def _distance(self, nu: float | None, lipschitz: float | None) -> float:
        """L nu: how far any row can move between a function and the model nearest to it."""
        models = owners(self.trained.statement.roots)
        if nu is None and self.trained.convex and all(m.linear or not m.trainable for m in models):
            self.assumptions.append("derived: nu = 0, as the optimum is taken over linear models alone.")
            return 0.0
        if nu is None:
            self.lacks.append(
                advised("How closely the models approximate any function cannot be estimated.", "Pass nu.")
            )
            return math.inf
        self.assumptions.append(f"declared: nu = {nu:g}.")
        if nu == 0:
            return 0.0
        return nu * max(self._lipschitz(reader, claim, lipschitz) for reader, claim in self.readings)

    def _lipschitz(self, reader: UniformReader, claim: Claim, declared: float | None) -> float:
        def constant(mean: Mean) -> float:
            uniform = reader.uniforms[mean]
            value = uniform.node.args[0]
            found = lipschitz_of(value, reader.facts) if declared is None else declared
            if math.isinf(found):
                self.lacks.append(
                    advised(f"{describe(value, 70)} has no known Lipschitz constant.", "Pass lipschitz.")
                )
            elif declared is None:
                self.assumptions.append(
                    f"derived: {describe(value, 70)} is {found:.4g}-Lipschitz in the scores."
                )
            else:
                self.assumptions.append(f"declared: The losses are {found:.4g}-Lipschitz in the scores.")
            share = uniform.count / self.trained.rows[mean.scope.distribution]
            if share < 1:
                self.assumptions.append("estimated: In a group, nu is divided by the group's training share.")
            return times(found, 1 / share if share else math.inf)

        return sensitivity(claim.formula, constant)
