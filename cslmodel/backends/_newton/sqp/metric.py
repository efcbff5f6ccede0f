"""Hessians of the Lagrangian: their assembly, and solving with them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from cslmodel._errors import BackendError
from cslmodel.backends._engine.arrays import Array, Matrix, compact, dense
from cslmodel.backends._engine.derivatives.design_products import Block
from cslmodel.backends._engine.derivatives.system import Point
from cslmodel.backends._engine.derivatives.unformed import Product, Unformed

Solver: TypeAlias = Callable[[Array], Array]  # multiplies each row of a matrix by the inverse Hessian

_JITTER = 2e-15  # of the diagonal: about the rounding error of a Gram matrix's entries
_UNFORMED_JITTER = 1e-9  # iteration needs a flat direction to stand well clear of that rounding
_MEMORY = 30  # steps; twice as many as pass between Hessians that are dear
_SECANT = 1e-8  # a step that shows less curvature than this share of its terms shows only rounding
#: Shares of entries above which dense products beat sparse ones: in a coupling, and in a large remainder.
_DENSE_COUPLING, _DENSE_REMAINDER, _LARGE = 0.05, 0.01, 1000
_SLICED = 50  # rows; a smaller block is added sooner by index than it is checked for being a slice


@dataclass(frozen=True)
class Hessian:
    """`matrix + factors.T @ core @ factors`. Keeping the second part apart leaves a sparse matrix sparse."""

    matrix: Matrix
    factors: Array | None = None
    core: Array | None = None


def assemble(point: Point, blocks: Iterable[Block], *, as_sparse: bool) -> Hessian:
    """Sum blocks placed in `z`, taking those on a stage's outputs back to the parameters by the chain rule."""
    size, blocks = point.system.size, [block for block in blocks if len(block.rows) and len(block.columns)]
    touched = np.zeros(len(point.z), dtype=bool)
    touched[:size] = True
    for block in blocks:
        touched[block.rows] = True
    places = np.cumsum(touched) - 1
    placed = [Block(places[block.rows], places[block.columns], block.entries) for block in blocks]
    inner = size + np.flatnonzero(touched[size:])
    if not len(inner):
        return Hessian(sum_blocks(placed, size, as_sparse=as_sparse))
    own = [block for block in placed if max(block.rows.max(), block.columns.max()) < size]
    products = [block for block in own if as_sparse and isinstance(block.entries, Product)]
    rest = [_formed(block) for block in placed if not any(block is each for each in products)]
    whole = sum_blocks(rest, size + len(inner), as_sparse=as_sparse)
    picks = np.zeros((len(inner), len(point.z)))
    picks[np.arange(len(inner)), inner] = 1.0
    gradients = point.adjoints(picks)[:, :size]
    mixed, core = dense(whole[size:, :size]), dense(whole[size:, size:])
    if not as_sparse:
        half = gradients.T @ (mixed + 0.5 * core @ gradients)
        return Hessian(whole[:size, :size] + half + half.T)
    identity = np.eye(len(inner))
    paired = np.block([[core, identity], [identity, np.zeros_like(core)]])
    matrix = Unformed(whole[:size, :size], products) if products else whole[:size, :size]
    return Hessian(matrix, np.vstack([gradients, mixed]), paired)


def sum_blocks(blocks: Iterable[Block], size: int, *, as_sparse: bool) -> Matrix:
    if not as_sparse:
        return _dense_sum(map(_formed, blocks), size)
    blocks = list(blocks)
    explicit = _sparse_sum([block for block in blocks if not isinstance(block.entries, Product)], size)
    products = [block for block in blocks if isinstance(block.entries, Product)]
    return Unformed(explicit, products) if products else explicit


def factorise(hessian: Hessian, damping: Array, *, convex: bool, exact: bool = False) -> Solver:
    """A solver for the Hessian plus a positive diagonal, made positive definite if it is not.

    One that is too large to form is solved by iteration: roughly or, for a proof, `exact`ly or else as NaN.
    """
    diagonal = np.abs(hessian.matrix.diagonal()) + damping
    if not np.isfinite(diagonal).all():
        raise _breakdown("a second derivative is not finite")
    scaling = 1.0 / np.sqrt(diagonal)
    if isinstance(hessian.matrix, Unformed):
        inner = _iterative_solver(hessian.matrix, damping_of(hessian, damping), diagonal, convex, exact=exact)
        scaling = np.ones(len(scaling))
    elif isinstance(hessian.matrix, np.ndarray):
        scaled = hessian.matrix * scaling
        scaled *= scaling[:, None]
        inner = _dense_solver(scaled, damping / diagonal, convex)
    else:
        stretch = sparse.diags_array(scaling)
        inner = _sparse_solver(stretch @ hessian.matrix @ stretch, damping / diagonal)

    def solve(rows: Array) -> Array:
        return inner(rows * scaling) * scaling

    if hessian.factors is None or hessian.core is None:
        return solve
    # The Woodbury identity, on factors scaled to one length so that its small system is well conditioned.
    if not np.isfinite(solved := solve(hessian.factors)).all():
        return lambda rows: np.full_like(rows, np.nan)
    lengths = np.sqrt(np.abs(np.einsum("ij,ij->i", solved, hessian.factors)))
    kept = np.flatnonzero(lengths)
    factors, solved = (rows[kept] / lengths[kept, None] for rows in (hessian.factors, solved))
    core = (hessian.core * lengths * lengths[:, None])[kept[:, None], kept]
    middle = np.linalg.lstsq(np.eye(len(kept)) + core @ factors @ solved.T, core, rcond=1e-15)[0]
    return lambda rows: solve(rows) - (rows @ solved.T) @ middle @ solved


def damping_of(hessian: Hessian, damping: Array) -> Array:
    """All that `factorise` adds to the diagonal, to the nearest order of magnitude."""
    return damping + (_UNFORMED_JITTER if isinstance(hessian.matrix, Unformed) else _JITTER) * np.abs(
        hessian.matrix.diagonal()
    )


@dataclass
class Metric:
    """An inverse Hessian, corrected by limited-memory BFGS for the steps taken since it was built.

    A `rough` one is right only up to a factor, which the latest step supplies.
    """

    base: Solver
    rough: bool = False
    _pairs: list[tuple[Array, Array, float]] = field(default_factory=list)
    _factor: float = 1.0

    def learn(self, step: Array, gradient_change: Array) -> None:
        curvature = float(step @ gradient_change)
        if not curvature > _SECANT * float(np.abs(step) @ np.abs(gradient_change)):
            return
        self._pairs = [*self._pairs[1 - _MEMORY :], (step, gradient_change, 1.0 / curvature)]
        if self.rough:
            self._factor = curvature / float(self.base(gradient_change[None])[0] @ gradient_change)

    def solve(self, rows: Array) -> Array:
        shares = []
        for step, change, inverse in reversed(self._pairs):
            shares.append(inverse * (rows @ step))
            rows = rows - shares[-1][:, None] * change
        rows = self.base(rows) * self._factor
        for (step, change, inverse), share in zip(self._pairs, reversed(shares), strict=True):
            rows += (share - inverse * (rows @ change))[:, None] * step
        return rows


def _breakdown(cause: str) -> BackendError:
    return BackendError(
        f"The backend 'newton' broke down, as {cause}. Look for extreme values in the data, keep the "
        "arguments of log, sqrt and / away from 0, or use backend='auto'."
    )


def _formed(block: Block) -> Block:
    return block._replace(entries=block.entries.formed()) if isinstance(block.entries, Product) else block


def _dense_sum(blocks: Iterable[Block], size: int) -> Array:
    total = np.zeros((size, size))
    for rows, columns, entries in blocks:
        if not isinstance(entries, np.ndarray):
            cells = sparse.coo_array(entries)
            np.add.at(total, (rows[cells.row], columns[cells.col]), cells.data)
        elif len(rows) > _SLICED and (np.diff(rows) == 1).all() and (np.diff(columns) == 1).all():
            total[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] += entries
        else:
            total[rows[:, None], columns] += entries
    return total


def _sparse_sum(blocks: Iterable[Block], size: int) -> Matrix:
    parts = [(np.zeros(0), np.zeros(0, np.intp), np.zeros(0, np.intp))]
    for rows, columns, entries in blocks:
        cells = sparse.coo_array(entries)
        parts.append((cells.data, rows[cells.row], columns[cells.col]))
    data, row, column = (np.concatenate(part) for part in zip(*parts, strict=True))
    return sparse.csr_array((data, (row, column)), shape=(size, size))


def _iterative_solver(
    matrix: Unformed, damping: Array, diagonal: Array, convex: bool, *, exact: bool
) -> Solver:
    """Precondition each wide column alone, and all the others together, since those may be collinear.

    A column's weights for several classes go together too: only a ridge resists moving them all alike.
    """
    narrow = matrix.narrow
    block = compact(matrix.explicit[narrow][:, narrow])
    inner = factorise(Hessian(block), damping[narrow], convex=convex) if len(narrow) else np.copy

    across = matrix.pinched - sparse.diags_array(matrix.pinched.diagonal())
    is_coupled = convex and across.count_nonzero() > 0
    coupled = (
        splu((across + sparse.diags_array(diagonal + damping)).tocsc(), "NATURAL") if is_coupled else None
    )

    def roughly(vector: Array) -> Array:
        found = coupled.solve(vector) if coupled else vector / diagonal
        found[narrow] = inner(vector[None, narrow])[0]
        return found

    return matrix.solver(damping, roughly, exact=exact)


def _dense_solver(matrix: Array, damping: Array, convex: bool) -> Solver:
    diagonal = matrix.diagonal() + damping
    for jitter in _JITTER * 10.0 ** np.arange(17 if convex else 1):
        np.fill_diagonal(matrix, diagonal + jitter)
        factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, clean=False)
        if not failed:
            return lambda rows: linalg.lapack.dpotrs(factor, rows.T, lower=True)[0].T
    if convex or not np.isfinite(matrix).all():
        raise _breakdown("rounding made the Hessian indefinite")
    # Negative curvature still tells how far the quadratic model can be trusted, so keep its size.
    np.fill_diagonal(matrix, diagonal - damping)
    values, vectors = np.linalg.eigh(matrix)
    return _dense_solver((vectors * np.abs(values)) @ vectors.T, damping, convex=True)


def _sparse_solver(matrix: Matrix, damping: Array) -> Solver:
    """Eliminate variables that do not meet, such as the levels of one column, and factorise the rest densely."""
    matrix = sparse.csr_array(matrix + sparse.diags_array(damping + _JITTER))
    apart = _independent(matrix)
    first, rest = np.flatnonzero(apart), np.flatnonzero(~apart)
    pivots = np.maximum(np.abs(matrix.diagonal()[first]), _JITTER)
    coupling = matrix[first][:, rest]
    if coupling.nnz > _DENSE_COUPLING * len(first) * len(rest):
        coupling = coupling.toarray()
    scaled = coupling.T / pivots
    remainder = matrix[rest][:, rest] - scaled @ coupling
    if not len(rest):
        return lambda rows: rows / pivots
    if (
        sparse.issparse(remainder)
        and len(rest) > _LARGE
        and remainder.nnz < _DENSE_REMAINDER * len(rest) ** 2
    ):
        inner = _sparse_solver(remainder, np.zeros(len(rest)))
    else:
        inner = _dense_solver(np.array(dense(remainder)), np.zeros(len(rest)), convex=False)

    def solve(rows: Array) -> Array:
        solved = np.empty_like(rows)
        solved[:, rest] = inner(rows[:, rest] - (scaled @ rows[:, first].T).T)
        solved[:, first] = (rows[:, first] - (coupling @ solved[:, rest].T).T) / pivots
        return solved

    return solve


def _independent(matrix: Matrix) -> np.ndarray:
    """A large set of variables with no entry between any two, chosen greedily from the least connected."""
    chosen, barred = np.zeros((2, matrix.shape[0]), dtype=bool)
    starts = matrix.indptr
    for variable in np.argsort(np.diff(starts), kind="stable").tolist():
        if not barred[variable]:
            chosen[variable] = True
            barred[matrix.indices[starts[variable] : starts[variable + 1]]] = True
    return chosen
