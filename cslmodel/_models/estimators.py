"""Raw scores from whatever was fitted in scikit-learn's manner, or from a function of a frame."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from cslmodel._atoms.arrays import Array, squeezed
from cslmodel._errors import CslError, ModelingError

#: A forest gives probabilities of exactly 0. They count as this, as in scikit-learn's log loss: log-odds of 36.
_LEAST_PROBABILITY = float(np.finfo(float).eps)
#: Scores this close are a tie, which a sum in another order may break the other way.
_TIE = 1e-6
#: Where estimators keep the names of their columns: scikit-learn, CatBoost, and LightGBM's own `Booster`.
_NAMES = ("feature_names_in_", "feature_names_", "feature_name")


def is_function(estimator: Any) -> bool:
    return not any(hasattr(estimator, name) for name in ("predict", "predict_proba", "decision_function"))


def states_its_scale(estimator: Any) -> bool:
    """Whether it says that it is a classifier or a regressor. Anything else may be handing out probabilities."""
    tags = getattr(estimator, "__sklearn_tags__", None)
    kind = tags().estimator_type if tags else getattr(estimator, "_estimator_type", None)
    return kind == "regressor" or _is_classifier(estimator) or _has_raw_scores(estimator)


def fitted_names(estimator: Any) -> list[str] | None:
    """The columns that it was fitted on; None if it was fitted on an array."""
    for attribute in _NAMES:
        if (names := getattr(estimator, attribute, None)) is not None:
            found = [str(name) for name in (names() if callable(names) else names)]
            # LightGBM and CatBoost number the columns of an array.
            return (
                None if all(name.removeprefix("Column_") == str(i) for i, name in enumerate(found)) else found
            )
    return None


def fitted_classes(estimator: Any) -> tuple[Any, ...] | None:
    classes = getattr(estimator, "classes_", None)
    if isinstance(classes, list) and classes and np.ndim(classes[0]):
        raise ModelingError(
            "This classifier predicts several labels at once. Freeze a function that gives the log-odds of one."
        )
    return None if classes is None else tuple(np.asarray(classes).tolist())


def raw_scores(estimator: Any, inputs: Callable[[], Any], rows: int, name: str) -> Array:
    """Log-odds of the second of two classes, log-probabilities of more, and otherwise what it predicts.

    `inputs` makes them anew for each call, since the estimator may write to them.
    """

    def call(method: Callable[..., Any], **options: Any) -> Any:
        given = inputs()
        try:
            return np.asarray(method(given, **options))
        except (CslError, MemoryError):
            raise
        except Exception as error:  # the user's code may fail in any way that it likes
            raise ModelingError(
                f"The frozen model {name!r} failed on {rows:,} rows with {type(error).__name__}: "
                f"{str(error).rstrip('.')}. Check that it is fitted, and takes the table's columns as they are."
            ) from error

    if not _is_classifier(estimator):
        options = {"raw_score": True} if _has_raw_scores(estimator) else {}
        return _numbers(call(getattr(estimator, "predict", estimator), **options), rows, name)
    if hasattr(estimator, "predict_proba"):
        chances = np.maximum(_numbers(call(estimator.predict_proba), rows, name), _LEAST_PROBABILITY)
        if chances.ndim != 2:
            raise ModelingError(
                f"The frozen model {name!r} gives one probability a row. Fit it on two classes."
            )
        scores = np.log(chances[:, 1] / chances[:, 0] if chances.shape[1] == 2 else chances)
    elif hasattr(estimator, "decision_function"):
        scores = _numbers(call(estimator.decision_function), rows, name)
    else:
        raise ModelingError(
            f"The frozen model {name!r} gives classes, but no scores. Freeze a function that gives 1 for one class "
            "and -1 for the other, as in lambda X: np.where(model.predict(X) == 1, 1, -1)."
        )
    if not hasattr(estimator, "predict"):
        return scores
    return _agreeing(scores, call(estimator.predict).reshape(rows), fitted_classes(estimator), name)


def _is_classifier(estimator: Any) -> bool:
    return hasattr(estimator, "predict_proba") or hasattr(estimator, "classes_")


def _has_raw_scores(estimator: Any) -> bool:
    """Whether it is like LightGBM's `Booster`, whose `predict` gives probabilities unless told otherwise."""
    is_plain = hasattr(estimator, "predict") and not hasattr(estimator, "get_params")
    return is_plain and "raw_score" in inspect.signature(estimator.predict).parameters


def _numbers(output: Array, rows: int, name: str) -> Array:
    if output.shape[:1] != (rows,) or output.dtype.kind not in "biuf":
        raise ModelingError(
            f"The frozen model {name!r} returned {output.dtype.name} values of shape {output.shape} for {rows:,} "
            "rows. It must return a number, or a vector of them, for each row."
        )
    if not (finite := np.isfinite(output.reshape(rows, -1)).all(axis=1)).all():
        raise ModelingError(
            f"The frozen model {name!r} gives NaN or infinity in {np.sum(~finite):,} of {rows:,} rows. "
            "Make it fill in missing values, and clip probabilities before taking their logarithm."
        )
    return squeezed(output.astype(np.float64))


def _agreeing(scores: Array, predicted: Array, classes: tuple[Any, ...] | None, name: str) -> Array:
    """The scores, if they decide every row as the classifier's own `predict` does. That also breaks their ties."""
    each = np.column_stack([np.zeros(len(scores)), scores]) if scores.ndim == 1 else scores
    matches = np.column_stack([predicted == label for label in classes or range(each.shape[1])])
    if matches.shape == each.shape and matches.any(axis=1).all():
        gaps = each.max(axis=1) - each[np.arange(len(each)), matches.argmax(axis=1)]
    else:
        gaps = np.full(len(each), np.inf)
    if (apart := gaps > _TIE).any():
        raise ModelingError(
            f"The scores of the frozen model {name!r} disagree with its own predict in {apart.sum():,} of "
            f"{len(gaps):,} rows, as when it has a threshold of its own, so a test of them is no test of its "
            "decisions. Freeze a function whose sign is its decision, such as its score less that threshold."
        )
    tied = np.flatnonzero(each.argmax(axis=1) != matches.argmax(axis=1))
    each[tied, matches.argmax(axis=1)[tied]] += 2 * _TIE
    return each[:, 1] - each[:, 0] if scores.ndim == 1 else each
