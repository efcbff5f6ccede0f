"""What a backend declares, what it is given, and what it gives back.

A backend never states a status: the compiler's judge does, from the parameters.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from cslmodel._errors import BackendError, ModelingError
from cslmodel._language.operands import as_count, finite

if TYPE_CHECKING:
    from cslmodel._atoms.arrays import Array
    from cslmodel._compiler.program import Program
    from cslmodel._data import Fingerprint
    from cslmodel._models.parameters import Parameters

#: It gets each entry of the history as it is made, and stops the solve by returning True.
Callback = Callable[[Mapping[str, Any]], bool | None]
Sampler = Callable[..., Any]


class Backend(ABC):
    """A way to solve programs. An instance holds the user's options, where None leaves the choice to the backend.

    A subclass imports its solver inside its methods, so that naming a backend loads nothing.
    """

    name: ClassVar[str]
    #: Why "auto" would pick it, as `explain` says after "as".
    merit: ClassVar[str] = "it takes the problem"
    #: It checks optimality conditions. No other backend is believed about an optimum, or that there is none.
    proves: ClassVar[bool] = False
    #: It fits its rows more closely the longer it runs, so a chain of warm starts would be unfair to the first.
    overfits: ClassVar[bool] = False
    takes_samplers: ClassVar[bool] = False

    @abstractmethod
    def refusal(self, program: Program) -> str | None:
        """Why the backend cannot take the program, naming the part at fault; None if it can."""

    @abstractmethod
    def solve(self, program: Program, run: Run) -> Outcome:
        """Train from the program's starting point. A `BackendError` lets "auto" try the next backend."""

    def reluctance(self, program: Program) -> str | None:
        """Why "auto" should first try the other backends that prove as much; None if it should not."""
        return None

    def brief_steps(self, history: Sequence[Mapping[str, Any]]) -> int | None:
        """The length of a run too short to memorise rows, from a full run's history; None if it has no such run."""
        return None

    def anew(self) -> Self:
        """The backend for a further solve, which must not resume from a file of the first."""
        return self


def check_options(backend: Backend, *, counts: Sequence[str] = (), positives: Sequence[str] = ()) -> None:
    """Raise unless each of these options is None, or a positive number; and a whole one, for `counts`."""
    for name in (*counts, *positives):
        value = getattr(backend, name)
        try:
            if value is not None and (as_count if name in counts else finite)(value, name) <= 0:
                raise ModelingError(f"{name} must be positive, but is {value!r}.")
        except ModelingError as error:
            raise BackendError(f"{error} Leave it out for the default.") from None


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
    #: What the backend's `brief_steps` gave, if this is to be such a run.
    steps: int | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """A backend's answer, and what it claims for it."""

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

    def duals(self, program: Program) -> dict[str, Array]:
        """The multipliers by constraint, as `Run.duals` takes them."""
        return {each.name: self.multipliers[each.rows] for each in program.requirements} | {**self.per_row}
