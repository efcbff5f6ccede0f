"""`Problem`: an objective and its constraints, with no data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from cslmodel._language.expressions import Expr
from cslmodel._language.objectives import Constraints, Objective, statement
from cslmodel._language.printing.text import statement_text

# The compiler is loaded by the first call that needs it, so that stating a problem costs next to nothing.
if TYPE_CHECKING:
    import cvxpy

    from cslmodel._results.solution import Solution
    from cslmodel._results.tradeoff import Tradeoff
    from cslmodel.backends._interface import Backend, Callback
    from cslmodel.bounds._claims.ranges import LossBound


class Problem:
    """What to optimise, subject to what. Constraints are a dict by name, or a list named c0, c1, ...

    `predict` is the value per row that `Solution.predict` gives.

    >>> from cslmodel import Minimize, Variable
    >>> t = Variable("t")
    >>> print(Problem(Minimize(t**2), {"floor": t >= 3}))
    minimize    t ** 2
    subject to  t >= 3    (floor)
    """

    def __init__(
        self, objective: Objective, constraints: Constraints = (), *, predict: Expr | None = None
    ) -> None:
        self._statement = statement(objective, constraints, predict)

    def __repr__(self) -> str:
        return statement_text(self._statement)

    def latex(self) -> str:
        """The problem as a LaTeX `array`, for use in mathematics mode."""
        from cslmodel._language.printing.latex import statement_latex

        return statement_latex(self._statement)

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def explain(self, data: Any = None) -> str:
        """Whether the problem is convex and why, and which backend "auto" would pick and why.

        The signs of columns can decide convexity, so the answer is firmer with the data.
        """
        from cslmodel._workflows.explaining import explain

        return explain(self._statement, data)

    def to_cvxpy(self, data: Any = None) -> cvxpy.Problem:
        """A convex problem as CVXPY's own, in the units written, to inspect, add to or hand to any solver.

        Its `var_dict` has each `Variable` by name, and a model's `name.weights` and `name.intercept`, which are for
        the encoded features. Its first constraints are these, in order, each with its name as its label.
        Whatever then solves it, no answer is checked by this package.

        >>> from cslmodel import Minimize, Variable
        >>> t = Variable("t")
        >>> lowered = Problem(Minimize(t**2), {"floor": t >= 3}).to_cvxpy()
        >>> round(float(lowered.solve()), 4), round(float(lowered.var_dict["t"].value), 4)
        (9.0, 3.0)
        """
        from cslmodel._compiler.compile import compile_problem
        from cslmodel._evaluation.fitting import tables_for
        from cslmodel.backends._cvxpy.export import exported

        tables = tables_for(data, self._statement.all_roots, fitting=True)
        return exported(compile_problem(self._statement, tables))

    def solve(
        self,
        data: Any = None,
        *,
        backend: str | Backend = "auto",
        seed: int = 0,
        warm_start: Solution | None = None,
        callback: Callback | None = None,
        verbose: bool | None = None,
    ) -> Solution:
        """Train on `data`. It changes neither the problem, nor your modules, nor any global random state.

        Args:
            data: A table, a sampler `fn(modules, rng) -> table`, or a dict from `Distribution` to either.
            backend: "auto", or one of the classes in `backends`: an instance with options, or its name.
            seed: One seed gives one answer.
            warm_start: An earlier solution to start from. Models and variables are matched by name.
            callback: Called with each entry of the history. It stops the solve by returning True.
            verbose: Whether to show progress. By default a long solve does, in a terminal.

        Raises:
            InfeasibleError, UnboundedError: Only when proved. Any other miss is a "violated" solution.
        """
        from cslmodel._workflows.solving import Settings, solve

        return solve(self._statement, data, Settings(backend, seed, warm_start, callback, verbose))

    def solve_certified(
        self,
        data: Any,
        *,
        holdout: Any = 0.3,
        delta: float = 0.05,
        loss_bound: LossBound = None,
        backend: str | Backend = "auto",
        seed: int = 0,
        warm_start: Solution | None = None,
        callback: Callback | None = None,
        verbose: bool | None = None,
    ) -> Solution:
        """Solve with limits just tight enough to pass a test on held-out rows, which is in `.certificate`.

        `holdout` is the share of the rows to set aside, or a table of other rows. The rest is as for `solve`.
        """
        from cslmodel._workflows.certified import solve_certified
        from cslmodel._workflows.solving import Settings

        settings = Settings(backend, seed, warm_start, callback, verbose)
        return solve_certified(
            self._statement, data, settings, holdout=holdout, delta=delta, loss_bound=loss_bound
        )

    def tradeoff(
        self,
        data: Any,
        constraint: str,
        limits: Iterable[float],
        *,
        holdout: Any = None,
        backend: str | Backend = "auto",
        seed: int = 0,
        warm_start: Solution | None = None,
        callback: Callback | None = None,
        verbose: bool | None = None,
    ) -> Tradeoff:
        """Solve with each of `limits` on the right of the named constraint, and once without that constraint.

        An infeasible limit is a row of the result, not an error. Each model is also measured on `holdout`, a table
        of other rows or a share to set aside. That spends them, so `certify` refuses them. The rest is as for `solve`.
        """
        from cslmodel._workflows.solving import Settings
        from cslmodel._workflows.tradeoff import tradeoff

        settings = Settings(backend, seed, warm_start, callback, verbose)
        return tradeoff(self._statement, data, constraint, limits, holdout, settings)
