import math

import numpy as np
import pytest
from scipy.stats import beta, binom, chi2

from cslmodel.bounds._intervals.gaffke import DirichletMean, contour_tail, spline_tail
from cslmodel.bounds._intervals.means import Sample, disc_levels, disc_radius
from cslmodel.bounds._intervals.methods import METHODS

DELTA = np.array([0.05])

SHAPES = {
    "uniform": lambda rng, n: (rng.random(n), 1.0),
    "heavy right tail": lambda rng, n: (np.minimum(rng.lognormal(0, 3, n), 1e5), 1e5),
    "heavy left tail": lambda rng, n: (-rng.lognormal(0, 3, n), 0.0),
    "far below the bound": lambda rng, n: (1e-9 * rng.random(n), 1.0),
    "one outlier each way": lambda rng, n: (np.append(1e-7 * rng.random(n - 1), -1), 1.0),
    "three values": lambda rng, n: (rng.choice([-1.0, 0, 1], n, p=[0.02, 0.96, 0.02]), 1.0),
    "nearly all at the bound": lambda rng, n: (np.append(np.zeros(n - 2), [-1, -0.5]), 0.0),
    "two clusters": lambda rng, n: (np.append(-np.ones(n // 4), -1e-3 * rng.random(n - n // 4)), 0.0),
}


def lower(sample, levels):
    return -sample.negated.upper(levels)


def rate(events, count, **options):
    return Sample((np.arange(count) < events) * 1.0, 0, 1, **options)


def race(values, point):
    """Pr[sum E_j (v_j - u) > 0], as a race between two queues of exponential waits."""
    ahead, behind = values[values > point] - point, point - values[values < point]
    chances = np.zeros(len(behind) + 1)
    for a in ahead:
        chances[0] = 1
        for j, c in enumerate(behind, 1):
            chances[j] = (a * chances[j - 1] + c * chances[j]) / (a + c)
    return chances[-1]


@pytest.mark.parametrize(
    ("events", "count", "upper"), [(50, 1000, 0.0628634), (0, 58, 0.0503), (0, 59, 0.0495)]
)
def test_clopper_pearson(events, count, upper):
    (found,) = rate(events, count).upper(DELTA)
    assert found == pytest.approx(upper, abs=5e-8 if events else 5e-5)
    assert binom.cdf(events, count, found) == pytest.approx(0.05)


def test_rates_at_the_edges():
    assert rate(7, 7).upper(DELTA) == 1
    assert lower(rate(0, 7), DELTA) == 0
    assert lower(rate(7, 7), DELTA) == pytest.approx(0.05 ** (1 / 7))
    assert (lower(rate(0, 0), DELTA), rate(0, 0).upper(DELTA)) == (0, 1)


def test_gaffke_reference_value():
    assert Sample(np.arange(1, 10) / 10, 0, 1).upper(DELTA) == pytest.approx(0.692698, abs=5e-7)


def test_gaffke_is_a_quantile_of_dirichlet_means():
    rng = np.random.default_rng(0)
    values = rng.exponential(size=20).clip(max=6)
    draws = rng.dirichlet(np.ones(21), size=200_000) @ np.append(values, 6)
    assert np.mean(draws > Sample(values, 0, 6).upper(DELTA)) == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize("count", [8, 150, 170, 400])
@pytest.mark.parametrize("shape", SHAPES)
def test_gaffke_solves_the_exact_recursion(shape, count):
    values, high = SHAPES[shape](np.random.default_rng(count), count)
    levels = np.array([0.5, 0.05, 1e-6])
    for level, bound in zip(levels, Sample(values, -math.inf, high).upper(levels), strict=True):
        assert race(np.append(values, high), bound) == pytest.approx(level, rel=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_contour_agrees_with_the_spline_on_thousands(shape):
    values, high = SHAPES[shape](np.random.default_rng(1), 3000)
    (bound,) = Sample(values, -math.inf, high).upper(DELTA)
    knots = np.sort(np.append(values, high))
    centre = knots.mean()
    assert contour_tail(knots - centre)(bound - centre) == pytest.approx(spline_tail(knots)(bound), rel=1e-8)


@pytest.mark.parametrize("events", [0, 3, 1000, 500_000, 999_990])
def test_gaffke_on_a_million_rows_is_a_beta_quantile(events):
    count = 1_000_000
    found = DirichletMean((np.arange(count + 1) >= count - events) * 1.0).exceeded_with(DELTA)
    assert beta.sf(found, events + 1, count - events) == pytest.approx(0.05, rel=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_shared_tangents_err_to_the_safe_side_and_little(shape):
    values, high = SHAPES[shape](np.random.default_rng(2), 120)
    sample, levels = Sample(values, -math.inf, high), disc_levels(0.05)
    exact = np.concatenate([sample.upper(levels[j : j + 1]) for j in range(128)])
    excess = (sample.upper(levels) - exact) / (np.append(values, high).std() / math.sqrt(120))
    assert excess.min() > -1e-6
    assert excess.max() < 0.06


def test_no_bound_depends_on_row_order():
    values = np.random.default_rng(3).beta(0.3, 2, 5000)
    assert Sample(values, 0, 1).upper(DELTA) == Sample(np.sort(values)[::-1], 0, 1).upper(DELTA)


def test_an_open_end_costs_only_its_own_side():
    sample = Sample(np.array([1.0, 2, 3, 4]), 0, math.inf)
    assert sample.upper(DELTA) == math.inf
    assert 0 < lower(sample, DELTA) < 2.5


def test_hoeffding():
    sample = Sample(np.linspace(2, 4, 200), 1, 11, METHODS["hoeffding"])
    assert sample.upper(DELTA) == pytest.approx(3 + 10 * math.sqrt(math.log(20) / 400))
    assert lower(sample, DELTA) == pytest.approx(3 - 10 * math.sqrt(math.log(20) / 400))


def test_the_disc():
    radius = disc_radius(0.05)
    assert radius == pytest.approx(2.0568, abs=5e-5)
    assert chi2.sf(radius**2, 1) / 2 + chi2.sf(radius**2, 2) / 4 == pytest.approx(0.05)
    levels = disc_levels(0.05)
    found = np.max(rate(30, 100).upper(levels) - lower(rate(10, 80), levels)[::-1])
    assert found == pytest.approx(0.305118, abs=5e-7)
