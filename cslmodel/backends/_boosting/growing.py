"""LightGBM's part: one tree for each output, from each row's slope and curvature."""

from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._errors import BackendError
from cslmodel._models.forests import Grove

from .bins import Bins

#: A leaf's value must pool this many rows. LightGBM only estimates a leaf's rows when it splits, from their curvature.
FEWEST_ROWS = 5
#: Curvatures are scaled to a mean of 1, and slopes to a mean square of 1. So a sum of curvatures is in rows, and a
#: split's gain is a chi-squared statistic.
_DEFAULTS = {
    "min_data_in_leaf": 20,
    "min_sum_hessian_in_leaf": 10,
    "lambda_l2": 10,
    "verbosity": -1,
}
_FIXED = {
    "objective": "none",
    "metric": "none",
    "learning_rate": 1,
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "deterministic": True,
    "force_row_wise": True,
}
#: How often a tree with a tiny leaf is grown again, each time asking for twice the curvature in a leaf.
_RETRIES = 12
#: The demand then falls back by this factor in each round.
_RELAXATION = 1.02
_BY_LEVEL, _HOLES_LEFT, _HAS_HOLES = 1, 2, 8  # the bits of LightGBM's `decision_type`


class Nursery:
    """One model's rows as LightGBM holds them. Every run of boosting on them shares it."""

    def __init__(
        self, x: Any, has_levels: Array, signs: Array, options: Mapping[str, Any], seed: int
    ) -> None:
        self.bins = Bins(x, has_levels)
        has_levels, signs = has_levels[self.bins.columns], signs[self.bins.columns]
        self.marks = _marks(self.bins.codes)
        monotone = {"monotone_constraints": signs.tolist()} if signs.any() else {}
        self.settings = {**_DEFAULTS, **options, **_FIXED, **monotone, "seed": seed % 2**31}
        levels = np.flatnonzero(has_levels).tolist()
        self.rows = lightgbm.Dataset(self.bins.codes, categorical_feature=levels, params=self.settings)
        try:
            self.rows.construct()
        except lightgbm.basic.LightGBMError as error:
            raise BackendError(
                f"LightGBM refused its options: {error} Check Boosting(options=...)."
            ) from error
        self.bins.codes = None
        self.can_split = any(self.rows.feature_num_bin(index) > 1 for index in range(len(signs)))


class Grower:
    """The trees of one run. It gives each as a full Newton step, which the caller scales and adds up."""

    def __init__(self, nursery: Nursery, outputs: int, leaves: int, copies: int) -> None:
        self._bins, self._fewest, self._strictness = nursery.bins, FEWEST_ROWS * copies, 1.0
        settings = {**nursery.settings, "num_class": outputs, "num_leaves": leaves}
        self._booster = lightgbm.Booster(settings, nursery.rows) if nursery.can_split else None
        self._sums = np.zeros((outputs, nursery.rows.num_data()))

    def grow(self, slopes: Array, curvatures: Array) -> tuple[Grove, Array]:
        """New trees, and what they add to each score. The arguments and the result are (outputs, rows)."""
        mean, spread = curvatures.mean(), np.sqrt(np.vdot(slopes, slopes) / slopes.size)
        for _ in range(_RETRIES if self._booster and spread > 0 else 0):
            size = self._strictness
            texts, change = self._update(slopes / (spread * size), curvatures / (mean * size))
            trees = [_fields(text) for text in texts]
            if not any(tree["num_leaves"] != "1" for tree in trees):
                break
            counts = [
                int(n) for tree in trees if tree["num_leaves"] != "1" for n in tree["leaf_count"].split()
            ]
            if min(counts) >= self._fewest:
                self._strictness = max(size / _RELAXATION, 1.0)
                grove = Grove.joined(_tree(tree, output, self._bins) for output, tree in enumerate(trees))
                return grove.scaled(spread / mean), change * (spread / mean)
            self._strictness *= 2
        else:
            self._strictness = 1.0
        values = constant_step(slopes, curvatures)
        return Grove.of_leaves(np.arange(len(values)), values), np.broadcast_to(values[:, None], slopes.shape)

    def _update(self, slopes: Array, curvatures: Array) -> tuple[list[str], Array]:
        """Have LightGBM grow a round. Returns the text of each tree, and the change in the rows' sums."""
        booster, before = self._booster, self._sums
        assert booster is not None
        done = booster.current_iteration()
        pair = (slopes.T, curvatures.T) if len(slopes) > 1 else (slopes[0], curvatures[0])
        if booster.update(fobj=lambda *_: pair):
            return [], np.zeros(0)
        booster.eval_train(self._note_sums)
        text = booster.model_to_string(start_iteration=done, num_iteration=1)
        return text.partition("end of trees")[0].split("\nTree=")[1:], self._sums - before

    def _note_sums(self, sums: Array, _: Any) -> list[Any]:
        """A metric that measures nothing, since only a metric is shown LightGBM's sums after a round."""
        self._sums = sums.T.reshape(self._sums.shape).copy()
        return []


def _marks(codes: Any) -> Array:
    """A number for each row, which is the same where the rows' bins are."""
    weights = np.random.default_rng(0).uniform(1, 2, codes.shape[1])
    if not isinstance(codes, np.ndarray):
        return np.nan_to_num(codes @ weights)
    return sum(weight * np.fmin(column, 0.5 + 2**22) for weight, column in zip(weights, codes.T, strict=True))


def constant_step(slopes: Array, curvatures: Array) -> Array:
    """The Newton step of each output's intercept."""
    totals = curvatures.sum(axis=1)
    return -slopes.sum(axis=1) / np.where(totals > 0, totals, np.inf)


def _fields(text: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def _tree(fields: Mapping[str, str], output: int, bins: Bins) -> Grove:
    """A tree of LightGBM's text, with its thresholds in the columns' units and its leaves in order."""

    def read(name: str, kind: Any = int) -> list[Any]:
        return list(map(kind, fields.get(name, "").split()))

    left, right, values = read("left_child"), read("right_child"), read("leaf_value", float)
    if not left:
        return Grove.of_leaves(np.array([output]), np.array(values))
    # A child is a later split, or else the complement of a leaf's number.
    below: dict[int, int] = {}
    for split in reversed(range(len(left))):
        below[split] = below.get(left[split], 1) + below.get(right[split], 1)
    first, runs = {0: 0}, []
    for split in range(len(left)):
        first[left[split]], first[right[split]] = first[split], first[split] + below.get(left[split], 1)
        runs.append((first[split], first[right[split]], first[split] + below[split]))
    ordered = np.empty(len(values))
    ordered[[first[~leaf] for leaf in range(len(values))]] = values

    columns, bounds, words = (
        read("split_feature"),
        read("cat_boundaries"),
        np.array(read("cat_threshold"), "<u4"),
    )
    thresholds, holes_left, levels = [], [], []
    for column, cut, kind in zip(columns, read("threshold", float), read("decision_type"), strict=True):
        if kind & _BY_LEVEL:
            own = words[bounds[int(cut)] : bounds[int(cut) + 1]]
            levels.append(np.unpackbits(own.view(np.uint8), bitorder="little").nonzero()[0])
            thresholds.append(0.0)
            holes_left.append(False)
        else:
            levels.append(np.zeros(0, np.int64))
            thresholds.append(bins.threshold(column, int(min(cut, 2**31) // 1)))
            holes_left.append(bool(kind & _HOLES_LEFT) if kind & _HAS_HOLES else cut >= 0)
    splits = (
        bins.columns[columns],
        thresholds,
        holes_left,
        list(map(len, levels)),
        runs,
        np.concatenate(levels),
    )
    return Grove._make(map(np.array, ([len(values)], [output], ordered, *splits)))
