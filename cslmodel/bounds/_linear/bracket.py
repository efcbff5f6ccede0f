"""The duality gap of a convex problem, from bounds on both sides of the population's optimum P*. It is our own.

From below, P* has the bound of `optimality`, with multipliers from the first half and rows from the second. From
above, it is at most the objective of any model that is feasible in the population, so models trained on the first half
to ever tighter limits are tested on the second. Each side spends half of delta.

P* is that of the shipped encoding, which all the rows fitted. The lower bound therefore relaxes whatever depends on
the scaling, and the upper one rewrites its models in that encoding.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from cslmodel import _atoms as atoms
from cslmodel._atoms import Interval
from cslmodel._compiler.analysis import population_facts
from cslmodel._compiler.program import Program
from cslmodel._compiler.quotients import row_unit
from cslmodel._compiler.simplify import simplified
from cslmodel._compiler.trained import Trained
from cslmodel._data import Table
from cslmodel._display.notes import advised
from cslmodel._errors import CslError, DataError
from cslmodel._evaluation.evaluator import means_in
from cslmodel._language import ops
from cslmodel._language.constraints import Statement
from cslmodel._language.distributions import declarations
from cslmodel._language.nodes import Node, constant, node, rewrite, walk
from cslmodel._language.owners import Owner
from cslmodel._models.parameters import Parameters

from .._claims.formulas import Rule
from .._claims.reading import Claim
from .._claims.verdicts import Levels, judged, never_holds, obstacle
from .._heldout import lagrangian
from .._heldout.certify import as_tested, measured, roots_of
from .._heldout.ladder import Forecast, ladder, tightened
from .._heldout.optimality import draws_for, least_of
from .._report import BECAUSE, Row
from .._theory.uniform import NO_OTHER_LEVEL
from .halves import Fit, Halves
from .rewriting import in_encoding
from .scores import reads_fitted_features

NAME = "duality_gap"
_METHOD = "bracket on two halves"
#: The z of each rung. Half of the rows overfit more, so the ladder starts higher than a certificate's.
_RUNGS = np.array([4.0, 3, 2, 1, 0])
#: A normal column's deviation on n of 2n rows is off by 0.5 / sqrt(n) of itself. This allows for heavier tails.
_RESCALING = 2.0
_FOR_OTHER_MODELS = "declared: The loss_bound holds for the models that were trained on half of the rows too."


def undetermined(reason: str) -> Row:
    return Row(name=NAME, lower=0.0, verdict="undetermined", note=reason)


def duality_gap(halves: Halves, value: float, declared: Mapping[str, Interval], delta: float) -> Row:
    """Bound the distance from the training optimum, `value`, to the population's."""
    trained = halves.trained
    if reason := _refusal(trained):
        return undetermined(reason)
    sign, bracket = -1 if trained.statement.maximize else 1, _Bracket(halves, declared, delta)
    try:
        draws = draws_for(delta)
        above = bracket.from_above()
        below, assumptions = bracket.from_below(draws)
    except CslError as error:
        return undetermined(f"The optimum could not be bracketed.{BECAUSE}{error}")
    gap = float(max(sign * value - below, above - sign * value, 0))
    ends = sorted([sign * below, sign * above])
    note = f"The population's optimum is between {ends[0]:.4g} and {ends[1]:.4g}; training gave {value:.4g}."
    is_vacuous = gap >= abs(value) > 0
    return Row(
        name=NAME,
        lower=0.0,
        upper=gap,
        method=_METHOD,
        count=len(halves.table) - halves.middle,
        note=note + " Vacuous in practice: it is larger than the objective itself." * is_vacuous,
        assumptions=(
            *assumptions,
            *[NO_OTHER_LEVEL] * bool(bracket.encodings),
            *[_FOR_OTHER_MODELS] * any(math.isfinite(d.high) for d in declared.values()),
        ),
        vacuous=is_vacuous,
    )


def _refusal(trained: Trained) -> str | None:
    if reason := lagrangian.refusal(trained):
        return reason
    if trained.status != "optimal":
        return advised(
            "The training value is the dual's only at a proved optimum of the limits as written.",
            "Use optimality.",
        )
    statement, encoded = simplified(trained.statement), _encodings_by_model(trained.statement)
    if reads_fitted_features(statement.roots, trained.memory):
        return advised(
            "The rows decided the features, as with knots or pooled levels.",
            "Use optimality, on held-out rows.",
        )
    is_shifted = any(len(inputs) > 1 or not model.has_intercept for model, inputs in encoded.items())
    if is_shifted or _reads_weights(means_in([statement.objective]), encoded):
        return advised(
            "The loss depends on how the rows scaled the features.", "Use optimality, on held-out rows."
        )
    return None


def _encodings_by_model(statement: Statement) -> dict[Owner, set[ops.Encoding | None]]:
    """Find what each trained model that reads features is called on. None stands for any other input."""
    found: dict[Owner, set[ops.Encoding | None]] = {}
    for each in walk(statement.roots):
        if isinstance(each.op, ops.Call) and each.op.model.trainable:
            source = each.args[0].op
            found.setdefault(each.op.model, set()).add(
                source.encoding if isinstance(source, ops.Features) else None
            )
    return {model: inputs for model, inputs in found.items() if inputs != {None}}


def _reads_weights(roots: list[Node], models: Mapping[Owner, object]) -> bool:
    """Whether these nodes read the weights of one of the models other than through its scores."""
    return any(
        isinstance(each.op, ops.OfModel) and not isinstance(each.op, ops.Call) and each.op.model in models
        for each in walk(roots)
    )


class _Bracket:
    """The two bounds on P*, for a problem turned into a minimisation. Each raises where it has none."""

    def __init__(self, halves: Halves, declared: Mapping[str, Interval], delta: float) -> None:
        self.halves, self.trained, self.declared, self.delta = halves, halves.trained, declared, delta
        self.subjects = as_tested(self.trained, None)
        self.draws = declarations(self.trained.statement.roots)
        found = _encodings_by_model(self.trained.statement)
        self.encodings = {model: encoding for model, (encoding,) in found.items() if encoding}

    def from_above(self) -> float:
        """A rung errs if it is infeasible and passes, or feasible and its objective's bound fails: never both."""
        side, rungs = -1 if self.trained.statement.maximize else 1, list(self._rungs())
        level, least = self.delta / 2 / max(len(rungs), 1), math.inf
        failure = DataError(
            "no model trained on half of the rows was shown, on the other half, to meet every limit. "
            "Supply more rows, or a smaller loss_bound for each constraint."
        )
        for fit in rungs:
            try:
                (objective, *claims), rule = self._claims(self._as_shipped(fit), self.halves.second)
            except DataError as error:  # as when it passes loss_bound on these rows
                failure = error
                continue
            levels = Levels(level, level, level)
            # These models are as the solver left them, on either side of a limit on the parameters that binds.
            allowed = {
                each.name: fit.judgement.tolerances[each.rows].max() for each in fit.program.requirements
            }
            rows = (judged(each, rule, levels, allowed[each.reader.name]) for each in claims)
            if all(row.verdict == "holds" for row in rows):
                least = min(least, side * objective.formula.bound(side, level, rule))
        if least == math.inf:
            raise failure
        return least

    def from_below(self, draws: int) -> tuple[float, tuple[str, ...]]:
        """Give the bound, and what it assumes."""
        halves, anchor, relaxed = self.halves, self.halves.anchor, self._relaxed()
        evaluator, standings = anchor.judgement.evaluator, dict(self.trained.standings)
        evaluator.summarise(means_in([root for root in relaxed.roots if root.distribution is None]))
        for each in anchor.program.requirements:
            duals = np.reshape(anchor.outcome.multipliers[each.rows], each.layout).sum(axis=0)
            prices = (row_unit(each.comparison, evaluator) * duals).sum(axis=1).tolist()
            multiplier = prices[0] if each.groups is None else dict(zip(each.groups, prices, strict=True))
            if each.name in standings:
                standings[each.name] = replace(standings[each.name], multiplier=multiplier)
        # The shipped encoding has every level of the second half, and the shipped weights are only where solves start.
        priced = replace(
            self.trained,
            statement=relaxed,
            standings=standings,
            statistics=evaluator.summaries,
            rows={halves.distribution: halves.middle},
        )
        binding = priced.bind(roots_of(self.subjects), halves.second)
        found = lagrangian.RowLagrangian(priced, binding, self.draws[halves.distribution], self.declared)
        minima = halves.progress(found.minima(draws, halves.seed), "Bounding the optimum", draws)
        if (least := least_of(minima, self.delta / 2)) == -math.inf:
            raise DataError(found.obstacle)
        return least, found.assumptions

    def _claims(self, trained: Trained, tables: Mapping[str, Table]) -> tuple[list[Claim], Rule]:
        return measured(
            trained.bind(roots_of(self.subjects), tables), self.draws, self.subjects, self.declared
        )

    def _rungs(self) -> Iterator[Fit]:
        """Train the candidates, from the first half alone."""
        halves, anchor = self.halves, self.halves.anchor
        binding, level = anchor.program.binding, self.delta / 2 / len(_RUNGS)
        own = replace(self.trained, memory=binding.memory, parameters=anchor.outcome.parameters)
        claims, rule = self._claims(own, binding.tables)
        claims = [claim for claim in claims if claim.reader.means]
        for claim in claims:
            written = self.trained.statement.constraints.get(claim.reader.name)
            if written is not None and written.per_row:
                raise DataError("no number of rows shows that a model meets an always.")
            if reason := never_holds(claim) or obstacle(claim, rule, level):
                raise DataError(reason)
        held = {halves.distribution: len(halves.table) - halves.middle}
        forecasts = [Forecast.of(claim, rule, level, held) for claim in claims if claim.sense]
        start = replace(anchor.program, binding=replace(binding, parameters=anchor.outcome.parameters))
        start, first = self._with_room_to_rescale(start)
        for rung in halves.progress(ladder(forecasts, _RUNGS) or [np.zeros(0)], "Tightening the limits"):
            if all(each.claim.margin >= step for each, step in zip(forecasts, rung, strict=True)):
                yield first  # the anchor already meets this rung, and so every later one
                return
            try:
                yield halves.solved(tightened(start, forecasts, rung))
            except CslError:
                continue

    def _with_room_to_rescale(self, program: Program) -> tuple[Program, Fit]:
        """Tighten the limits on encoded weights, which are tested in the shipped scaling, and give the answer then."""
        room = np.zeros(len(program.rows))
        for each in program.requirements:
            if each.comparison.sense != "==" and _reads_weights(each.comparison.roots, self.encodings):
                room[each.rows] = (
                    _RESCALING / math.sqrt(self.halves.middle) * abs(program.rows.constant[each.rows])
                )
        if not room.any():
            return program, self.halves.anchor
        program = replace(program, rows=replace(program.rows, constant=program.rows.constant + room))
        return program, self.halves.solved(program)

    def _as_shipped(self, fit: Fit) -> Trained:
        """Rewrite a model of the first half in the shipped encoding, where the regulariser is measured."""
        parameters: Parameters = dict(fit.outcome.parameters)
        for model, encoding in self.encodings.items():
            encoders = fit.program.binding.memory.encoders[encoding], self.trained.memory.encoders[encoding]
            values = parameters[model.name]
            weights, intercept = values.arrays()
            arrays = in_encoding(weights, intercept, *encoders, self.halves.table)
            parameters = {**parameters, model.name: values.with_arrays(arrays)}
        return replace(self.trained, parameters=parameters)

    def _relaxed(self) -> Statement:
        """Drop the limits on encoded weights, and whatever part of the regulariser the scaling could change."""
        statement, lowered = simplified(self.trained.statement), {}
        for term, weight in lagrangian.objective_sum(self.trained).others.items():
            if _reads_weights([term], self.encodings):
                lowered[term] = self._unscaled_part(term, weight)
        (objective,) = rewrite([statement.objective], lambda old, _: lowered.get(old))
        kept = {
            name: each
            for name, each in statement.constraints.items()
            if not _reads_weights(list(each.roots), self.encodings)
        }
        return Statement(objective, statement.maximize, kept)

    def _unscaled_part(self, term: Node, weight: float) -> Node:
        """Give a term that adds no more than this one: a norm of the unscaled weights, or else its least value."""
        source = term.args[0].op if term.args else None
        if (
            weight > 0
            and isinstance(term.op, atoms.Norm | atoms.SumSquares)
            and isinstance(source, ops.Weights)
        ):
            encoding = self.encodings[source.model]
            encoder = self.trained.memory.encoders[encoding]
            is_unscaled = np.zeros(self.trained.shapes.get(term.args[0], (1,)))
            for column in encoder.columns:
                (_, place), *others = encoder.reading(column)
                # A second feature of one column marks its holes, which the rows' mean fills.
                is_unscaled[..., place] = column in encoder.levels or not (encoding.standardize or others)
            return node(term.op, node(atoms.Multiply(), constant(is_unscaled), term.args[0]))
        facts = population_facts(self.trained.bind([term], {}), [term], fixed=False)
        if not math.isfinite(end := facts[term].range.low if weight > 0 else facts[term].range.high):
            raise DataError(
                advised("the objective has a term in the encoded weights with no floor.", "Use optimality.")
            )
        return constant(end)
