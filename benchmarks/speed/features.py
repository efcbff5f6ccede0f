"""Features beyond plain columns: splines on Adult, and a wide sparse matrix."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import cslmodel as csl

from . import convex, memory
from .data import Sample
from .table import Check, Row, durations, within
from .timing import Stopwatch

_STORED_A_ROW = 10


def splines(watch: Stopwatch, train: Sample, test: Sample) -> Iterator[Row]:
    variant = convex.Variant(basis=csl.Splines())
    ours, linear = watch.race(
        {"ours": partial(convex.solve, train, variant), "ours, linear": partial(convex.solve, train)}
    )
    scores = (each.answer.predict(test.frame) for each in (ours, linear))
    curved, straight = (np.logaddexp(0, np.where(test.rich, -each, each)).mean() for each in scores)
    better = Check(curved < straight, f"test loss {curved:.4f}, against the linear model's {straight:.4f}")
    ratio = f"{ours.seconds / linear.seconds:.1f} x the time"
    check = convex.proved(ours.answer) & better
    yield Row("A on Adult, with splines", *durations(ours, linear), ratio, check, "< 1 s", ours.seconds < 1)


def sparse(watch: Stopwatch, rows: int = 20_000, width: int = 50_000) -> Iterator[Row]:
    """Ridge logistic regression on a matrix that would take 8 GB if it were dense."""
    x, y = _documents(rows, width)
    work = f"Sparse {rows:,} x {width:,}"
    peer = LogisticRegression(C=1, tol=1e-9, max_iter=1000)
    ours, theirs = watch.race({"ours": partial(_solve, x, y), "`lbfgs`": partial(peer.fit, x, y)})
    scores = peer.decision_function(x)
    right = np.mean(np.logaddexp(0, scores) - y * scores) + np.sum(peer.coef_**2) / (2 * rows)
    difference = ours.answer.value - right
    same = Check(
        abs(difference) < 1e-8, f"optimum {ours.answer.value:.9f}, {difference:+.0e} from the peer's"
    )
    yield within(work, ours, theirs, convex.proved(ours.answer) & same, times=3)
    for backend in ("newton", "torch"):
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            size, value = pool.submit(_memory, rows, width, backend).result()
        near = Check(value < 1.01 * right, f"objective {value / right - 1:+.0e} from the optimum")
        cells = f"{size / 1e6:.0f} MB", f"{8 * rows * width / 1e6:,.0f} MB, X if dense"
        ratio = f"{size / (8 * rows * width):.3f} x X"
        yield Row(f"{work}: extra memory on {backend}", *cells, ratio, near, "< 1 GB", size < 1e9)


def _documents(rows: int, width: int) -> tuple[sp.csr_array, np.ndarray]:
    rng, stored = np.random.default_rng(0), _STORED_A_ROW * rows
    entries = rng.random(stored)
    x = sp.csr_array(
        (entries, (np.arange(stored) // _STORED_A_ROW, rng.integers(0, width, stored))), (rows, width)
    )
    return x, x @ rng.normal(size=width) + rng.logistic(size=rows) > 0


def _solve(x: sp.csr_array, y: np.ndarray, backend: str = "auto") -> csl.Solution:
    D, f = csl.Distribution(), csl.Linear()
    loss = csl.E[csl.cross_entropy(f(D["x"]), D["y"])] + csl.sum_squares(f.weights) / (2 * len(y))
    return csl.Problem(csl.Minimize(loss)).solve({"x": x, "y": y}, backend=backend, verbose=False)


def _memory(rows: int, width: int, backend: str) -> tuple[int, float]:
    """Measure a solve's peak, imports included, in a process of its own."""
    (x, y), values = _documents(rows, width), []
    return memory.peak(lambda: values.append(_solve(x, y, backend).value)), values[0]
