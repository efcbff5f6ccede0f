"""Problems as text and LaTeX, and `explain`."""

import pytest
from matplotlib.mathtext import MathTextParser

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem
from cslmodel._language.printing.latex import latex_lines

D, f = csl.Distribution(), csl.Linear()
a, b, c = (csl.Variable(name) for name in "abc")
score, y = f(D.features(exclude=["income"])), D["income"] == ">50K"
loss = csl.cross_entropy(score, y)


@pytest.mark.parametrize(
    "source",
    [
        "a - (b - c)",
        "a - b - c",
        "a / (b * c)",
        "(a + b) * c",
        "(-a) ** 2",
        "-a ** 2",
        "(a ** 2) ** 3",
        "(a + b)[0]",
    ],
)
def test_text_is_the_python_that_built_it(source):
    assert repr(eval(source)) == source


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (a - (b - c), r"a-\left(b-c\right)"),
        (b + a - b, "b+a-b"),
        (c / (a + b), r"\fracca+b"),
        (b * -2, r"b\cdot\left(-2\right)"),
        ((a * b) ** 2, r"\left(a\cdotb\right)^2"),
        (1e-7 * a, r"10^-7\cdota"),
    ],
)
def test_latex_keeps_what_was_written(expression, expected):
    (line,) = latex_lines(Problem(Minimize(expression))._statement)
    assert line[1].translate({ord(mark): None for mark in " {}"}) == expected


def test_latex_parses_with_hostile_names():
    name = r"a_b$c%{d}^\e#&~<"
    limits = {
        name: csl.spread(P[score > 0].given(D[name] == name).by(D["sex"])) <= 0.02,
        "rows": csl.always(csl.norm(D["v"], "inf") * loss <= 3).given(~y),
    }
    problem = Problem(Minimize(E[loss] + csl.sqrt(csl.Variable(name))), limits)
    for _, line, _ in latex_lines(problem._statement):
        assert MathTextParser("path").parse(f"${line}$".replace(r"\&", "")).width > 0
    assert r"\text{a}\_\text{b}\$" in problem.latex()


def test_a_problem_reads_like_the_mathematics():
    problem = Problem(csl.Maximize(P[score > 0].given(y)), {"alarms": P[score > 0].given(~y) <= 0.05})
    assert str(problem).splitlines()[:2] == [
        "maximize    P[model(x) > 0 given income == '>50K']",
        "subject to  P[model(x) > 0 given income != '>50K'] <= 0.05    (alarms)",
    ]


def test_explain_names_the_part_at_fault(adult):
    kl = csl.kl_logits(score.assign({"sex": "Male"}), score.assign({"sex": "Female"}))
    problem = Problem(Minimize(E[loss]), {"fair": E[kl] <= 1e-3})
    for text in (problem.explain(), problem.explain(adult[1])):
        assert "Convex: no; in the constraint 'fair', kl_logits" in text and "(a - b)**2 / 8" in text
    with pytest.raises(csl.BackendError, match=r"kl_logits.*\(a - b\)\*\*2 / 8"):
        problem.solve(adult[1], backend="cvxpy")


def test_convexity_is_judged_with_the_data():
    problem = Problem(Minimize(E[D["w"] * (a - 1) ** 4]))
    assert "depends on the signs" in problem.explain()
    assert "Convex: yes" in problem.explain({"w": [1, 2]})
    assert "Convex: no" in problem.explain({"w": [-1, 2]})
    assert "pushed down" not in (text := Problem(csl.Maximize(a**2)).explain()) and "pushed up" in text
