"""`Solution`: a trained model, with what is known about it."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from cslmodel._compiler.trained import Trained
from cslmodel._display.versions import versions
from cslmodel._errors import ModelingError, suggestion
from cslmodel._language.expressions import Expr
from cslmodel._language.models import Predictor, by_name
from cslmodel._language.objectives import Constraints, named_constraints
from cslmodel._language.operands import as_node
from cslmodel._models.protocol import Fitted
from cslmodel.bounds import Report
from cslmodel.bounds._claims.ranges import LossBound as LossBound

from .queries import coefficients, evaluate
from .views.subject import About

if TYPE_CHECKING:
    import torch
    from matplotlib.figure import Figure

    from .storage.probes import Probe


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """What `Problem.solve` gives. It is immutable, and does not keep the training table.

    >>> import cslmodel as csl
    >>> D, f = csl.Distribution(), csl.Linear()
    >>> problem = csl.Problem(csl.Minimize(csl.E[(f(D["x"]) - D["y"]) ** 2]), predict=f(D["x"]))
    >>> solution = problem.solve({"x": [0, 1, 2], "y": [1, 3, 5]})
    >>> solution.status, solution.predict({"x": [10]}).round(5)
    ('optimal', array([21.]))
    """

    _trained: Trained
    #: The report of `solve_certified`, else None.
    certificate: Report | None = None
    #: Of the software that trained it, which a saved file remembers.
    _versions: Mapping[str, str] = field(default_factory=versions, kw_only=True)
    #: What the user's code gave when it was saved, for a loaded solution.
    _probes: tuple[Probe, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if self.certificate is not None:
            object.__setattr__(self, "certificate", replace(self.certificate, _subject=About(self._trained)))

    @property
    def status(self) -> str:
        """On the training rows: "optimal" (proved, so convex problems only), "feasible" or "violated"."""
        return self._trained.status

    @property
    def value(self) -> float:
        """The objective on the training rows."""
        return self._trained.value

    @property
    def multipliers(self) -> dict[str, Any]:
        """For each constraint, the gain in the objective per unit of loosening, in the units written.

        It is a float, a dict by group for `.by`, or an array for `always` and for a comparison of arrays.
        """
        return {name: copy.deepcopy(each.multiplier) for name, each in self._trained.standings.items()}

    @property
    def backend(self) -> str:
        """The name of the backend that found it."""
        return self._trained.backend

    @property
    def history(self) -> list[Mapping[str, Any]]:
        """The objective, slacks and multipliers as the solve went. The keys may change between releases."""
        return list(copy.deepcopy(self._trained.history))

    def predict(self, data: Any, *, device: Any = None, batch_size: int | None = None) -> Any:
        """The problem's `predict` expression for each row, as a NumPy array. It needs no label.

        A `Model` runs on `device`, `batch_size` rows at a time. Both default to those of training.
        """
        if self._trained.statement.predict is None:
            raise ModelingError(
                "The problem did not say what to predict. Build it with Problem(..., predict=sigmoid(score)), "
                "or call solution.evaluate(score, data)."
            )
        root = self._trained.statement.predict
        return evaluate(self._trained.placed([root], device, batch_size), root, data, self._trained.seed)

    def evaluate(
        self,
        expression: Expr,
        data: Any = None,
        *,
        seed: int | None = None,
        device: Any = None,
        batch_size: int | None = None,
    ) -> Any:
        """Any expression at the solution: a float, an array, or a dict by group for `.by`.

        Noise is drawn afresh unless `seed` is given. `device` and `batch_size` are as for `predict`.
        """
        root = as_node(expression, text=not isinstance(expression, str))
        return evaluate(self._trained.placed([root], device, batch_size), root, data, seed)

    def module(self, f: Predictor | str, *, dtype: torch.dtype | None = None) -> torch.nn.Module:
        """A copy of the trained model as a torch module, in evaluation mode. It takes encoded inputs.

        A `Linear` or an `MLP` comes in torch's default type unless `dtype` is given. `solve` leaves room for float32
        between the training rows' scores and their thresholds, so the module decides those rows as `predict` does.
        """
        import torch

        module = (
            self._trained.parameters[self._name(f)]
            .to_module(dtype or torch.get_default_dtype(), "cpu")
            .eval()
        )
        return module if dtype is None else module.to(dtype)

    def coefficients(self, f: Predictor | str, *, units: str = "encoded") -> dict[str, Any]:
        """A linear model's weights by feature name.

        "encoded" weights are per standard deviation, and so compare with each other. "raw" ones are per unit of each
        column, and come with the "intercept" that goes with them. Levels and a basis keep their own units.
        """
        if not by_name(self._trained.statement.all_roots)[name := self._name(f)].linear:
            raise ModelingError("Only a Linear model has coefficients. For a network use solution.module(f).")
        return coefficients(self._trained, name, units)

    def _name(self, f: Predictor | str) -> str:
        name = f if isinstance(f, str) else getattr(f, "name", f)
        models = [key for key, value in self._trained.parameters.items() if isinstance(value, Fitted)]
        if not isinstance(name, str) or name not in models:
            raise ModelingError(f"The solution has no model {name!r}. {suggestion(name, models)}")
        return name

    def bounds(
        self,
        data: Any = None,
        *,
        nu: float | None = None,
        delta: float = 0.05,
        d_vc: float | None = None,
        loss_bound: LossBound = None,
        lipschitz: float | None = None,
        lambda_norm: float | None = None,
        seed: int = 0,
        verbose: bool | None = None,
    ) -> Report:
        """What the theory of constrained learning guarantees from the training rows alone.

        Without `data` these are the theorem's bounds, which are often vacuous at real sizes. With the training table,
        a linear model gets far tighter ones, and a convex problem the row "duality_gap". That solves the problem
        again on half of the rows, which `seed` chooses. To sign off, `certify` held-out rows.
        """
        from cslmodel.bounds._theory.guarantee import guarantee

        report = guarantee(
            self._trained,
            data,
            nu=nu,
            delta=delta,
            d_vc=d_vc,
            loss_bound=loss_bound,
            lipschitz=lipschitz,
            lambda_norm=lambda_norm,
            seed=seed,
            verbose=verbose,
        )
        return replace(report, _subject=About(self._trained, is_certificate=False, is_held_out=False))

    def certify(
        self,
        data: Any,
        constraints: Constraints | None = None,
        *,
        delta: float = 0.05,
        loss_bound: LossBound = None,
        method: str = "auto",
        device: Any = None,
        batch_size: int | None = None,
    ) -> Report:
        """Test the problem's constraints, or `constraints` instead, on held-out rows.

        The chance that the verdict is "holds" while the population breaks a constraint is at most `delta`.
        `device` and `batch_size` are as for `predict`.
        """
        from cslmodel.bounds._heldout.certify import certify

        named = None if constraints is None else named_constraints(constraints)
        roots = [
            *self._trained.statement.roots,
            *(root for each in (named or {}).values() for root in each.roots),
        ]
        trained = self._trained.placed(roots, device, batch_size)
        report = certify(trained, data, named, delta=delta, loss_bound=loss_bound, method=method)
        return replace(report, _subject=About(self._trained, named))

    def optimality(
        self, data: Any, *, delta: float = 0.05, loss_bound: LossBound = None, seed: int = 0
    ) -> Report:
        """Bound, from held-out rows, how far a convex problem's objective is from the best possible."""
        from cslmodel.bounds._heldout.optimality import optimality

        report = optimality(self._trained, data, delta=delta, loss_bound=loss_bound, seed=seed)
        return replace(report, _subject=About(self._trained, is_certificate=False))

    def plot(self) -> Figure:
        """The objective, the slacks and the multipliers as the solve went, as a Matplotlib figure.

        A notebook shows it; elsewhere call its `savefig`. It leaves pyplot alone.
        """
        from .views.history import plot

        return plot(self._trained)

    def report(
        self,
        path: str | os.PathLike[str],
        holdout: Any = None,
        *,
        delta: float | None = None,
        loss_bound: LossBound = None,
        method: str | None = None,
    ) -> Report | None:
        """Write one self-contained HTML page for a reviewer, and return the certificate that it shows.

        With `holdout`, that is `certify(holdout, ...)`, whose defaults apply: a `delta` of 0.05, and "auto".
        Without, it is `.certificate`; if there is none, the page says so. Like a saved file, the page withholds
        the figures of fewer than 10 rows; the report that is returned has them.
        """
        from cslmodel._files import as_path, replacing

        from .views.page import page

        as_path(path)
        given = {"delta": delta, "loss_bound": loss_bound, "method": method}
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if holdout is None and options:
            raise ModelingError(
                f"{next(iter(options))} applies to a test on held-out rows, and there are none. "
                "Pass them, as in report(path, holdout), or leave it out."
            )
        certificate = self.certificate if holdout is None else self.certify(holdout, **options)
        text = page(self._trained, certificate, stored=holdout is None, trained_with=self._versions)
        with replacing(path) as file:
            file.write(text.encode())
        return certificate

    def save(self, path: str | os.PathLike[str], *, frozen_weights: bool = True) -> None:
        """Write the problem, the trained values, the encoders and `.certificate` to one file, for `load`.

        The file holds no pickle, no code and no value of a single row: a figure that would give one away is rounded
        or withheld. It is written whole or not at all.

        With `frozen_weights=False`, a `Model`'s frozen parameters are left out. `load` takes them from the module
        that it is given, and checks each against its SHA-256.
        """
        from .storage import document

        document.save(
            document.Contents(self._trained, self.certificate, self._versions, self._probes),
            path,
            frozen_weights=frozen_weights,
        )

    def __repr__(self) -> str:
        from .views.summary import as_text

        return as_text(self._trained, self.certificate)

    def _repr_html_(self) -> str:
        from .views.summary import as_html

        return as_html(self._trained, self.certificate)

    def __reduce__(self) -> tuple[Any, ...]:
        from .pickling import packed, unpacked

        return unpacked, packed(self)

    def __deepcopy__(self, memo: object) -> Solution:
        return self


def load(path: str | os.PathLike[str], *, modules: Mapping[str, Any] | None = None) -> Solution:
    """Read a solution that `Solution.save` wrote. It runs no code from the file.

    Args:
        path: The file.
        modules: Your own code, by name: an instance of each `Model`'s module, a copy of which gets the saved
            weights, and each function of `apply`. Only what a call needs must be there.

    Raises:
        DataError: The file is damaged, foreign, too large, or from a later release.
        ModelingError: The code does not fit the weights, or is not the code that the certificate is for.

    >>> import tempfile, cslmodel as csl
    >>> t = csl.Variable("t")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     csl.Problem(csl.Minimize((t - 2) ** 2)).solve().save(f"{folder}/model.csl")
    ...     round(load(f"{folder}/model.csl").evaluate(t), 6)
    2.0
    """
    from .storage import document

    contents = document.load(path, modules)
    return Solution(
        contents.trained, contents.certificate, _versions=contents.versions, _probes=contents.probes
    )
