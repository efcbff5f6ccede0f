import dataclasses
import io
import math
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from golden import recipes
from matplotlib.figure import Figure

import cslmodel as csl
from cslmodel import E, Maximize, Minimize, P, Problem
from cslmodel._display.text import text_table
from cslmodel._language.printing.mathml import MathML
from cslmodel.bounds._page import intervals
from cslmodel.bounds._report import Row

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning", "ignore:Glyph .* missing")

D, t = csl.Distribution(), csl.Variable("t")
NAMES = ['<script>alert("x")</script>', r"_cost in $ and $\frac{", "公平性 & équité", "</style><img src=x>"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self.open = [], "", []
        self.feed(html)
        assert self.open == []

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self.open += [] if tag == "meta" else [tag]

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += "" if "style" in self.open else data

    @property
    def tags(self):
        return {tag for tag, _ in self.elements}


@pytest.fixture
def page(tmp_path):
    def written(solution, *args, **options):
        solution.report(tmp_path / "page.html", *args, **options)
        return Page((tmp_path / "page.html").read_text("utf-8"))

    return written


def hostile_rows(seed):
    rng = np.random.default_rng(seed)
    return {NAMES[0]: rng.normal(size=200), NAMES[3]: rng.choice(NAMES, 200), "y": rng.normal(size=200)}


@pytest.fixture(scope="module")
def hostile():
    score, key = csl.Linear(name=NAMES[3])(D.features([NAMES[0]])), D[NAMES[3]]
    constraints = {name: E[score**2].given(key == name) <= 5 for name in NAMES[1:]}
    constraints[NAMES[0]] = E[score].by(key) <= -0.5
    return Problem(Minimize(E[(score - D["y"]) ** 2]), constraints).solve(hostile_rows(0))


def fits_a_screen(text):
    lines = text.splitlines()
    return len(lines) <= 40 and max(map(len, lines)) <= 120


class TestText:
    def test_it_gives_each_constraint_against_its_limit(self):
        text = repr(Problem(Minimize(t**2), {"floor": t >= 3, "cap": t <= 5}).solve())
        assert text.startswith("Solution: optimal, minimum 9 ")
        assert re.search(r"floor +3 +>= 3 +met.* 6\n", text)
        assert re.search(r"cap +3 +<= 5 +met ", text)

    def test_training_figures_are_called_so(self, linear):
        assert "Certificate: holds (delta = 0.05)" in repr(linear)
        assert "No certificate: these are training figures" in repr(csl.Solution(linear._trained))

    @pytest.mark.parametrize(
        ("left", "met", "expected"),
        [
            (0.05 + 2e-10, True, r"0\.05 +<= 0\.05 +met within 5e-10"),
            (0.0500002, False, r"0\.0500002 +<= 0\.05 +VIOLATED"),
        ],
    )
    def test_a_hair_over_the_limit_shows(self, linear, left, met, expected):
        standings = dict(linear._trained.standings)
        standings["loss"] = dataclasses.replace(
            standings["loss"], left=left, right=0.05, met=met, tolerance=5e-10
        )
        assert re.search(
            expected, repr(csl.Solution(dataclasses.replace(linear._trained, standings=standings)))
        )

    def test_a_thousand_constraints_fit_a_screen_with_the_one_that_matters(self, crowded):
        assert fits_a_screen(repr(crowded))
        assert "990 more constraints, all met" in repr(crowded)
        for text in (repr(crowded), crowded._repr_html_()):
            assert "c700" in text
        assert len(crowded._repr_html_()) < 10_000

    def test_so_do_a_thousand_groups_and_their_certificate(self, page):
        def rows(seed):
            return {
                "x": np.random.default_rng(seed).normal(size=3000),
                "shop": [f"shop {n}" for n in range(1000)] * 3,
            }

        shift = D["x"] + t
        solution = Problem(Maximize(t), {"each": E[csl.clip(D["x"], -9, 9) + t].by(D["shop"]) <= 9}).solve(
            rows(0)
        )
        certified = csl.Solution(
            solution._trained, solution.certify(rows(1), {"each": P[shift > 99].by(D["shop"]) <= 0.1})
        )
        assert fits_a_screen(repr(certified))
        assert "(worst of 1,000)" in repr(certified)
        assert "The others: 975 undetermined" in page(certified).text

    def test_names_stay_text_in_a_notebook(self, hostile):
        view = Page(hostile._repr_html_())
        assert not view.tags & {"script", "img", "style"}
        assert NAMES[2] in view.text

    def test_columns_line_up_in_wide_scripts(self):
        assert text_table(("a", "b"), [("東京", "1"), ("e\u0301\x1b\n", "2")]) == [
            "  a     b",
            "  東京  1",
            "  e\u0301?    2",
        ]


@pytest.mark.parametrize(
    ("objective", "constraint", "sentence"),
    [
        (Minimize(t**2), t >= 3, "Lowering the limit by 0.1 would lower the objective by about 0.6."),
        (Maximize(2 * t), t <= 50, "Raising the limit by 1 would raise the objective by about 2."),
        (Minimize(t**2), t == 3, "Raising the limit by 0.1 would raise the objective by about 0.6."),
        (Minimize(t**2 + 1), t <= 3, "Loosening this limit a little would gain next to nothing."),
    ],
)
def test_a_multiplier_in_words(objective, constraint, sentence, page):
    assert sentence in page(Problem(objective, [constraint]).solve()).text


class TestPlot:
    def test_it_draws_the_history_and_the_result(self, linear):
        objective, slack, multiplier = linear.plot().axes
        assert list(objective.lines[0].get_ydata()) == [entry["objective"] for entry in linear.history]
        assert list(objective.lines[1].get_ydata()) == [linear.value]
        assert list(slack.lines[0].get_ydata()) == [
            entry["slack"]["false positives"] for entry in linear.history
        ]
        assert multiplier.lines[1].get_ydata()[0] == linear.multipliers["false positives"]

    @pytest.mark.parametrize("history", [(), ({"step": 1, "objective": math.nan},), ({"other": "keys"},) * 2])
    def test_a_short_or_strange_history(self, linear, history):
        figure = csl.Solution(dataclasses.replace(linear._trained, history=history)).plot()
        low, high = figure.axes[0].get_ylim()
        assert low < linear.value < high

    def test_no_constraints_or_very_many(self, crowded):
        assert len(Problem(Minimize(t**2)).solve().plot().axes) == 1
        figure = crowded.plot()
        assert "6 of 1,000" in figure.axes[0].get_title("left")
        assert "c700" in [text.get_text() for text in figure.legends[0].get_texts()]

    def test_names_stay_text(self, hostile):
        figure = hostile.plot()
        assert isinstance(figure, Figure)
        assert set(NAMES) <= {text.get_text() for text in figure.legends[0].get_texts()}
        figure.savefig(io.BytesIO(), format="svg")  # as mathematics, one of the names would not parse

    def test_it_shows_in_a_notebook_without_pyplot(self):
        script = """
import sys, cslmodel as csl, matplotlib
before = dict(dict.items(matplotlib.rcParams))
figure = csl.load(sys.argv[1]).plot()
assert figure._repr_png_().startswith(b"\\x89PNG")
assert "matplotlib.pyplot" not in sys.modules and before == dict(dict.items(matplotlib.rcParams))
"""
        saved = recipes.__file__.replace("recipes.py", "format_1/linear.csl")
        subprocess.run([sys.executable, "-c", script, saved], check=True)


class TestPage:
    def test_it_has_what_a_reviewer_needs(self, linear, holdout, page):
        text, report = page(linear, holdout, delta=0.01).text, linear.certify(holdout, delta=0.01)
        assert "The constraints hold" in text
        assert "at most 1% of the time" in text
        assert all(f"{row.upper:.4g}" in text for row in report.rows if row.verdict)
        assert all(assumption in text for assumption in report.assumptions)
        for expected in ("errors [F]", "Clopper-Pearson", "Seed0", f"cslmodel {csl.__version__}", "300 rows"):
            assert expected in text

    def test_it_shows_and_returns_the_stored_certificate(self, linear, page, tmp_path):
        assert f"{linear.certificate['loss'].upper:.4g}" in page(linear).text
        assert linear.report(tmp_path / "page.html") is linear.certificate
        with pytest.raises(csl.ModelingError, match="delta applies to a test on held-out rows"):
            page(linear, delta=0.01)

    def test_without_a_certificate_it_promises_nothing(self, linear, page):
        shown = page(csl.Solution(linear._trained))
        assert "No certificate" in shown.text
        assert not re.search(r"\bholds?\b", shown.text)
        assert "svg" not in shown.tags

    def test_the_training_rows_give_no_page(self, linear, training, tmp_path):
        with pytest.raises(csl.DataError, match="same rows"):
            linear.report(tmp_path / "page.html", training)
        assert not list(tmp_path.iterdir())

    def test_other_verdicts(self, linear, holdout, page):
        flipped = holdout | {"rich": [not value for value in holdout["rich"]]}
        assert "A constraint is violated" in page(linear, flipped).text
        assert "This is not a pass" in page(linear, recipes.table(12, 5)).text

    def test_names_stay_text_and_nothing_is_fetched(self, hostile, page, tmp_path):
        shown = page(hostile, hostile_rows(1))
        assert all(name in shown.text for name in NAMES)
        assert not shown.tags & {"script", "img", "link", "iframe", "a", "object"}
        assert not any({"src", "href"} & attributes.keys() for _, attributes in shown.elements)
        assert not re.search(r"url\(|@import|https?:", (tmp_path / "page.html").read_text("utf-8"))

    def test_a_saved_solution_keeps_the_versions_that_trained_it(self, linear, page, path):
        csl.Solution(linear._trained, _versions={"cslmodel": "0.0.1"}).save(path)
        assert "Trained withcslmodel 0.0.1" in page(csl.load(path)).text

    def test_every_operation_is_set_as_mathematics(self, network, page):
        shown = page(network)
        assert [tag for tag, _ in shown.elements].count("code") == 1  # the digest
        assert {"msub", "msup", "munder"} <= shown.tags


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ((D["a"] + D["b"]) * -D["c"], "(a+b)⋅(−c)"),  # noqa: RUF001
        (D["a"] - (D["b"] - 1e-7), "a−(b−10−7)"),  # noqa: RUF001
        ((D["a"] / 2) ** 3, "(a/2)3"),
        (2 * ~(D["k"] == "x"), "2⋅(k≠“x”)"),
        (P[D["a"] >= 1].given(D["k"].isin([1, 2])), "ℙ[a≥1∣k∈{1,2}]"),  # noqa: RUF001
        (csl.huber(D["a"], 0.5) + csl.clip(D["a"], -1, 1), "huber(a,0.5)+clip(a,−1,1)"),  # noqa: RUF001
    ],
)
def test_mathematics_keeps_its_brackets(expression, expected):
    assert Page(MathML([expression._node])(expression._node)).text == expected


@pytest.mark.parametrize("sense", ["<=", ">="])
def test_an_interval_is_drawn_to_scale(sense):
    row = Row(name="rate", lower=1.0, estimate=2.0, upper=3.0, sense=sense, limit=5.0, verdict="holds")
    shapes = [each for _, each in Page(intervals.drawing(row, *intervals.scale([row]))).elements]

    def places(kind, *keys):
        return [
            float(each[key][:-1])
            for each in shapes
            if each.get("class") == kind
            for key in keys
            if key in each
        ]

    (limit,), (estimate,), bar = places("limit", "x1"), places(None, "cx"), places("bar", "x1", "x2")
    assert (np.array([estimate, max(bar)]) - min(bar)) / (limit - min(bar)) == pytest.approx([0.25, 0.5])
    assert places("allowed", "x", "width") == ([0, limit] if sense == "<=" else [limit, 100 - limit])


@pytest.mark.parametrize(("upper", "explained"), [(0.049, False), (0.051, True)])
def test_a_bound_past_its_limit_beside_holds_is_explained(linear, page, upper, explained):
    row = Row(name="alarms", estimate=0.04, upper=upper, sense="<=", limit=0.05, verdict="holds", count=900)
    solution = dataclasses.replace(linear, certificate=dataclasses.replace(linear.certificate, rows=(row,)))
    for view in (str(solution), solution._repr_html_(), page(solution).text):
        assert ("cover every candidate" in view) == explained
