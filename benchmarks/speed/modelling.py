"""Classic convex problems, beside the same ones written straight in CVXPY. Both times include stating the problem."""

from collections.abc import Callable, Iterator

import cvxpy as cp
import numpy as np

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, Problem, constant

from .convex import proved
from .table import Check, Row, faster, within
from .timing import Stopwatch, Timed

ASSETS, SHARE, LIMIT = 10, 0.95, 0.04


def _race(
    watch: Stopwatch, ours: Callable[[], csl.Solution], raw: Callable[[], cp.Problem]
) -> tuple[Timed, Timed, Check]:
    mine, theirs = watch.race(
        {"cslmodel": ours, "CVXPY with Clarabel": lambda: raw().solve(solver="CLARABEL")}
    )
    difference = mine.answer.value / theirs.answer - 1
    same = Check(abs(difference) <= 1e-6, f"optimum {difference:+.0e} from the peer's, relatively")
    return mine, theirs, proved(mine.answer) & same


def mean_cvar(watch: Stopwatch, rows: int = 100_000) -> Iterator[Row]:
    """The long-only portfolio with the highest mean return under a limit on its CVaR."""
    shocks = np.random.default_rng(0).standard_t(5, (rows, ASSETS))
    returns = np.linspace(0, 0.01, ASSETS) + np.linspace(0.01, 0.06, ASSETS) * shocks

    def ours() -> csl.Solution:
        w = csl.Variable("w", ASSETS)
        gain = csl.Distribution()["returns"] @ w
        limits = [csl.cvar(-gain, SHARE) <= LIMIT, csl.sum(w) == 1, w >= 0]
        return Problem(Maximize(E[gain]), limits).solve({"returns": returns}, verbose=False)

    def raw() -> cp.Problem:
        w = cp.Variable(ASSETS)
        limits = [cp.cvar(-returns @ w, SHARE) <= LIMIT, cp.sum(w) == 1, w >= 0]
        return cp.Problem(cp.Maximize(returns.mean(0) @ w), limits)

    yield faster(f"Mean-CVaR portfolio, {rows:,} x {ASSETS}", *_race(watch, ours, raw), times=10)


def transport(watch: Stopwatch, sources: int, sinks: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    cost, supply, demand = (
        rng.uniform(1, 100, (sources, sinks)),
        rng.uniform(50, 150, sources),
        rng.uniform(1, 2, sinks),
    )
    demand *= 0.9 * supply.sum() / demand.sum()

    def ours() -> csl.Solution:
        flow = csl.Variable("flow", cost.shape)
        sent, received = flow @ constant(np.ones(sinks)), constant(np.ones(sources)) @ flow
        limits = [sent <= constant(supply), received >= constant(demand), flow >= 0]
        return Problem(Minimize(csl.sum(constant(cost) * flow)), limits).solve()

    def raw() -> cp.Problem:
        flow = cp.Variable(cost.shape)
        limits = [cp.sum(flow, 1) <= supply, cp.sum(flow, 0) >= demand, flow >= 0]
        return cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, flow))), limits)

    yield within(f"Transport, {cost.size:,} variables", *_race(watch, ours, raw), times=3)


def denoising(watch: Stopwatch, length: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    signal = np.repeat(rng.normal(size=10), length // 10) + 0.3 * rng.normal(size=length)

    def ours() -> csl.Solution:
        v = csl.Variable("v", length)
        return Problem(Minimize(csl.sum_squares(v - constant(signal)) + csl.norm(v[1:] - v[:-1], 1))).solve()

    def raw() -> cp.Problem:
        v = cp.Variable(length)
        return cp.Problem(cp.Minimize(cp.sum_squares(v - signal) + cp.norm1(v[1:] - v[:-1])))

    yield within(f"Total variation, {length:,} variables", *_race(watch, ours, raw), times=3)


def without_data(watch: Stopwatch) -> Iterator[Row]:
    yield from transport(watch, 20, 30)
    yield from transport(watch, 50, 100)
    yield from denoising(watch, 5000)
