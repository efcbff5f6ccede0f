"""Least squares on the margins, which are the rows' distances from their thresholds.

It gives a start that puts each threshold amid its rows, and the directions that offset one group's margins alone.
Neither depends on the units of the data, or on how a model encodes its groups.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from cslmodel.backends._engine.arrays import Array, Indices, compact, root_mean_square
from cslmodel.backends._engine.derivatives.formulas import Application, Scalar, Smoothing, in_order
from cslmodel.backends._engine.derivatives.functions import Absolute, square
from cslmodel.backends._engine.derivatives.stages import Mean, Means, Sampling
from cslmodel.backends._engine.derivatives.system import Point, System

from ..sqp.hessian_policy import estimate_costs
from ..sqp.metric import assemble, factorise

#: Each group costs a dozen passes over the rows, so more than these are left to the sigmoids.
_MOST_GROUPS = 64
#: Of the Gram matrix's diagonal. Where columns are redundant, it leaves all that it can to an intercept.
_RIDGE, _INTERCEPT_RIDGE = 1e-7, 1e-14
#: A weight that moves the margins by less than this share of the offset is rounding, as redundant columns magnify it.
_NEGLIGIBLE = 1e-5
#: A direction is a group's own if it leaves no more than this share of the squared offset unexplained.
_LEAK = 1e-6


def centring(system: System) -> System:
    """The system with the mean square of every margin for its objective.

    The distance from a kink inside a margin counts too, so `abs(f - y) <= r` centres `f` on `y`.
    """
    stages = []
    for stage, margins in _margins(system):
        kinks = [n for n in in_order(margins) if isinstance(n, Application) and n.function == Absolute()]
        centred = [*margins, *(kink.arguments[0] for kink in kinks)]
        stages.append((stage, [Mean(Application(square, (u,)), None, 1, stage.length) for u in centred]))
    extended = _with_means(system, stages)
    objective = 1.0 * (np.arange(extended.forms.shape[1]) >= system.forms.shape[1])[None]
    forms = sparse.vstack([sparse.csr_array(objective), sparse.csr_array(extended.forms)[1:]])
    constants = np.append(0.0, system.constants[1:])
    return replace(extended, forms=compact(forms), constants=constants, terms=(objective, np.zeros(1)))


def offsets(point: Point, units: Array) -> tuple[list[Array], list[list[Array]]]:
    """The directions that add 1 to a margin in all rows, and those that do so in one group, for each grouping."""
    shared: list[Array] = []
    by_grouping: dict[tuple[Means, int], list[Array]] = {}
    for stage, margins in _margins(point.system):
        groupings = _groupings(point.system, stage)
        for margin in margins:
            everyone = np.zeros(stage.length, np.intp)
            shared += _group_offsets(point, stage, margin, everyone, units, exact=False)
            for number, codes in enumerate(groupings):
                found = _group_offsets(point, stage, margin, codes, units, exact=True)
                by_grouping.setdefault((stage, number), []).extend(found if len(found) > 1 else [])
    families = (_distinct(directions, units) for directions in by_grouping.values() if directions)
    return _distinct(shared, units), [family for family in families if len(family) <= _MOST_GROUPS]


def _margins(system: System) -> Iterator[tuple[Means, list[Scalar]]]:
    """Each pass over rows that makes decisions, with what its steps read."""
    for stage in system.stages:
        margins = [u for node in stage.nodes if node in system.steps for u in node.arguments]
        if margins and isinstance(stage, Means):
            yield stage, list(dict.fromkeys(margins))


def _groupings(system: System, stage: Means) -> list[Indices]:
    """The groups of each rate that has several, and the cells that the conditions of the other rates cut."""
    rates = [m for m in stage.means if any(node in system.steps for node in in_order([m.output]))]
    groupings: list[Indices] = []
    for codes in (m.codes for m in rates if m.codes is not None and 1 < m.count <= _MOST_GROUPS):
        for number, known in enumerate(groupings):
            # Rates by one column among the positive and among the negative rows have the same groups.
            both, merged = (known >= 0) & (codes >= 0), np.maximum(known, codes)
            agree = np.array_equal(known[both], codes[both]) if both.any() else merged.min() >= 0
            if agree and known.max() == codes.max():
                groupings[number] = merged
                break
        else:
            groupings.append(codes)
    cells = np.zeros(stage.length, np.intp)
    for mean in rates:
        if mean.codes is not None and mean.count == 1 and cells.max() < _MOST_GROUPS:
            joint = 2 * cells + (mean.codes >= 0)
            cells = (np.cumsum(np.bincount(joint) > 0) - 1)[joint]
    return [*groupings, cells] if 0 < cells.max() < _MOST_GROUPS else groupings


def _group_offsets(
    point: Point, stage: Means, margin: Scalar, codes: Indices, units: Array, *, exact: bool
) -> list[Array]:
    """For the smallest unions of groups that the model can offset alone, the directions that do so."""
    size, count = point.system.size, int(codes.max()) + 1
    squares = Mean(Application(square, (margin,)), np.minimum(codes, 0), 1, stage.length)
    system = _with_means(point.system, [(stage, [squares, Mean(margin, codes, count, stage.length)])])
    extended = Point(system, point.theta, Smoothing(counting=True), point)
    fit, evaluation = system.stages[-1], extended.evaluations[-1]
    weights = np.append(0.5, np.zeros(count))
    as_sparse = estimate_costs(system).is_sparse
    gram = assemble(extended, fit.hessian(evaluation, weights, Sampling()), as_sparse=as_sparse)
    diagonal = np.abs(gram.matrix.diagonal())
    ridge = _RIDGE * np.where(diagonal > 0, diagonal, (np.max(diagonal * units**2) or 1.0) / units**2)
    for score in (score for score in stage.scores if score.columns.has_intercept and score.index[-1] < size):
        ridge[score.index[-1]] *= _INTERCEPT_RIDGE / _RIDGE if score.columns.width > 1 else 1.0

    sums = np.zeros((count, len(extended.z)))
    sums[:, fit.span.start + 1 :] = np.eye(count)
    means = extended.adjoints(sums)[:, :size]  # each group's mean margin, as a function of the direction
    shares = np.bincount(codes[codes >= 0], minlength=count) / np.count_nonzero(codes >= 0)

    def fitted(is_free: Array) -> Array:
        solve = factorise(gram, np.where(is_free, ridge, ridge / _RIDGE**3), convex=False)
        found = np.zeros_like(means)
        for _ in range(3):  # each pass takes the ridge's bias out of the last
            found = is_free * solve(means * shares[:, None] + ridge * found)
        return found

    # A line is quick to search when it moves few weights, so those that do next to nothing are held at 0.
    effects = np.abs(fitted(np.ones(size, bool))) * np.sqrt(diagonal)
    directions = fitted((effects > _NEGLIGIBLE * np.sqrt(shares)[:, None]).any(axis=0))
    if not exact:
        return list(directions)
    # The offsets that the model can make are the ones that least squares gives back unchanged.
    roots = np.sqrt(shares)
    kept, vectors = np.linalg.eigh((means * roots[:, None]) @ (directions / roots[:, None]).T)
    basis = vectors[:, kept > 1 - _LEAK]
    unions = np.unique(np.abs(basis @ basis.T) > _LEAK, axis=0)
    return list(unions[unions.any(axis=1)] @ directions)


def _distinct(directions: Sequence[Array], units: Array) -> list[Array]:
    """One of each set of parallel directions, as `score > 0` and `score <= 1` give."""
    kept: list[tuple[Array, Array]] = []
    for direction in directions:
        unit = direction / units / (root_mean_square(direction / units) or np.nan)
        if np.isfinite(unit).all() and all(abs(np.mean(unit * other)) < 1 - _LEAK for _, other in kept):
            kept.append((direction, unit))
    return [direction for direction, _ in kept]


def _with_means(system: System, extra: Sequence[tuple[Means, Sequence[Mean]]]) -> System:
    """The system with more means of its stages' scores, which no form reads."""
    stages, width = list(system.stages), system.forms.shape[1]
    for stage, means in extra:
        stages.append(Means(stage.scores, means, width))
        width = stages[-1].span.stop
    padding = sparse.csr_array((len(system.constants), width - system.forms.shape[1]))
    forms = compact(sparse.hstack([sparse.csr_array(system.forms), padding], format="csr"))
    return replace(system, stages=stages, forms=forms)
