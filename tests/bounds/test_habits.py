"""Everyday habits with tables. None earns a false verdict, leaks a row, or gets an honest table refused."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

D, CUSTOMERS = csl.Distribution(), csl.Distribution(unit="customer_id", unit_rows=20)


def noise(seed, rows=1200):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.normal(size=rows), "y": rng.integers(2, size=rows)})


def panel(seed):
    return noise(seed).assign(customer_id=1000 * seed + np.arange(1200) // 20)


def fitted(columns, source=D):
    model = csl.Linear()
    score = model(source.features(columns))
    loss = E[csl.cross_entropy(score, source["y"] == 1)] + 1e-5 * csl.sum_squares(model.weights)
    return Problem(Minimize(loss), {"few": P[score > 5] <= 0.5}), score


def rule(rows):
    return 3 * rows["x"]


def reloaded(solution, folder):
    solution.save(folder / "model.csl")
    return csl.load(folder / "model.csl")


def page(report, folder):
    report.to_html(folder / "page.html")
    return (folder / "page.html").read_text()


@pytest.mark.parametrize("index", [["customer_id"], ["customer_id", "month"]])
def test_an_identifier_in_the_index_counts_as_in_a_column(index):
    train, test = (panel(seed).assign(month=np.arange(1200) % 20).set_index(index) for seed in (0, 1))
    with pytest.raises(csl.DataError, match="'customer_id' looks like an identifier"):
        fitted(["x"])[0].solve_certified(train)
    solution = fitted(["x"], CUSTOMERS)[0].solve(train)
    assert solution.certify(test) == solution.certify(test.reset_index())
    with pytest.raises(csl.DataError, match="shares values of 'customer_id'"):
        solution.certify(test.set_axis(train.index))
    assert "customer_id" not in train


def test_features_do_not_sweep_the_index_in():
    rows = panel(0).set_index("customer_id").astype(float)
    rows.iloc[0] = np.nan
    model = csl.Linear()
    problem = Problem(Minimize(E[(model(D.features(exclude=["y"])) - D["y"]) ** 2]))
    assert list(problem.solve(rows).coefficients(model)) == ["x"]


def test_a_shop_that_both_tables_have_is_a_category_where_the_call_says_so():
    train, test = (panel(seed) for seed in (0, 1))
    for rows in (train, test):
        rows.insert(0, "store_id", np.arange(1200) % 23)
    audited = csl.Frozen(rule, columns=["x"], trained_on=train)(CUSTOMERS)
    assert csl.certify(test, [P[audited > 0] <= 0.9]).verdict == "holds"

    (problem, score), test = fitted(["x"]), test.drop(columns="customer_id")
    solution = problem.solve(train.drop(columns="customer_id"))
    assert solution.certify(test, [P[score > 5].by(D["store_id"]) <= 0.5]).verdict == "holds"
    with pytest.raises(csl.DataError, match="store_id"):
        solution.certify(test)


def test_a_finer_unit_does_not_excuse_the_same_customers():
    orders = csl.Distribution(unit="order", unit_rows=1)
    train, test = (noise(seed).assign(customer_id=np.arange(1200) // 20) for seed in (0, 1))
    audited = csl.Frozen(rule, columns=["x"], trained_on=train.assign(order=range(1200)))(orders)
    with pytest.raises(csl.DataError, match="shares values of 'customer_id'"):
        csl.certify(test.assign(order=range(1200, 2400)), [P[audited > 0] <= 0.9])


def test_grouping_by_a_shop_does_not_excuse_the_same_customers():
    train = panel(0)
    train.insert(0, "store_id", np.arange(1200) % 23)
    problem, score = fitted(["x"])
    one_row_each = train[::20].assign(**noise(1, 60).to_dict("list"))
    with pytest.raises(csl.DataError, match="shares values of 'customer_id'"):
        problem.solve(train).certify(one_row_each, [P[score > 5].by(D["store_id"]) <= 0.9])


def test_a_frozen_function_knows_its_rows_under_a_recoded_label():
    train, fresh = (noise(seed).assign(z=noise(seed + 9)["x"], row=range(1200)) for seed in (0, 1))
    limits = [P[csl.Frozen(rule, trained_on=train)(D) > 0] <= 0.9]
    assert csl.certify(fresh, limits).verdict == "holds"
    with pytest.raises(csl.DataError, match="was fitted on"):
        csl.certify(train[::3].assign(y=np.where(train["y"][::3], "yes", "no")), limits)


def test_training_rows_are_known_again_when_the_features_are_coarse(tmp_path):
    rows = noise(0, 6000)
    rows["zip"] = pd.Categorical(np.random.default_rng(1).integers(200, size=6000))
    rows["row"], rows["wave"] = np.arange(6000) % 3000, np.arange(6000) % 12
    train, fresh, bare = rows[:3000], rows[3000:], ["zip", "y"]
    solution = fitted(["zip"])[0].solve(train)
    for each in (solution, reloaded(solution, tmp_path)):
        for seen in (train[:200], train[:2400][bare], rows[:4000][bare]):
            with pytest.raises(csl.DataError, match="shares many rows"):
                each.certify(seen)
        assert each.certify(fresh).verdict == each.certify(fresh[bare]).verdict == "holds"
    train, fresh = train_test_split(rows[bare], test_size=0.5, stratify=rows["zip"], random_state=0)
    assert fitted(["zip"])[0].solve(train).certify(fresh).verdict == "holds"


@pytest.mark.parametrize("dealt", [lambda rng: rng.integers(5, size=2000), lambda rng: rng.random(2000)])
def test_a_fold_or_a_random_key_does_not_hide_copies(dealt):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(10, size=(2000, 30))).assign(y=(np.arange(2000) < 15) * 1)
    problem = fitted(list(range(30)))[0]
    assert problem.solve_certified(rows.assign(k=dealt(rng))).certificate.verdict == "holds"
    copied = pd.concat([rows[:1000], rows[:15].sample(1000, replace=True, random_state=0)])
    with pytest.raises(csl.DataError, match="are copies"):
        problem.solve_certified(copied.assign(k=dealt(rng)))


def test_copies_that_were_numbered_afresh_are_no_units():
    problem = fitted(["x"], csl.Distribution(unit="row", unit_rows=1))[0]
    assert problem.solve_certified(noise(0).assign(row=range(1200))).certificate.verdict == "holds"
    with pytest.raises(csl.DataError, match="are copies"):
        problem.solve_certified(noise(0).sample(1200, replace=True, random_state=0).assign(row=range(1200)))


def test_misspelt_levels_of_free_text_make_no_counterfactual():
    rows = noise(0)
    rows["job"] = [f"job {row}" if row < 100 else ("cook", "nurse")[y] for row, y in enumerate(rows["y"])]
    problem, score = fitted(["x", "job"])
    solution = problem.solve(rows[::2])

    def same(one, other):
        return [P[(score.assign({"job": one}) > 0) != (score.assign({"job": other}) > 0)] <= 0.02]

    assert solution.certify(rows[1::2], same("Nurse ", "cook")).verdict == "violated"
    with pytest.raises(csl.DataError, match="Did you mean 'nurse'"):
        solution.certify(rows[1::2], same("nurses", "cooks"))


@pytest.mark.parametrize("source", [D, CUSTOMERS])
def test_a_name_in_each_of_one_customers_rows_stays_out_of_the_file(source, tmp_path):
    rows = panel(0).assign(name=lambda rows: "secret" + rows["customer_id"].astype(str), plan="shared")
    score = csl.Frozen(rule)(source) + csl.Variable("t")
    others = {"others": E[score].given(source["name"] != "secret0") <= 9}
    solution = Problem(Minimize(E[csl.cross_entropy(score, source["y"] == 1)]), others).solve(rows)
    solution.save(tmp_path / "model.csl")
    with zipfile.ZipFile(tmp_path / "model.csl") as file:
        text = file.read("solution.json").decode()
    assert "secret" not in text.replace("secret0", "")
    assert "shared" in text


def test_a_page_does_not_give_away_the_only_claim(tmp_path):
    rows = noise(0, 1000).assign(claim=np.where(np.arange(1000) == 0, 73519.0, 0))
    report = csl.certify(rows, [E[D["claim"]] <= 5000], loss_bound=(0, 1e5))
    assert report["c0"].estimate == pytest.approx(73.519)
    assert "73.5" not in page(report, tmp_path)


def test_a_page_quotes_no_cell_from_an_error(tmp_path):
    score = csl.Linear()(D["x"])
    solution = Problem(Minimize(E[(score - D["y"]) ** 2])).solve(noise(0))
    report = solution.certify(noise(1).assign(y="$52,341.17"), [P[score > 5] <= 0.5])
    assert "52,341" in report["objective"].note
    text = page(report, tmp_path)
    assert "Not measured" in text
    assert "52,341" not in text


@pytest.mark.parametrize("spell", [int, "C{:06}".format])
def test_the_same_customers_in_the_next_month_are_no_fresh_rows(spell, tmp_path):
    def month(seed, numbers):
        return noise(seed).assign(customer_id=[spell(each) for each in numbers])

    known, others = np.random.default_rng(0).permutation(100_000)[:2400].reshape(2, -1)
    problem = fitted(["x"])[0]
    solution = problem.solve(month(0, known))
    for each in (solution, reloaded(solution, tmp_path)):
        with pytest.raises(csl.DataError, match="shares values of 'customer_id'"):
            each.certify(month(1, known))
        assert each.certify(month(1, others)).verdict == "holds"
    numbered = problem.solve(month(0, range(1200)))
    assert numbered.certify(month(1, range(1200))).verdict == "holds"
