"""A classifier and a regressor under constraints, for scikit-learn's pipelines and searches.

They need `pip install 'cslmodel[sklearn]'`. `fit` never certifies, since the earlier steps of a pipeline and a grid
search have seen its rows: certify the fitted pipeline as a `Frozen`, on fresh rows.
"""

import copy
import math
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ._atoms.arrays import Array
from ._data import Name, as_table
from ._errors import DataError, ModelingError, kind_of, suggestion
from ._evaluation.fitting import bind_training
from ._evaluation.values import floats
from ._language.distributions import Distribution
from ._language.expressions import Expr
from ._language.functions import constant, sum_squares
from ._language.losses import cross_entropy
from ._language.models import Predictor
from ._language.objectives import Constraints, Minimize
from ._language.statistics import E
from ._models.layers import Linear
from ._problem import Problem

__all__ = ["ConstrainedClassifier", "ConstrainedRegressor"]

Columns = dict[Name, Any]
#: The names of the columns that are not `X`'s own: a sparse `X` as one column, the target, and the weights.
_MATRIX, _TARGET, _WEIGHT, _SENSITIVE = "X", "y", "sample_weight", "sensitive_features"


class _Constrained(BaseEstimator):  # type: ignore[misc]
    #: The ridge is this share of `alpha` times the squared weights, against the sum of the losses.
    _ridge: ClassVar[float]

    def __init__(
        self,
        model: Predictor | None = None,
        constraints: Callable[[Expr, Expr, Distribution], Constraints] | None = None,
        *,
        exclude: Iterable[str | int] = (),
        alpha: float = 1.0,
        backend: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.constraints = constraints
        self.exclude = exclude
        self.alpha = alpha
        self.backend = backend
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _target(self, y: Any, kept: Array) -> tuple[Array, int]:
        """Check `y`, and give the column to train on with the number of scores that it takes."""
        raise NotImplementedError

    def _label(self, column: Expr) -> Expr:
        return column

    def _loss(self, score: Expr, label: Expr) -> Expr:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, sensitive_features: Any = None) -> Self:
        """Solve the problem, and keep the result in `solution_`. It is not certified.

        Args:
            X: A frame, an array or a sparse matrix. The columns of an array are named 0, 1, and so on.
            y: The target.
            sample_weight: Each row's weight in the loss. The constraints can read it, as `D["sample_weight"]`.
            sensitive_features: Columns that only the constraints read, and that `predict` does not need. One is
                `D["sensitive_features"]`. Those of a frame, and a named series, also go by their own names.
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        inputs = self._columns(X, reset=True)
        y = column_or_1d(y, warn=True)
        check_consistent_length(next(iter(inputs.values())), y)
        weights = None if sample_weight is None else _checked_weights(sample_weight, len(y))
        kept = np.ones(len(y), bool) if weights is None else weights > 0
        target, outputs = self._target(y, kept)
        columns = inputs | _sensitive(sensitive_features, inputs, len(y))
        extras = {_free(_TARGET, columns): target} | (
            {} if weights is None else {_free(_WEIGHT, columns): weights}
        )
        table = as_table(columns | extras)
        table = table if kept.all() else table.take(kept)

        D, model = Distribution(), self._model(outputs)
        hidden = [*self._excluded(inputs), *(name for name in columns | extras if name not in inputs)]
        x = D.features(exclude=hidden)
        score, label = model(x), self._label(D[next(iter(extras))])
        objective, total = E[self._loss(score, label)], float(kept.sum())
        if weights is not None:
            total = float(weights.sum())
            objective = E[D[list(extras)[1]] * self._loss(score, label)] * (len(table) / total)
        if model.linear and self._alpha():
            scaled = model.weights
            if weights is not None:
                sizes = _deviations(x, table, weights[kept])
                scaled = scaled * constant(sizes if outputs == 1 else np.tile(sizes, (outputs, 1)))
            objective = objective + self._ridge * self.alpha / total * sum_squares(scaled)
        problem = Problem(Minimize(objective), self._limits(score, label, D), predict=score)
        self.solution_ = problem.solve(table, backend=self.backend, seed=self._seed())
        return self

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self, "solution_")
        return self.solution_.predict(self._columns(X, reset=False))

    def _columns(self, X: Any, *, reset: bool) -> Columns:
        """A frame keeps its types. Its columns go by position if it has no names, or if training had none."""
        if hasattr(X, "columns") and not sparse.issparse(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = X if isinstance(X, pd.DataFrame) else X.to_pandas()
            values = [frame.iloc[:, index].reset_index(drop=True) for index in range(frame.shape[1])]
        else:
            X = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
            X = validate_data(self, X, reset=reset, dtype=None, accept_sparse="csr", ensure_all_finite=False)
            if sparse.issparse(X):
                return self._sparse_columns(X, reset=reset)
            values = [pd.Series(each).infer_objects() if each.dtype == object else each for each in X.T]
        if reset:
            self._is_sparse = False
        elif self._is_sparse:
            return self._sparse_columns(sparse.csr_array(np.column_stack(values)), reset=False)
        return dict(zip(self._names(), values, strict=True))

    def _names(self) -> list[Name]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def _sparse_columns(self, X: Any, *, reset: bool) -> Columns:
        """The excluded columns stand alone, and the rest stay one matrix."""
        if reset:
            self._is_sparse = True
        elif not self._is_sparse:
            return dict(zip(self._names(), X.toarray().T, strict=True))
        apart = self._excluded(dict.fromkeys(range(X.shape[1])))
        rest = X[:, np.setdiff1d(np.arange(X.shape[1]), apart)] if apart else X
        return {_MATRIX: rest} | {index: X[:, [index]].toarray().ravel() for index in apart}

    def _excluded(self, inputs: Columns) -> list[Name]:
        single = isinstance(self.exclude, str | Integral)
        names: list[Any] = [self.exclude] if single else list(self.exclude)
        for name in names:
            if name not in inputs:
                raise DataError(
                    f"exclude names {name!r}, which is no column of X. {suggestion(name, inputs)}"
                )
        return names

    def _model(self, outputs: int) -> Predictor:
        """A model with one score gets as many as there are classes."""
        if self.model is None:
            return Linear(outputs)
        if not isinstance(self.model, Predictor) or not self.model.trainable:
            raise ModelingError(
                f"model is a Linear, an MLP, Trees or a trainable Model of cslmodel, not {kind_of(self.model)}. "
                "For an estimator that is fitted already, use Frozen."
            )
        model = copy.copy(self.model)
        if model.outputs == 1:
            model.outputs = outputs
        elif model.outputs not in (None, outputs):
            raise ModelingError(
                f"The model has {model.outputs} outputs, and this y takes {outputs}. Leave them at 1."
            )
        return model

    def _limits(self, score: Expr, label: Expr, D: Distribution) -> Constraints:
        if self.constraints is None:
            return {}
        if not callable(self.constraints) or (limits := self.constraints(score, label, D)) is None:
            raise ModelingError(
                "constraints is a function that takes (score, y, D) and returns the constraints, as in "
                "lambda score, y, D: {'parity': spread(P[score > 0].by(D['sex'])) <= 0.05}."
            )
        return limits

    def _alpha(self) -> float:
        if not isinstance(self.alpha, Real) or not 0 <= self.alpha < math.inf:
            raise ModelingError(f"alpha is a number of at least 0, not {self.alpha!r}.")
        return self.alpha

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))


class ConstrainedClassifier(ClassifierMixin, _Constrained):  # type: ignore[misc]
    """Minimise the cross-entropy, subject to constraints.

    Args:
        model: `Linear()` by default, or an `MLP`, `Trees` or a `Model`.
        constraints: A function `(score, y, D) -> dict`. With two classes `score` is the log-odds of `classes_[1]`,
            and `y` the event that a row has that class. With more, they are a vector and the class's position.
        exclude: Columns of `X` that only the constraints read.
        alpha: The ridge on a linear model's standardised weights, which is 1 / C of `LogisticRegression`.
        backend: As in `Problem.solve`.
        random_state: The seed of the solve.

    >>> from cslmodel import P
    >>> few = lambda score, y, D: {"few": P[score > 0] <= 0.25}
    >>> X = np.arange(400.0)[:, None] / 400
    >>> float(ConstrainedClassifier(constraints=few).fit(X, X[:, 0] > 0.5).predict(X).mean())
    0.25
    """

    _ridge = 0.5

    def _target(self, y: Any, kept: Array) -> tuple[Array, int]:
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_ = np.unique(y[kept])
        if len(self.classes_) < 2:
            raise ValueError(
                f"y has only one class, {self.classes_.tolist()[0]!r}. Supply rows of at least 2 classes."
            )
        return np.searchsorted(self.classes_, y), len(self.classes_) if len(self.classes_) > 2 else 1

    def _label(self, column: Expr) -> Expr:
        return column == 1 if len(self.classes_) == 2 else column

    def _loss(self, score: Expr, label: Expr) -> Expr:
        return cross_entropy(score, label)

    def decision_function(self, X: Any) -> Array:
        """The raw scores: the log-odds of `classes_[1]`, or for more classes one each, which sum to 0."""
        scores = self._scores(X)
        return scores if scores.ndim == 1 else scores - scores.mean(axis=1, keepdims=True)

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability. A constraint on decisions may leave them less well calibrated."""
        scores = self._scores(X)
        return expit(np.column_stack([-scores, scores])) if scores.ndim == 1 else softmax(scores, axis=1)

    def predict(self, X: Any) -> Array:
        """The class with the highest score; for two, `classes_[1]` where the score is above 0."""
        scores = self._scores(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]


class ConstrainedRegressor(RegressorMixin, _Constrained):  # type: ignore[misc]
    """Minimise the squared error, subject to constraints.

    The arguments are those of `ConstrainedClassifier`. `score` is the prediction, and `alpha` is that of `Ridge`.

    >>> capped = lambda score, y, D: {"mean": E[score] <= 1}
    >>> X = np.arange(400.0)[:, None] / 100
    >>> round(float(ConstrainedRegressor(constraints=capped).fit(X, X[:, 0]).predict(X).mean()), 6)
    1.0
    """

    _ridge = 1.0

    def _target(self, y: Any, kept: Array) -> tuple[Array, int]:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), 1

    def _loss(self, score: Expr, label: Expr) -> Expr:
        return (score - label) ** 2

    def predict(self, X: Any) -> Array:
        """Each row's score."""
        return self._scores(X)


def _free(name: str, taken: Columns) -> str:
    return _free(f"{name}_", taken) if name in taken else name


def _checked_weights(given: Any, rows: int) -> Array:
    given = np.full(rows, given) if isinstance(given, Real) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, and X has {rows:,} rows. Give each row one."
        )
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight cannot be negative, and must have a weight that is not zero.")
    return weights


def _sensitive(given: Any, inputs: Columns, rows: int) -> Columns:
    """Name the sensitive columns. Rows are matched by position, as everywhere in scikit-learn."""
    if given is None:
        return {}
    has_names = hasattr(given, "columns") or isinstance(given, dict) or bool(getattr(given, "name", None))
    frame = pd.DataFrame(given.to_pandas() if hasattr(given, "to_pandas") else given).reset_index(drop=True)
    if len(frame) != rows:
        raise ValueError(f"sensitive_features has {len(frame):,} rows, and X has {rows:,}.")
    found: Columns = {
        name if has_names and isinstance(name, str) else f"{_SENSITIVE}_{index}": frame.iloc[:, index]
        for index, name in enumerate(frame.columns)
    }
    found |= {_SENSITIVE: frame.iloc[:, 0]} if frame.shape[1] == 1 else {}
    for name in found.keys() & inputs.keys():
        if not pd.Series(inputs[name]).astype(object).equals(found.pop(name).astype(object)):
            raise DataError(f"X and sensitive_features have different columns named {name!r}. Rename one.")
    return found


def _deviations(x: Expr, table: Any, weights: Array) -> Array:
    """Each standardised feature's weighted deviation, and 1 for the rest.

    With these in the ridge, a weight of 2 gives the model that two copies of the row would.
    """
    binding = bind_training([x._node], {str(x._node.distribution): table})
    (encoder,), design = binding.memory.encoders.values(), binding.static(x._node)
    mean, scale = encoder.moments
    squares, sums = np.zeros(len(mean)), np.zeros(len(mean))
    is_scaled = (mean != 0) | (scale != 1)
    for rows in binding.chunks([x._node]) if is_scaled.any() else ():
        values = floats(design.take(rows)).reshape(-1, len(mean))
        sums, squares = sums + weights[rows] @ values, squares + weights[rows] @ values**2
    variances = squares / weights.sum() - (sums / weights.sum()) ** 2
    return np.where(is_scaled & (variances > 0), np.sqrt(np.abs(variances)), 1)
