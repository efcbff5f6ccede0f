"""`Trees`: a sum of decision trees, held as NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cslmodel._codecs import FINITE, INTEGER, NAME, SIZE, TEXT, mapping, optional
from cslmodel._errors import ModelingError
from cslmodel._language.expressions import Expr
from cslmodel._language.models import Predictor
from cslmodel._language.monotone import checked_monotone
from cslmodel._language.operands import as_count, as_name, finite
from cslmodel._language.owners import Growth

from .forests import MOST_LEAVES, Forest
from .protocol import MODELS


@MODELS.member(
    "trees",
    name=TEXT,
    outputs=SIZE,
    rounds=optional(SIZE),
    leaves=optional(SIZE),
    learning_rate=optional(FINITE),
    monotone=mapping(NAME, INTEGER),
)
class Trees(Predictor):
    """Gradient-boosted decision trees. The data decide each setting that is left out.

    Args:
        outputs: How many scores a row gets, such as one for each class.
        rounds: How many trees each output gets. A limit that is still broken then earns a few more.
        leaves: The most leaves of a tree.
        learning_rate: The share of its Newton step that each tree takes.
        monotone: By column, +1 if no score may fall as it rises, and -1 if none may rise.

    >>> Trees(monotone={"income": +1})
    Trees(1, monotone={'income': 1}, name='model')
    """

    description = "a sum of decision trees"
    outputs: int
    growth: Growth

    def __init__(
        self,
        outputs: int = 1,
        *,
        rounds: int | None = None,
        leaves: int | None = None,
        learning_rate: float | None = None,
        monotone: Mapping[Any, int] | None = None,
        name: str = "model",
    ) -> None:
        self.outputs, self.name = as_count(outputs, "outputs"), as_name(name, "a model")
        self.rounds = None if rounds is None else as_count(rounds, "rounds")
        self.leaves = None if leaves is None else as_count(leaves, "leaves")
        self.learning_rate = None if learning_rate is None else finite(learning_rate, "learning_rate")
        self.monotone = checked_monotone(monotone)
        if self.leaves is not None and not 2 <= self.leaves <= MOST_LEAVES:
            raise ModelingError(
                f"leaves is from 2 to {MOST_LEAVES:,}, not {leaves}. Leave it out for the default."
            )
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise ModelingError(
                f"learning_rate is above 0 and at most 1, not {learning_rate}. Leave it out for the default."
            )
        self.growth = Growth(self.rounds, self.leaves, self.learning_rate, self.monotone)

    @property
    def weights(self) -> Expr:
        raise ModelingError(
            "Trees have no weights, and need no ridge. For a smaller model set leaves or rounds."
        )

    def initial(self, inputs: int, rng: np.random.Generator) -> Forest:
        return Forest.constant(inputs, self.outputs, self.monotone)

    def fits(self, values: Any) -> bool:
        is_alike = isinstance(values, Forest) and len(values.intercept) == self.outputs
        return is_alike and self.monotone.items() <= values.monotone.items()

    def __repr__(self) -> str:
        given: Iterable[tuple[str, Any]] = self.growth._asdict().items()
        settings = "".join(f"{key}={value!r}, " for key, value in given if value)
        return f"Trees({self.outputs}, {settings}name={self.name!r})"
