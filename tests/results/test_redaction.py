"""Neither a saved file nor a page holds a value of a single row."""

import io
import json
import math
import re
import zipfile

import numpy as np
import pytest

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._data import Encoder, as_table

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

D, ROWS = csl.Distribution(), 400
score, salary = csl.Linear()(D.features(["age", "grant"])), D["salary"]
loss = E[((score - salary) / 1e4) ** 2]


def people(seed=0, rows=ROWS):
    """Every number and address is unique. One person is alone in a team, and one has a grant."""
    rng = np.random.default_rng(seed)
    table = {name: rng.uniform(2e4, 9e4, rows) for name in ("salary", "bonus", "cap")}
    table |= {
        "age": rng.uniform(1100, 1900, rows),
        "grant": np.zeros(rows),
        "email": np.array([f"user{seed}.{row}@corp.example" for row in range(rows)]),
        "badge": 7_000_003 + 17 * np.arange(rows) % 29,
        "team": np.array(["board", *["sales", "stores"] * rows][:rows]),
        "note": np.array([f"seen by doctor {row}" for row in range(rows)]),  # which nothing reads
        "illness": np.array(["none"] * (rows - 42) + ["flu"] * 40 + ["kuru", "pica"], dtype=object),
    }
    table["salary"][7], table["grant"][5] = 987654.321, 43217.89
    return table


def again(solution, path):
    solution.save(path)
    return csl.load(path)


def written(solution, folder):
    """The text of the file and the page, and every number in them and in the file's arrays."""
    solution.save(folder / "model.csl")
    solution.report(folder / "page.html")
    with zipfile.ZipFile(folder / "model.csl") as file:
        document, *members = map(file.read, file.namelist())
    saved = json.loads(document)
    del saved["training"]["fingerprints"], saved["parameters"]
    page = re.sub(r"<(style|svg).*?</\1>", "", (folder / "page.html").read_text(), flags=re.DOTALL)
    text = json.dumps(saved) + page
    numbers = [
        float(each.replace(",", "")) for each in re.findall(r"\d+(?:,\d{3})*\.?\d*(?:e[-+]\d+)?", text)
    ]
    arrays = [np.load(io.BytesIO(each)).ravel() for each in members]
    return document.decode() + page, np.abs(np.concatenate([numbers, *arrays]))


def among(values, numbers):
    """The values that some number gives in full, or to four digits or more."""
    seen = {float(f"{each:.9g}") for each in numbers if float(f"{each:.2g}") != each}
    return [v for v in values if any(float(f"{abs(v):.{digits}g}") in seen for digits in range(4, 10))]


@pytest.fixture(scope="module")
def planted():
    table = people()
    constraints = {
        "teams": E[score - salary].by(D["team"]) <= 1e6,
        "pay": E[score] <= 3 * E[D["bonus"]].by(D["team"]),
        "grants": E[score] >= E[D["grant"]],
        "others": E[score].given(D["email"] != table["email"][3]) <= 1e6,
        "well": E[score].given((D["illness"] != "flu") & (D["badge"] != 7_000_003)) <= 1e6,
        "cap": csl.always(score <= 2 * D["cap"]),
    }
    return table, Problem(Minimize(loss), constraints).solve(table)


def test_no_planted_value_is_in_the_file_or_the_page(planted, tmp_path):
    table, solution = planted
    text, numbers = written(solution, tmp_path)
    scores = solution.evaluate(score, table)
    cells = [table[name] for name in ("salary", "bonus", "cap", "age")]
    cells += [table["grant"][5:6], scores - table["salary"], 2 * table["cap"], 3 * table["bonus"]]
    exact = np.isclose(np.abs(np.concatenate([*cells, scores]))[:, None], numbers, rtol=1e-8, atol=0)
    assert not exact.any()
    worst = np.argmax(scores - 2 * table["cap"])
    alone = [3 * table["bonus"][0], scores[0] - table["salary"][0], 2 * table["cap"][worst], 987654.321]
    assert among(alone, numbers) == []
    assert set(re.findall(r"user[\d.]+@corp.example", text)) == {table["email"][3]}
    assert re.findall("kuru|pica|doctor", text) == []
    assert "withheld" in text


def test_a_row_cannot_be_had_by_arithmetic(planted, tmp_path):
    table, solution = planted
    _, numbers = written(solution, tmp_path)
    scores = solution.evaluate(score, table)
    # Each of these gives one row's value, with the counts and the mean score.
    for telling in (np.delete(scores, 3).mean(), table["grant"].mean(), table["grant"].std()):
        assert not np.isclose(numbers, telling, rtol=1e-8, atol=0).any()


def test_the_other_groups_go_only_where_a_total_would_give_the_small_one_away(tmp_path):
    table = people()
    teams = {"teams": E[score] <= 3 * E[D["bonus"]].by(D["team"])}
    sales = table["bonus"][table["team"] == "sales"].mean()
    for more, found in (({}, [sales]), ({"all": E[score] <= E[2 * D["bonus"]]}, [])):
        solution = Problem(Minimize(loss), teams | more).solve(table)
        assert among([sales], written(solution, tmp_path)[1]) == found


@pytest.mark.parametrize("backend", ["auto", csl.backends.Torch(epochs=2)])
def test_a_broken_limit_does_not_tell_its_row(backend, tmp_path):
    table = people()
    limits = {
        "each": csl.always(salary + csl.sigmoid(score) <= 5),
        "teams": E[salary + csl.sigmoid(score)].by(D["team"]) <= 5,
    }
    table["salary"][0] = 876543.21
    solution = Problem(Minimize(loss), limits).solve(table, backend=backend, callback=lambda _: True)
    assert "9.877e+05" in solution._trained.notes[0]
    text, numbers = written(solution, tmp_path)
    assert not ((np.abs(numbers - 987654) < 500) | (np.abs(numbers - 876543) < 500)).any()
    assert "'teams' is [withheld] in the group 'board', and must be &lt;= 5" in text.replace("&#x27;", "'")


def test_a_tiny_table_has_no_objective(path, tmp_path):
    t = csl.Variable("t")
    solution = Problem(Minimize(E[t * t + salary])).solve({"salary": [54321.25]})
    assert among([54321.25], written(solution, tmp_path)[1]) == []
    assert math.isnan(again(solution, path).value)
    assert "minimum withheld" in repr(again(solution, path))


def test_a_certificate_keeps_the_verdict_of_a_small_group_but_not_its_figures(path, tmp_path):
    value = csl.clip(salary / 1e5 + 0 * score, 0, 1)
    limits = {"teams": E[value].by(D["team"]) <= 2, "all": E[value] <= 2, "rate": P[score > 0] <= 2}
    held = people(1)
    solution = Problem(Minimize(loss), limits).solve_certified(people(), holdout=held)
    before, after = solution.certificate, again(solution, path).certificate
    assert before["teams", "board"].estimate == pytest.approx(held["salary"][0] / 1e5)
    assert [row.verdict for row in after.rows] == [row.verdict for row in before.rows]
    assert (after["all"], after["rate"]) == (before["all"], before["rate"])
    assert after["teams", "sales"].upper >= before["teams", "sales"].upper
    board, sales = (before["teams", team] for team in ("board", "sales"))
    assert among([board.estimate, board.lower, sales.estimate], written(solution, tmp_path)[1]) == []
    assert again(csl.load(path), path).certificate == after


@pytest.mark.parametrize("rows", [12, 500])
@pytest.mark.parametrize("usual", [0.0, 2017.0])
def test_an_encoder_does_not_give_the_one_odd_value_away(rows, usual):
    odd = np.full(rows, usual)
    odd[3] = 43217.89
    (feature,) = Encoder.fit(as_table({"x": odd}), ["x"]).features
    assert (feature.mean[0], feature.scale[0]) == pytest.approx((odd.mean(), odd.std()), rel=0.05)
    guesses = [rows * (feature.mean[0] - usual), rows * feature.scale[0] / math.sqrt(rows - 1)]
    assert min(abs(usual + each - odd[3]) for each in guesses) > 10


def test_saving_again_changes_nothing(planted, path):
    loaded = again(planted[1], path)
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first
    assert loaded.multipliers["cap"].tolist() == [planted[1].multipliers["cap"].sum()]


class TestBounds:
    @pytest.fixture
    def solved(self):
        table, paid = people(), csl.Linear()(D.features(["age"]))
        error = ((paid - salary) / 1e5) ** 2
        problem = Problem(Minimize(E[error]), {"teams": E[error].by(D["team"]) <= 50})
        solution = problem.solve(table)
        return table, problem, solution, solution.evaluate(error, table).max()

    def test_a_withheld_mean_asks_for_the_table(self, solved, path):
        table, _, solution, _ = solved
        loaded = again(solution, path)
        row = loaded.bounds(loss_bound=100)["teams", "board"]
        assert (row.verdict, "bounds(data)" in row.note) == ("undetermined", True)
        assert loaded.bounds(table, loss_bound=100) == solution.bounds(table, loss_bound=100)

    def test_a_rounded_extreme_decides_only_what_it_can(self, solved, path):
        table, _, solution, most = solved
        loaded = again(solution, path)
        assert 86.05 < most < 86.95
        assert (
            loaded.bounds(loss_bound=87)["duality_gap_2023"]
            == solution.bounds(loss_bound=87)["duality_gap_2023"]
        )
        for bound in (most - 0.05, most + 0.05):
            row = loaded.bounds(loss_bound=bound)["duality_gap_2023"]
            assert (row.upper, "bounds(data)" in row.note) == (math.inf, True)
        assert loaded.bounds(table, loss_bound=most + 0.05)["duality_gap_2023"].upper < math.inf
        for arguments, bound in (((table,), most - 0.05), ((), 85.9)):
            with pytest.raises(csl.DataError, match="outside its range"):
                loaded.bounds(*arguments, loss_bound=bound)

    def test_other_rows_are_refused(self, solved, path):
        table, problem, solution, _ = solved
        with pytest.raises(csl.DataError, match="not the training table"):
            again(solution, path).bounds(people(1))
        later = again(problem.solve(people(1), warm_start=solution), path)
        with pytest.raises(csl.DataError, match="training figures"):
            later.bounds(table)

    def test_the_rows_that_were_held_out_are_left_out_again(self, path):
        table = people()
        solution = Problem(Minimize(loss), [P[score > 7e4] <= 0.5]).solve_certified(table, seed=3)
        assert again(solution, path).bounds(table, loss_bound=1e5) == solution.bounds(table, loss_bound=1e5)


class TestGuardsAfterLoading:
    @staticmethod
    def loaded(path, named, **counts):
        labels = [level for level, count in counts.items() for _ in range(count)]
        t = csl.Variable("t")
        limit = P[D["label"] == named] <= 2 + t
        Problem(Minimize(t**2), [limit]).solve({"label": labels}).save(path)
        return lambda *levels: csl.load(path).evaluate(P[D["label"] == named], {"label": list(levels)})

    @pytest.mark.parametrize("others", [3, 30])
    def test_a_third_level(self, others, path):
        share = self.loaded(path, "yes", yes=30, nope=others)
        assert (b"nope" in path.read_bytes()) == (others >= 10)
        assert share("yes", "nope") == 0.5
        with pytest.raises(csl.DataError, match="count as the other level"):
            share("yes", "nope", "maybe")
        with pytest.raises(csl.DataError, match=r"Clean the column|one spelling"):
            share("yes.", "nope")
        assert share("Yes", "NOPE ") == 0.5

    def test_a_rare_level_is_no_third_level(self, path):
        assert self.loaded(path, "yes", yes=30, nope=30, maybe=2)("yes", "nope", "maybe", "maybe") == 0.25

    def test_a_common_level_under_another_name(self, path):
        with pytest.raises(csl.DataError, match="as some did in training"):
            self.loaded(path, "yes", yes=30, nope=30, maybe=2)("ja", "nope")

    def test_rare_levels_come_and_go(self, path):
        assert self.loaded(path, "Laos", Peru=30, Chad=30, Laos=2, Fiji=2)("Peru", "Fiji") == 0
