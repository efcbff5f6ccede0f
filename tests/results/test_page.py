"""The page as a validator needs it, from `Solution.report` and from `Report.to_html`."""

import pickle
import re
from html import unescape

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel.bounds import Row

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

D = csl.Distribution()
y, sex = D["y"] == 1, D["sex"]


def people(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"pay": rng.normal(5e4, 1e4, rows), "sex": rng.choice(["F", "<b>M</b>"], rows)})
    table["pay"] += 4e3 * (table["sex"] == "F")
    return table.assign(y=((table["pay"] - 5e4) / 5e3 + rng.logistic(size=rows) > 0).astype(int))


train, test = people(800, 0), people(1500, 1)
fitted = LogisticRegression().fit(train[["pay"]], train["y"])
old = csl.Frozen(fitted, trained_on=train)(D)
f = csl.Linear()
score = f(D.features(["pay"]))
parity = {"parity": csl.spread(P[score > 0].by(sex)) <= 0.5}
problem = Problem(Minimize(E[csl.cross_entropy(score, y)]), parity, predict=score)
solution = problem.solve(train)


class Page:
    def __init__(self, path):
        self.html = re.sub(r"<style.*?</style>", "", path.read_text("utf-8"), flags=re.DOTALL)
        self.text = self.plain(self.html)
        rows = re.findall(r"<tr>(.*?)</tr>", self.html)
        self.rows = [list(map(self.plain, re.findall(r"<td.*?>(.*?)</td>", row))) for row in rows]
        self.terms = {
            self.plain(a): self.plain(b) for a, b in re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", self.html)
        }

    @staticmethod
    def plain(html):
        return unescape(re.sub(r"<[^>]*>", "", html))


@pytest.fixture
def page(tmp_path):
    def write(source, *args):
        (source.to_html if isinstance(source, csl.Report) else source.report)(tmp_path / "page.html", *args)
        return Page(tmp_path / "page.html")

    return write


def expected(decisions, table=test):
    """Each group's line in the table of rates, and in that of decisions."""
    for group, rows in table.assign(decision=decisions).groupby("sex"):
        (tn, fp), (fn, tp) = confusion_matrix(rows["y"], rows["decision"])
        yield [group, f"{len(rows):,}", f"{rows['decision'].mean():.4g}"]
        yield [group, *(f"{each:,}" for each in (len(rows), tp + tn, fp + fn, tp, fp, fn, tn))]


def test_both_pages_have_the_rates_the_counts_and_the_coefficients(page):
    intercept, slope = solution.predict({"pay": [0, 1e6]}) @ [[1, -1e-6], [0, 1e-6]]
    for shown in (page(solution, test), page(solution.certify(test))):
        assert all(row in shown.rows for row in expected(solution.predict(test) > 0))
        assert ["pay", f"{slope:.6g}"] in shown.rows
        assert ["intercept", f"{intercept:.6g}"] in shown.rows
        assert "<b>M" not in shown.html
        assert shown.terms["Units"] == "1,500 units, one for each row"


def test_they_survive_a_file_and_a_pickle(page, tmp_path):
    certified = problem.solve_certified(train, holdout=test)
    certified.save(tmp_path / "model.csl")
    loaded, first = csl.load(tmp_path / "model.csl"), page(certified)
    for source in (certified, loaded, loaded.certificate, pickle.loads(pickle.dumps(certified.certificate))):
        shown = page(source)
        assert all(row in shown.rows for row in expected(certified.predict(test) > 0))
        assert all(shown.terms[name] == first.terms[name] for name in ("Model digest", "Table digest"))


rates = P[old <= 0].by(sex)


@pytest.mark.parametrize(
    ("limits", "options", "banner"),
    [
        ([csl.spread(rates) <= 0.5], {"label": y}, "The constraints hold"),
        (
            [csl.lowest(rates) / csl.highest(rates) >= 0.99, P[(old > 0) != y] <= 0.5],
            {},
            "A constraint is violated",
        ),
        (
            [csl.lowest(rates) >= 0.7 * csl.highest(rates), P[old <= 0].given(~y).by(sex) >= 0.1],
            {},
            "Undetermined",
        ),
    ],
)
def test_an_audit_has_a_page_whatever_its_verdict(limits, options, banner, page):
    shown, said = page(csl.certify(test, limits, **options)), fitted.predict(test[["pay"]])
    assert banner in shown.text
    assert all(row in shown.rows for row in list(expected(said))[1::2])
    assert all(row in shown.rows for row in list(expected(1 - said))[::2])
    assert "frozen is a frozen LogisticRegression, fitted elsewhere, that reads pay" in shown.text
    assert "minimize" not in shown.text


def test_the_two_rates_behind_a_ratio_of_a_bare_column(page):
    high = D["pay"] > 5e4
    shown = page(csl.certify(test, P[high].given(sex == "F") / P[high].given(sex != "F") <= 2, label=y))
    lines = list(expected(test["pay"] > 5e4))
    assert ["P[pay > 50000 given sex == 'F']", *lines[2][1:]] in shown.rows
    assert ["True", *lines[3][1:]] in shown.rows
    assert "Model digest" not in shown.terms


def test_no_outcome_is_guessed(page):
    assert "Right and wrong" not in page(csl.certify(test, csl.spread(rates) <= 0.5)).text
    for label in (sex, D["pay"], "y"):
        with pytest.raises(csl.ModelingError, match="label is"):
            csl.certify(test, csl.spread(rates) <= 0.5, label=label)


def test_more_classes(page):
    table = test.assign(k=np.digitize(test["pay"] + 5e3 * test["y"], [4.8e4, 6e4]))
    scores = csl.Linear(3)(D.features(["pay"]))
    limit = P[csl.argmax(scores) == 0].by(sex) <= 0.9
    model = Problem(Minimize(E[csl.cross_entropy(scores, D["k"])]), limit, predict=csl.argmax(scores)).solve(
        table[:500]
    )
    women = table[500:].query("sex == 'F'")
    right = np.sum(model.predict(women) == women["k"])
    assert ["F", str(len(women)), str(right), str(len(women) - right)] in page(model, table[500:]).rows
    frozen = LogisticRegression().fit(table[["pay"]][:500] / 1e4, table["k"][:500])
    limit = (
        P[csl.argmax(csl.Frozen(lambda rows: frozen.decision_function(rows[["pay"]] / 1e4))(D)) == 0].by(sex)
        <= 0.9
    )
    assert "Right and wrong" not in page(csl.certify(table[500:], limit)).text
    right = np.sum(frozen.predict(women[["pay"]] / 1e4) == women["k"])
    shown = page(csl.certify(table[500:], limit, label=D["k"]))
    assert ["F", str(len(women)), str(right), str(len(women) - right)] in shown.rows


def test_the_unit_and_its_count(page):
    U = csl.Distribution(unit="home", unit_rows=3)
    report = csl.certify(test.assign(home=np.arange(1500) // 3), P[U["pay"] > 5e4] <= 0.9)
    assert page(report).terms["Units"] == "500 units, one for each value of home"


def test_digests_change_with_the_contents_and_with_nothing_else(page):
    def digests(table, model):
        terms = page(csl.certify(table, csl.spread(P[csl.Frozen(model)(D) > 0].by(sex)) <= 0.5)).terms
        return terms["Table digest"], terms["Model digest"]

    table, model = digests(test, fitted)
    assert digests(pl.from_pandas(test.iloc[::-1, ::-1]), pickle.loads(pickle.dumps(fitted))) == (
        table,
        model,
    )
    changed = digests(test.assign(pay=test["pay"] + (test.index == 700)), fitted)
    assert (changed[0] != table, changed[1]) == (True, model)
    refitted = digests(test, LogisticRegression().fit(train[["pay"]][1:], train["y"][1:]))
    assert (refitted[0], refitted[1] != model) == (table, True)
    assert page(solution).terms["Model digest"] != page(problem.solve(train[1:])).terms["Model digest"]


def test_a_small_group_is_withheld_and_cannot_be_had_by_subtraction(page):
    table = test.assign(sex=test["sex"].mask(test.index == 0, "X"))
    limits = {"rates": P[old > 0].by(sex) <= 2 * P[old > 0], "errors": P[(old > 0) != y] <= 0.5}
    shown = page(csl.certify(table, limits))
    assert ["X", "1", "withheld"] in shown.rows
    counts = {row[0]: row[2] for row in shown.rows if len(row) == 8}
    assert counts["X"] == "withheld"
    assert [*counts.values()].count("withheld") == 2  # or the overall error rate would give it away
    assert all(len(row[2]) <= 4 for row in shown.rows if len(row) == 3 and row[0] in ("F", "<b>M</b>"))


def test_no_page_advises_a_programmer(page):
    U = csl.Distribution(unit="home")
    limits = {
        "a": E[score] <= 1,
        "b": P[y] == 0.5,
        "c": csl.always(score <= 99),
        "d": E[csl.sigmoid(score)] <= 0.9,
    }
    thin = Problem(Minimize(E[csl.cross_entropy(score, y)]), parity).solve(train[:60])
    sources = [
        solution.certify(test, limits),
        solution.certify(test.drop(columns="y"), parity),
        solution.bounds(),
        Problem(Minimize(E[csl.cross_entropy(score, y)])).solve(train[:100]).optimality(test[:100]),
        csl.certify(test.assign(home=np.arange(1500) // 3), P[U["pay"] > 5e4] <= 0.9),
        solution,
        thin,
    ]
    assert "Pass loss_bound=" in sources[0]["a"].note
    assert "has no known bound" in page(sources[0]).text
    for source in sources:
        text = Page.plain(re.sub(r"<(details|math).*?</\1>", "", page(source).html, flags=re.DOTALL))
        assert not re.findall(r"\w+=\S|\bPass\b|[cC]ertify|solution\.|Problem\.|\.given", text)


def test_a_name_that_reads_like_advice_is_kept_and_saving_keeps_advice_off(page, tmp_path):
    name = "Risk. Use certify; try a=1"
    limits = {name: E[csl.sigmoid(score)] <= 0.9}
    thin = Problem(Minimize(E[csl.cross_entropy(score, y)]), limits).solve(train[:60])
    thin.save(tmp_path / "thin.csl")
    for source in (thin, csl.load(tmp_path / "thin.csl")):
        assert f"{name!r} rests on 60 training rows" in page(source).text
        assert "merge small groups" in " ".join(repr(source).split()) and "merge" not in page(source).text


def test_a_report_built_by_hand(page):
    row = Row(name="<i>", estimate=0.03, upper=0.04, sense="<=", limit=0.05, verdict="holds")
    shown = page(csl.Report(title="<script>", delta=0.05, rows=(row,)))
    assert "Estimate 0.03, upper bound 0.04" in shown.text
    assert not re.search("<i>|<script", shown.html)


def test_a_groups_quantile_is_one_rows_value_and_is_rounded(page):
    medians = csl.quantile(D["pay"], 0.5).by(sex)
    shown = page(csl.certify(test, csl.spread(medians) <= 1e4))
    for group, rows in test.groupby("sex"):
        assert [group, str(len(rows)), f"{round(rows['pay'].median(), -3):.4g}"] in shown.rows
