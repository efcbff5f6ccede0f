"""`Frozen`: a model that was fitted elsewhere, whose scores are data."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np

from cslmodel._atoms.arrays import Array, flat
from cslmodel._codecs import FLOATS, LEVELS, NAME, TEXT, fields, listed, optional
from cslmodel._data import FINGERPRINT, Name, Table, as_table, is_table
from cslmodel._data.frames import RawRows
from cslmodel._data.origins import Origin
from cslmodel._data.specimens import SPECIMEN, Specimen
from cslmodel._errors import CslError, DataError, ModelingError, kind_of, warn
from cslmodel._language import ops
from cslmodel._language.distributions import Distribution
from cslmodel._language.expressions import Expr
from cslmodel._language.models import Predictor
from cslmodel._language.nodes import Node, node
from cslmodel._language.operands import as_column_name, as_name

from .contents import content_digest
from .estimators import fitted_classes, fitted_names, is_function, raw_scores, states_its_scale
from .protocol import MODELS, VALUES, CodeMissing, Fitted

#: Of the largest score: by how much another batch, processor or release may move one. Some compute in float32.
_AGREEMENT = 1e-4
#: So many rows are scored again on their own.
_ALONE = 16
_MOST_SAVED_OUTPUTS = 4


class Frozen(Predictor):
    """A fitted estimator in scikit-learn's manner, or a function of a frame. Call it on a `Distribution`.

    It gives raw scores: log-odds for a classifier, so that `> 0` is its own `predict`.
    It keeps a copy of the estimator.

    Args:
        estimator: A classifier, a regressor or a pipeline, or a function from a frame to each row's scores.
        columns: The columns that it takes, in order. They are needed if it was fitted on an array.
            By default an estimator gets those that it was fitted on, and a function gets all.
        trained_on: The table that it was fitted on, whose rows are then refused as evidence.
        name: How it prints, and its key in `load(modules=...)`.

    >>> D = Distribution()
    >>> Frozen(lambda rows: rows["income"] - 3 * rows["debt"], name="rule")(D) > 0
    rule(row) > 0
    """

    trainable = False
    user_code = True

    def __init__(
        self,
        estimator: Any,
        *,
        columns: Iterable[str | int] | None = None,
        trained_on: Any = None,
        name: str = "frozen",
    ) -> None:
        self.name = as_name(name, "a model")
        self._estimator = _Estimator.of(estimator)
        table = as_table(trained_on).without_blank_rows() if is_table(trained_on) else None
        self._columns = _columns(estimator, columns, table)
        if trained_on is not None:
            table = table or _as_columns(trained_on, self._columns)
            table.require(self._columns or ())
            self.origin = Origin(table, self._columns)
        self._title, self.classes = self._estimator.title, fitted_classes(estimator)
        self._units: set[Name | None] = set()

    def __call__(self, *distribution: Any) -> Expr:
        """The raw scores for each row of the distribution."""
        if len(distribution) != 1 or not isinstance(source := distribution[0], Distribution):
            raise ModelingError(
                f"The frozen model {self.name!r} reads the raw columns itself. Call it on the Distribution, "
                "as in Frozen(estimator)(D)."
            )
        if self.origin is not None:
            self.origin.add_unit(source.unit, self.name)
        self._units.add(source.unit)
        return Expr(node(ops.Call(self), node(ops.Rows(source.name, self._columns, draws=source._draws))))

    @property
    def description(self) -> str:
        names = "the whole row" if self._columns is None else ", ".join(map(str, self._columns[:100]))
        more = f" and {len(self._columns) - 100:,} more" if self._columns and self._columns[100:] else ""
        scale = ""
        if self.classes and len(self.classes) == 2:
            scale = f"; a score above 0 predicts {self.classes[1]!r}"
        return f"a frozen {self._title}, fitted elsewhere, that reads {names}{more}{scale}"

    def initial(self, inputs: int, rng: np.random.Generator) -> EstimatorValues:
        values = EstimatorValues(self.name, self._estimator, None, frozenset(self._units))
        if self.origin is None or self.origin.table is None:
            return values
        return replace(values, specimen=Specimen.of(RawRows(self.origin.table, self._columns), self._units))

    def fits(self, values: Any) -> bool:
        return values.refuse() if isinstance(values, SavedEstimator) else isinstance(values, EstimatorValues)

    def contradicts(self, values: Any) -> bool:
        return isinstance(values, EstimatorValues) and values.estimator.digest != self._estimator.digest

    def __repr__(self) -> str:
        return f"Frozen({self._title}, name={self.name!r})"


def _columns(estimator: Any, given: Any, table: Table | None) -> tuple[Name, ...] | None:
    if given is not None:
        single = isinstance(given, str | Expr) or not isinstance(given, Iterable)
        names = tuple(map(as_column_name, [given] if single else given))
        if not names or len(set(names)) < len(names) or isinstance(given, set | frozenset):
            raise ModelingError(
                f"columns lists each column once, in the estimator's order, but is {given!r:.80}."
            )
        return names
    fitted = fitted_names(getattr(estimator, "__self__", estimator))  # a method reads what its estimator does
    if fitted is None and is_function(estimator):
        return None
    if fitted is None:
        raise ModelingError(
            f"This {type(estimator).__name__} does not record the names of its columns. If it is not fitted, fit "
            "it. If it was fitted on an array, list them in that order, with columns=[...]."
        )
    # LightGBM writes each space in a name as an underscore.
    spelled = {str(name).replace(" ", "_"): name for name in (table.names if table else ())}
    return tuple(name if table and name in table.names else spelled.get(name, name) for name in fitted)


def _as_columns(matrix: Any, columns: tuple[Name, ...] | None) -> Table:
    """A bare matrix of training rows as a table."""
    shape: Any = getattr(matrix, "shape", ())
    if len(shape) != 2 or not columns or len(columns) not in (1, shape[1]):
        raise DataError(
            f"trained_on is {kind_of(matrix)}. Pass the table that the model was fitted on, or a matrix with one "
            "column for each of columns=[...]."
        )
    return as_table(
        {columns[0]: matrix} if shape[1] > len(columns) else dict(zip(columns, matrix.T, strict=True))
    )


@dataclass(frozen=True, eq=False)
class _Estimator:
    """A private copy, so that fitting the user's own again changes no solution and no certificate."""

    code: Any

    @staticmethod
    def of(given: Any) -> _Estimator:
        if isinstance(given, Frozen):
            return given._estimator
        is_module = hasattr(given, "named_parameters") and is_function(given)
        if is_module or isinstance(given, type | Predictor) or (is_function(given) and not callable(given)):
            advice = " For a torch module write Model(module, trainable=False)." * is_module
            advice += " For a column of scores write D[column]." * isinstance(given, str | Expr)
            raise ModelingError(
                f"Frozen takes a fitted estimator or a function of a frame, not {kind_of(given)}.{advice}"
            )
        try:
            return _Estimator(copy.deepcopy(given))
        except TypeError as error:
            raise ModelingError(
                f"This {type(given).__name__} cannot be copied ({error}). Freeze a function that calls it."
            ) from error

    @property
    def title(self) -> str:
        return "function" if is_function(self.code) else type(self.code).__name__

    @cached_property
    def digest(self) -> str:
        return content_digest(self.code)


@dataclass(frozen=True, eq=False)
class EstimatorValues(Fitted):
    name: str
    estimator: _Estimator
    #: What its rows look like, which decides the types that it is given.
    specimen: Specimen | None
    units: frozenset[Name | None] = frozenset()

    def prepared(self, rows: RawRows) -> Self:
        values = replace(self, specimen=self.specimen or Specimen.of(rows, self.units))
        scores = values._scores(rows)
        if (
            len(scores) > 1
            and not states_its_scale(self.estimator.code)
            and 0 <= scores.min() <= scores.max() <= 1
        ):
            raise ModelingError(
                f"The scores of the frozen model {self.name!r} all lie in [0, 1], like probabilities, so `> 0` would "
                "not be its decision. Return log-odds, as in np.log(p / (1 - p)), or the score less its threshold."
            )
        count = min(_ALONE, len(rows) // 2)
        if count and not _agree(
            values._scores(RawRows(rows.table.take(slice(count)), rows.columns)), scores[:count]
        ):
            raise ModelingError(
                f"The frozen model {self.name!r} gave a row different scores in different batches, so no test "
                "describes it. It must score each row alone, with no randomness and no statistic of the batch."
            )
        return values

    def scores(self, inputs: Sequence[Any], call: Node, rng: np.random.Generator) -> Array:
        assert self.specimen is not None
        inputs[0].check_assigned({each.name: each.values for each in self.specimen.columns})
        return self._scores(inputs[0])

    def _scores(self, rows: RawRows) -> Array:
        def compute() -> Array:
            parts = [
                replace(rows, table=piece) for piece in (rows.table.pieces() if not rows.assigned else ())
            ]
            return np.concatenate(
                [
                    raw_scores(self.estimator.code, partial(self._inputs, part), len(part), self.name)
                    for part in parts or [rows]
                ]
            )

        # A ladder of candidates asks for the same table's scores again and again.
        return compute() if rows.assigned else rows.table.remember((self.estimator, rows.columns), compute)

    def _inputs(self, rows: RawRows) -> Any:
        assert self.specimen is not None
        code = self.estimator.code
        if not is_function(code) and fitted_names(code) is None and not self.specimen.categorical:
            return rows.matrix()
        frame = rows.frame(self.specimen.categorical)
        if self.specimen.is_polars:
            import polars

            return polars.from_pandas(frame)
        return frame

    def state(self) -> list[Array]:
        return [np.frombuffer(bytes.fromhex(self.estimator.digest), np.uint8)]

    def without_code(self, name: str, *, frozen_weights: bool = True) -> SavedEstimator:
        assert self.specimen is not None
        return SavedEstimator(name, self.estimator.title, self.estimator.digest, self.specimen, self.probe())

    def probe(self) -> Array | None:
        """Its scores for the made-up rows; None if it refuses those, as it may for a level that it does not know."""
        assert self.specimen is not None
        with contextlib.suppress(CslError), np.errstate(all="ignore"):
            return flat(self._scores(self.specimen.rows()))[:, :_MOST_SAVED_OUTPUTS]
        return None


def _agree(one: Array, other: Array) -> bool:
    return one.shape == other.shape and np.abs(one - other).max() <= _AGREEMENT * np.abs(other).max()


@VALUES.member("estimator", name=TEXT, title=TEXT, digest=TEXT, specimen=SPECIMEN, outputs=optional(FLOATS))
@dataclass(frozen=True, eq=False)
class SavedEstimator(CodeMissing):
    """The marks by which an estimator is known again: what it holds, and what it makes of made-up rows."""

    name: str
    title: str
    digest: str
    specimen: Specimen
    outputs: Array | None

    def refuse(self) -> NoReturn:
        raise ModelingError(
            f"This needs the frozen {self.title} {self.name!r}, and a saved file holds no code. "
            f"Pass it as load(path, modules={{{self.name!r}: estimator}})."
        )

    def state(self) -> list[Array]:  # type: ignore[override]
        return [np.frombuffer(bytes.fromhex(self.digest), np.uint8)]

    def with_code(self, given: Any) -> EstimatorValues:
        values = EstimatorValues(self.name, _Estimator.of(given), self.specimen)
        is_same = holds_the_same = values.estimator.digest == self.digest
        if self.outputs is not None:
            is_same = (outputs := values.probe()) is not None and _agree(outputs, self.outputs)
        if not is_same:
            raise ModelingError(
                f"modules[{self.name!r}] is not the {self.title} that was saved, so neither the figures nor any "
                "certificate is for it. Pass that very one, or solve again with this one."
            )
        if not holds_the_same:
            warn(
                f"modules[{self.name!r}] scores made-up rows as the saved {self.title} did, but its contents differ, "
                "as they may after an upgrade. Unless it is the same model, no certificate applies."
            )
        return values


def _loaded(values: Any, given: Any, **saved: Any) -> Frozen | None:
    """The `Frozen` that a file declares, around these values; None if they are no estimator's."""
    if not isinstance(values, EstimatorValues | SavedEstimator):
        return None
    model = object.__new__(Frozen)
    model.name, model.classes, model._columns, model._units = (
        saved["name"],
        saved["classes"],
        saved["columns"],
        set(),
    )
    model._estimator = values.estimator if isinstance(values, EstimatorValues) else _Estimator(None)
    model._title = saved["title"]
    model.origin = None if saved["trained_on"] is None else Origin(None, None, saved["trained_on"])
    return model


def _as_fields(model: Frozen) -> dict[str, Any]:
    are_levels = model.classes and all(isinstance(each, str | int | float) for each in model.classes)
    return {
        "name": model.name,
        "title": model._title,
        "columns": model._columns,
        "classes": model.classes if are_levels else None,
        "trained_on": model.origin and model.origin.marks,
    }


_SAVED = fields(
    name=TEXT,
    title=TEXT,
    columns=optional(listed(NAME)),
    classes=optional(LEVELS),
    trained_on=optional(listed(FINGERPRINT)),
)
MODELS.add("frozen", _SAVED.converted(_as_fields, lambda saved: partial(_loaded, **saved)), Frozen)
