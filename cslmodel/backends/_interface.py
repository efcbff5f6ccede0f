"""What a backend is given and what it gives back.

A backend is a package with `solve(program, options, run) -> Outcome`; `_choice` says which programs each takes.
It never states a status: the compiler's judge does, from the parameters.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.program import Program
from cslmodel._data import Fingerprint
from cslmodel._models.parameters import Parameters

#: It gets each entry of the history as it is made, and stops the solve by returning True.
Callback = Callable[[Mapping[str, Any]], bool | None]
Sampler = Callable[..., Any]


def asks_to_stop(answer: object) -> bool:
    """Whether a callback's answer is True, as Python, NumPy or torch has it. A count from `file.write` is not."""
    return answer is True or (str(getattr(answer, "dtype", "")) in ("bool", "torch.bool") and bool(answer))


@dataclass(frozen=True)
class Run:
    """The arguments of `solve`. The starting point is `program.binding.parameters`."""

    seed: int = 0
    #: The starting point comes from an earlier solution.
    warm: bool = False
    #: That solution's multipliers, for the constraints whose names and rows match.
    duals: Mapping[str, Array] = field(default_factory=dict)
    callback: Callback | None = None
    verbose: bool | None = None
    #: By distribution. The program is bound to a first draw of each.
    samplers: Mapping[str, Sampler] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Outcome:
    parameters: Parameters
    #: One for each row of the program, such that the Lagrangian is `objective + multipliers @ rows`.
    multipliers: Array
    #: For each `always`, one per row of its table, such that the Lagrangian gains `multipliers @ values`.
    per_row: Mapping[str, Array] = field(default_factory=dict)
    #: The problem is convex and the optimality conditions were checked. Feasibility is the judge's to say.
    proved: bool = False
    #: The backend takes the problem to be infeasible. That is proved separately before anything is raised.
    infeasible: bool = False
    history: Sequence[Mapping[str, Any]] = ()
    #: The tolerance for equalities and limits of 0, if it is not the judge's own.
    tol: float | None = None
    #: Sentences for the user, such as whether the limits look impossible or training stopped early.
    notes: Sequence[str] = ()
    #: The same, but said only if the judge finds a constraint broken.
    reasons: Sequence[str] = ()
    #: The user stopped it, so no other backend should carry on.
    stopped: bool = False
    #: It was stopped by Ctrl-C, which also ends a ladder or a sweep.
    interrupted: bool = False
    #: With samplers, the program on a last, fresh draw.
    program: Program | None = None
    #: Of tables that shaped the model but are not the program's, as when a checkpoint was resumed.
    fingerprints: Sequence[Fingerprint] = ()
