"""Any differentiable problem, by primal-dual steps on minibatches."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from cslmodel._errors import BackendError
from cslmodel._language import ops
from cslmodel._language.nodes import find
from cslmodel.backends._interface import Backend, Outcome, Run, check_options

if TYPE_CHECKING:
    from cslmodel._compiler.program import Program

#: A network meets a tight limit in the first sixth of its run, and memorises the limit's rows in the rest.
_BRIEFER = 6
_FEWEST_STEPS = 160  # in which the multipliers find their size


@dataclass(frozen=True, kw_only=True)
class Torch(Backend):
    """Any differentiable problem, by primal-dual steps on minibatches.

    Attributes:
        optimizer: A torch optimizer class, or any function of `(parameters, lr=...)` that builds one.
        tol: How nearly equalities and limits of 0 must hold, relative to their scale.
        checkpoint: A file that is written as training goes, and resumed from if it exists.
        precision: "bfloat16" or "float16", for training steps under autocast. Judgements never use it.
        accumulate: How many batches make one step.
        workers: How many processes read a map-style data set ahead.
    """

    name = "torch"
    merit = "it takes any differentiable problem, though it proves no optimum"
    overfits = takes_samplers = True

    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    dual_lr: float | None = None
    optimizer: Callable[..., Any] | None = None
    device: Any = None
    tol: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    precision: Any = None
    accumulate: int | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        counts = ("epochs", "batch_size", "accumulate", *["workers"] * (self.workers != 0))
        check_options(self, counts=counts, positives=("lr", "dual_lr", "tol"))
        if self.precision is not None:
            if (name := str(self.precision).removeprefix("torch.")) not in ("bfloat16", "float16"):
                raise BackendError(
                    f"precision is 'bfloat16' or 'float16', not {self.precision!r}. Leave it out for the modules' own."
                )
            object.__setattr__(self, "precision", name)
        if self.optimizer is not None and not callable(self.optimizer):
            raise BackendError("optimizer takes a class such as torch.optim.SGD, not a name or an instance.")

    def refusal(self, program: Program) -> str | None:
        moving = [each.op for each in find(program.statement.roots, ops.Call) if not each.static]
        stiff = (op.model for op in moving if isinstance(op, ops.Call) and not op.model.differentiable)
        return next(
            (f"the model {each.name!r} is {each.description}, which has no gradient" for each in stiff), None
        )

    def solve(self, program: Program, run: Run) -> Outcome:
        from .solving import solve

        return solve(program, self, run)

    def brief_steps(self, history: Sequence[Mapping[str, Any]]) -> int | None:
        return None if self.epochs else max(history[-1]["step"] // _BRIEFER, _FEWEST_STEPS)

    def anew(self) -> Self:
        return self if self.checkpoint is None else replace(self, checkpoint=None)
