"""The options of each backend. None leaves the choice to the backend."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from cslmodel._errors import BackendError, ModelingError
from cslmodel._language.operands import as_count, finite


def _check(options: object, *, counts: tuple[str, ...] = (), positives: tuple[str, ...] = ()) -> None:
    for name in counts + positives:
        value = getattr(options, name)
        try:
            if value is not None and (as_count if name in counts else finite)(value, name) <= 0:
                raise ModelingError(f"{name} must be positive, but is {value!r}.")
        except ModelingError as error:
            raise BackendError(f"{error} Leave it out for the default.") from None


@dataclass(frozen=True, kw_only=True)
class Cvxpy:
    """Any convex problem, through CVXPY. `solver` is one of its names, and `options` go to that solver.

    >>> Cvxpy(solver="CLARABEL", options={"max_iter": 500}).solver
    'CLARABEL'
    """

    name: ClassVar[str] = "cvxpy"
    solver: str | None = None
    options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.solver, str | None) or not isinstance(self.options, Mapping | None):
            raise BackendError(
                "Cvxpy takes a solver's name and a dict, as in Cvxpy(solver='SCS', options={...})."
            )


@dataclass(frozen=True, kw_only=True)
class Newton:
    """Linear models, by Newton's method. `tol` is the relative duality gap at which it stops."""

    name: ClassVar[str] = "newton"
    tol: float | None = None
    max_iter: int | None = None

    def __post_init__(self) -> None:
        _check(self, counts=("max_iter",), positives=("tol",))


@dataclass(frozen=True, kw_only=True)
class Torch:
    """Any differentiable problem, by primal-dual steps on minibatches.

    Attributes:
        optimizer: A torch optimizer class, or any function of `(parameters, lr=...)` that builds one.
        tol: How nearly equalities and limits of 0 must hold, relative to their scale.
        checkpoint: A file that is written as training goes, and resumed from if it exists.
    """

    name: ClassVar[str] = "torch"
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    dual_lr: float | None = None
    optimizer: Callable[..., Any] | None = None
    device: Any = None
    tol: float | None = None
    checkpoint: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        _check(self, counts=("epochs", "batch_size"), positives=("lr", "dual_lr", "tol"))
        if self.optimizer is not None and not callable(self.optimizer):
            raise BackendError("optimizer takes a class such as torch.optim.SGD, not a name or an instance.")


Options = Cvxpy | Newton | Torch
