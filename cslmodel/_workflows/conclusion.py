"""From a backend's outcome to the record of a solve: status, standings and multipliers in the user's terms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import aligned
from cslmodel._compiler.judging import Judgement, judge
from cslmodel._compiler.program import PerRow, Program, Requirement
from cslmodel._compiler.provenance import dependence, fingerprints, in_sample
from cslmodel._compiler.quotients import row_unit
from cslmodel._compiler.simplify import simplified
from cslmodel._compiler.trained import Standing, Trained
from cslmodel._display.notes import advised, sentences
from cslmodel._errors import warn
from cslmodel._evaluation.evaluator import Evaluator, means_in
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.distributions import declarations
from cslmodel._language.nodes import find, walk
from cslmodel._results.queries import as_user_value
from cslmodel.backends._interface import Outcome, Run

from .cautions import cautions, miss

_TOO_GOOD = advised(
    "Its scores look better on those rows than on new ones, so the limits may not hold on new rows.",
    "Solve on rows that it has not seen.",
)


def conclude(
    statement: Statement,
    program: Program,
    outcome: Outcome,
    backend: str,
    run: Run,
    judgement: Judgement | None = None,
    *,
    quiet: bool = False,
) -> Trained:
    """Judge the outcome, if that is not done, and warn about what deserves it."""
    memory = program.binding.memory
    program = outcome.program or program
    judgement = judgement or judge(program, outcome.parameters, tol=outcome.tol, seed=run.seed, final=True)
    written = simplified(statement)
    means = means_in([root for root in written.roots if root.distribution is None])
    judgement.evaluator.summarise(means)
    found = {
        each.name: _standing(each, written.constraints[each.name], outcome, judgement)
        for each in program.requirements
        if each.name not in program.centres
    }
    found |= {each.name: _row_standing(each, outcome, judgement) for each in program.per_row}
    standings = {name: _unfolded(found[name], each) for name, each in statement.constraints.items()}
    convex = program.not_convex is None and not run.samplers
    optimal = outcome.proved and convex and math.isfinite(judgement.objective)
    misses = [miss(name, statement.constraints[name], standings[name]) for name in judgement.missed]
    broken = ["The solution breaks its constraints.", *misses, *outcome.notes, *outcome.reasons]
    warnings: list[str] = [sentences(*broken)] if misses else []
    if not math.isfinite(judgement.objective):
        warnings.append(
            advised(
                f"The objective is {judgement.objective} at the solution.",
                "Keep the arguments of log, sqrt and / in range.",
            )
        )
    warnings += cautions(written, judgement.evaluator, standings)
    reused = _in_sample(program)
    warnings += [sentences(reason, _TOO_GOOD) for reason in reused.values()]
    for message in () if quiet else warnings:
        warn(message)
    return Trained(
        statement=statement,
        parameters={name: value for name, value in outcome.parameters.items() if name not in program.centres},
        memory=memory,
        status="violated" if misses else "optimal" if optimal else "feasible",
        value=(-judgement.objective if statement.maximize else judgement.objective) + 0.0,
        standings=standings,
        statistics={each: judgement.evaluator.summaries[each] for each in means},
        shapes={each: shape for each in walk(written.roots) if (shape := program.binding.shapes[each])},
        rows={name: len(table) for name, table in program.binding.tables.items()},
        fingerprints=tuple(dict.fromkeys([*outcome.fingerprints, *fingerprints(program)])),
        dependence=_dependence(program) | reused,
        sampled=tuple(run.samplers),
        convex=convex,
        backend=backend,
        seed=run.seed,
        history=tuple(outcome.history),
        notes=(
            *warnings,
            *(() if misses else outcome.notes),
            *_limits_of_status(written, sampled=bool(run.samplers)),
        ),
    )


def _in_sample(program: Program) -> dict[str, str]:
    """The training tables that a frozen model has seen. They are no independent draws for its scores."""
    roots, tables = program.statement.roots, program.binding.tables
    found = {name: in_sample(roots, tables[name], draws) for name, draws in declarations(roots).items()}
    return {name: f"The training table {each[0]}." for name, each in found.items() if each}


def _dependence(program: Program) -> dict[str, str]:
    roots = program.statement.roots
    reasons = {
        name: dependence(roots, program.binding.tables[name], draws)
        for name, draws in declarations(roots).items()
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _limits_of_status(statement: Statement, *, sampled: bool) -> Sequence[str]:
    roots = [root for each in statement.constraints.values() for root in each.roots]
    remarks = {
        ops.WorstCase: "for the attack as stated; a stronger one may find worse.",
        ops.Sup: "for the adversary as trained; a better one may exist.",
        ops.Noise: "for one draw of the noise.",
    }
    found = [f"The status is {remark}" for kind, remark in remarks.items() if find(roots, kind)]
    found += [
        f"The objective is {remarks[kind]}"
        for kind in (ops.WorstCase, ops.Sup)
        if find([statement.objective], kind)
    ]
    return found + ["The figures are for rows drawn with the final model, so they are estimates."] * sampled


def _standing(each: Requirement, written: Comparison, outcome: Outcome, judgement: Judgement) -> Standing:
    rows, tolerances = judgement.rows[each.rows], judgement.tolerances[each.rows]
    beyond = (np.abs(rows) if written.sense == "==" else rows) - tolerances
    worst = int(np.argmax(beyond))  # NaN, if there is one
    _, group, entry = np.unravel_index(worst, each.layout)
    groups = each.layout[1]
    sides = aligned(*judgement.evaluator.values([written.left, written.right]))
    left, right = (
        float(np.broadcast_to(side, (groups, *each.shape)).reshape(groups, -1)[group, entry])
        for side in sides
    )
    counts = [judgement.evaluator.summaries[mean].count.min() for mean in means_in([written.excess])]
    duals = np.array(outcome.multipliers[each.rows], dtype=float)
    prices = row_unit(each.comparison, judgement.evaluator) * duals.reshape(each.layout).sum(0)
    return Standing(
        met=each.name not in judgement.missed,
        left=left,
        right=right,
        group=None if each.groups is None else each.groups[group],
        tolerance=float(tolerances[worst]),
        rows=int(min(counts)) if counts else None,
        multiplier=as_user_value(prices.reshape(groups, *each.shape), each.groups),
        duals=duals,
    )


def _unfolded(standing: Standing, written: Comparison) -> Standing:
    """Give each entry whose limit is infinite its multiplier of 0."""
    if (finite := written.finite) is None:
        return standing
    if not finite.any():  # its other side was not measured
        sides = (side.op for side in (written.left, written.right))
        left, right = (float(op.array.max()) if isinstance(op, ops.Constant) else math.nan for op in sides)
        standing = replace(standing, left=left, right=right)

    def full(multiplier: Any) -> Any:
        values = np.zeros(finite.shape)
        values[finite] = multiplier
        return values if finite.shape else 0.0

    prices = standing.multiplier
    by_group = isinstance(prices, dict)
    return replace(
        standing, multiplier={key: full(prices[key]) for key in prices} if by_group else full(prices)
    )


def _row_standing(each: PerRow, outcome: Outcome, judgement: Judgement) -> Standing:
    values, tolerance = judgement.per_row[each.name]
    worst = int(np.argmax(values))
    binding = judgement.evaluator.binding
    one_row = binding.on({each.distribution: binding.tables[each.distribution].take([worst])})
    evaluator = Evaluator(one_row, outcome.parameters)
    sides = np.broadcast_arrays(
        *aligned(*evaluator.rows([each.comparison.excess, *each.comparison.excess.args]))
    )
    entry = int(np.argmax(sides[0]))
    # The limit comes from this row alone, and the other side from the judge's own value, noise and all.
    if each.comparison.sense == "<=":
        right = float(sides[2].ravel()[entry])
        left = right + float(values[worst])
    else:
        right = float(sides[1].ravel()[entry])
        left = right - float(values[worst])
    duals = np.array(outcome.per_row.get(each.name, np.zeros(len(values))), dtype=float)
    count = len(values) if each.mask is None else int(each.mask.sum())
    return Standing(each.name not in judgement.missed, left, right, None, tolerance, count, duals, duals)
