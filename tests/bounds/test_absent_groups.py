"""A group that the population is known to have, and the held-out rows lack, leaves a certificate undetermined."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import cslmodel as csl
from cslmodel import E, P
from cslmodel._data import as_table
from cslmodel._evaluation.census import CENSUS, Census, rows_by_cell

D, t = csl.Distribution(), csl.Variable("t")
rate, sex, race, code = P[D["x"] > 2 + t], D["sex"], D["race"], D["code"]
CELLS = ["Fa", "Ma", "Fb", "Mb"]


def people(seed, rare):
    """300 rows in each cell, but `rare` in that of men of race b, who alone have the code 3 and are over 60."""
    rng = np.random.default_rng(seed)
    cell = rng.permutation(np.repeat(np.arange(4), [300, 300, 300, rare]))
    return pd.DataFrame(
        {
            "x": rng.normal(size=len(cell)),
            "sex": [CELLS[each][0] for each in cell],
            "race": [CELLS[each][1] for each in cell],
            "code": cell,
            "half": cell / 2,
            "shift": rng.integers(2, size=len(cell)),
            "band": np.where(cell == 2, "middle", "other"),
            "age": np.where(cell == 3, 70, np.where(cell == 0, rng.uniform(20, 80, len(cell)), 25)),
        }
    )


def trained(table, constraints=()):
    return csl.Problem(csl.Minimize(E[(t - D["x"]) ** 2]), constraints).solve(table)


def reloaded(solution, folder):
    solution.save(folder / "model.csl")
    return csl.load(folder / "model.csl")


@pytest.fixture(scope="module", params=[(40, False), (3, False), (40, True), (3, True)], ids=str)
def solution(request, tmp_path_factory):
    """Training reads no column but x."""
    rare, is_saved = request.param
    found = trained(pd.concat([people(0, rare), people(1, 0)]))
    return reloaded(found, tmp_path_factory.mktemp("saved")) if is_saved else found


def verdict(solution, table, constraint):
    return solution.certify(table, [constraint]).verdict


@pytest.mark.parametrize(
    "keys",
    [
        (sex, race),
        (race, D["shift"], sex),
        (code,),
        (D["half"],),
        (sex == "M", race == "b"),
        (sex, code >= 2),
        (csl.where(code > 2, "rare", "usual"),),
        (sex, D["age"] > 60),
    ],
    ids=str,
)
def test_a_cell_that_training_had_must_be_among_the_held_out_rows(solution, keys):
    assert verdict(solution, people(2, 300), rate.by(*keys) <= 0.5) == "holds"
    assert verdict(solution, people(2, 0), rate.by(*keys) <= 0.5) == "undetermined"


@pytest.mark.parametrize(
    "limit",
    [
        lambda each: csl.spread(each) <= 0.5,
        lambda each: csl.highest(each) <= 0.5,
        lambda each: csl.lowest(1 - each) / csl.highest(1 - each) >= 0.8,
        lambda each: each.given(D["x"] > 0) <= 0.5,
        lambda each: each.given(sex == "M") <= 0.5,
    ],
)
def test_every_statistic_of_groups_misses_it(solution, limit):
    constraint = limit(rate.by(sex, race))
    assert verdict(solution, people(2, 300), constraint) == "holds"
    report = solution.certify(people(2, 0), [constraint])
    assert report.verdict == "undetermined" and "('M', 'b')" in report["c0"].note


def test_cells_that_no_table_had_are_not_asked_for(solution):
    for keys in [(sex, code), (sex, D["band"], race), (D["age"] > 30, D["age"] > 60), (code < 1, code > 2)]:
        assert verdict(solution, people(2, 300), rate.by(*keys) <= 0.5) == "holds", keys


def test_a_condition_on_the_keys_leaves_a_cell_out(solution):
    assert (
        verdict(solution, people(2, 0), rate.by(sex, race).given((sex == "F") | (race == "a")) <= 0.5)
        == "holds"
    )


def test_a_new_cell_does_not_stand_in_for_a_lost_one(tmp_path):
    training, held = people(0, 300).query("code != 0"), people(2, 0)
    for solution in (trained(training), reloaded(trained(training), tmp_path)):
        assert verdict(solution, held, rate.by(sex, race) <= 0.5) == "undetermined"


@pytest.mark.parametrize("keys", [(race,), (sex, race)], ids=str)
def test_a_declared_category_counts_in_certificates_alone(keys, tmp_path):
    def declared(table):
        return table.astype({"race": pd.CategoricalDtype(["a", "b", "c"])})

    limit, held = rate.by(*keys) <= 0.5, people(2, 300)
    solution = trained(declared(people(0, 300)), [E[t * D["x"]].by(*keys) <= 1])
    assert np.isfinite(solution.evaluate(csl.spread(rate.by(*keys)), declared(held)))
    assert verdict(trained(people(0, 300)), declared(held), limit) == "undetermined"
    for each in (solution, reloaded(solution, tmp_path)):
        assert verdict(each, held, limit) == "undetermined"
        assert verdict(each, held, rate.by(*keys).given(race.isin(["a", "b"])) <= 0.5) == "holds"


def test_unread_columns_may_hold_anything(tmp_path):
    table = people(0, 40)
    rows = len(table)
    table = table.assign(
        when=pd.date_range("2020", periods=rows),
        things=[object(), {"a": 1}, [1, 2], None] * (rows // 4),
        mixed=[1, "one"] * (rows // 2),
        twins=["yes", "Yes "] * (rows // 2),
        nothing=np.nan,
        blank=None,
        wild=[np.inf, -np.inf, 1e308, 0] * (rows // 4),
        huge=[2**70, -(2**63)] * (rows // 2),
        waves=1j,
        sparse=pd.arrays.SparseArray([0, 1] * (rows // 2)),
        bins=pd.cut(table.x, 3),
        code=table.code.mask(table.index < 5),
    )
    for solution in (trained(table), reloaded(trained(table), tmp_path)):
        assert verdict(solution, people(2, 300), rate.by(code) <= 0.5) == "holds"
        assert verdict(solution, people(2, 0), rate.by(code) <= 0.5) == "undetermined"


def test_a_saved_census_counts_rare_levels_and_cells_without_naming_them():
    table = people(0, 3).assign(town=lambda rows: np.where(rows.index == 7, "Lonely", "Busy"))
    saved = CENSUS.dumps(Census.of(as_table(table)))
    census = CENSUS.loads(saved)
    assert "Lonely" not in saved and CENSUS.dumps(census) == saved
    assert (census.levels("code"), census.tally(["code"]).count) == ((0, 1, 2), 4)
    cells = census.tally(["sex", "race"])
    assert (cells.cells, cells.count) == ({tuple(each) for each in CELLS[:3]}, 4)


def test_cells_are_counted_as_python_counts_them():
    codes = np.random.default_rng(0).integers(-1, 9, size=(4, 300)).astype(np.int8)
    expected = Counter(cell for cell in map(tuple, codes.T.tolist()) if min(cell) >= 0)
    assert rows_by_cell([(each, range(9)) for each in codes]) == expected
