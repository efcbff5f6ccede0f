"""`Problem.explain`: whether a problem is convex, and which backend would take it."""

from itertools import takewhile
from typing import Any

from cslmodel._compiler.program import Program
from cslmodel._compiler.unbound import stand_in_reason
from cslmodel._language.constraints import Statement
from cslmodel._language.nodes import distributions
from cslmodel._language.printing.text import statement_text
from cslmodel.backends._choice import in_order, refusal

from .solving import prepare


class Explanation(str):
    """Text that a notebook or a prompt shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def explain(statement: Statement, data: Any) -> Explanation:
    lines = [statement_text(statement), ""]
    if data is None and distributions(statement.roots):
        reason, certain = stand_in_reason(statement)
        verdict = f"no; {reason}" if certain else f"it depends on the signs and values of the data; {reason}"
        lines += [f"Convex: {verdict if reason else 'yes'}.", "Backend: pass the data to see."]
        return Explanation("\n".join(lines))
    program, samplers = prepare(statement, data)
    lines.append(f"Convex: no; {program.not_convex}." if program.not_convex else "Convex: yes.")
    lines += _choice(program, sampled=bool(samplers))
    rows = [f"{len(table):,} rows of {name!r}" for name, table in program.binding.tables.items()]
    lines.append(f"Size: {', '.join([*rows, f'{len(program.rows):,} signed constraint rows'])}.")
    return Explanation("\n".join(lines))


def _choice(program: Program, *, sampled: bool) -> list[str]:
    """Lines on the backend that "auto" tries first, and on those that it passes over."""
    reasons = {each: refusal(each, program, sampled=sampled) for each in in_order(program)}
    chosen = next((each for each, reason in reasons.items() if reason is None), None)
    lines = [f"Backend: {chosen.name}, as {chosen.merit}." if chosen else "Backend: none."]
    passed = dict(takewhile(lambda pair: pair[1], reasons.items()))
    for backend in reasons:
        if reason := passed.get(backend) or backend.reluctance(program):
            lines.append(f"  Not {backend.name}, as {reason.removesuffix(f': {program.not_convex}')}.")
    return lines
