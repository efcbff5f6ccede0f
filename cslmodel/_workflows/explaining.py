"""`Problem.explain`: whether a problem is convex, and which backend would take it."""

from typing import Any

from cslmodel._compiler.unbound import stand_in_reason
from cslmodel._language.constraints import Statement
from cslmodel._language.nodes import distributions
from cslmodel._language.printing.text import statement_text
from cslmodel.backends._choice import refusal
from cslmodel.backends._options import Cvxpy, Newton

from .solving import prepare

_MERITS = {
    "newton": "it is the fastest for linear models",
    "cvxpy": "it can prove the optimum of any convex problem",
    "torch": "it takes any differentiable problem, though it proves no optimum",
}


class Explanation(str):
    """Text that a notebook or a prompt shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def explain(statement: Statement, data: Any) -> Explanation:
    lines = [statement_text(statement), ""]
    if data is None and distributions(statement.roots):
        reason, certain = stand_in_reason(statement)
        if reason is None:
            lines += ["Convex: yes.", "Backend: newton or cvxpy. Pass the data to see which."]
        elif certain:
            lines += [f"Convex: no; {reason}.", "Backend: torch, or newton for rates of a linear model."]
        else:
            lines += [
                f"Convex: it depends on the signs of the data; {reason}.",
                "Backend: pass the data to see.",
            ]
        return Explanation("\n".join(lines))
    program, samplers = prepare(statement, data)
    lines.append(f"Convex: no; {program.not_convex}." if program.not_convex else "Convex: yes.")
    chosen, passed_over = "torch", []
    for options in (Newton(), Cvxpy()):
        if (why_not := refusal(options, program, sampled=bool(samplers))) is None:
            chosen = options.name
            break
        known = options.name == "cvxpy" and program.not_convex
        passed_over.append(
            f"  Not {options.name}, as {'it is not known to be convex' if known else why_not}."
        )
    rows = [f"{len(table):,} rows of {name!r}" for name, table in program.binding.tables.items()]
    lines += [f"Backend: {chosen}, as {_MERITS[chosen]}.", *passed_over]
    lines.append(f"Size: {', '.join([*rows, f'{len(program.rows):,} signed constraint rows'])}.")
    return Explanation("\n".join(lines))
