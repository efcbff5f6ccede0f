"""Ways to write something other than what was meant. Each is refused, or comes out right."""

import copy
import math

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import cslmodel as csl
from cslmodel import DataError, E, Minimize, ModelingError, P, Problem
from cslmodel._evaluation.torch_values import Interpreter, Setting, as_tensor
from cslmodel._workflows.solving import prepare

D, T = csl.Distribution(), csl.Distribution("target")
x, y, f = D.features(exclude=["income"]), D["income"] == ">50K", csl.Linear()
score = f(x)
loss = csl.cross_entropy(score, y)
ridge = 0.01 * csl.sum_squares(f.weights)


@pytest.fixture(scope="module")
def frame(adult):
    return adult[0][["age", "sex", "hours-per-week", "income"]].iloc[:600]


@pytest.fixture(scope="module")
def solution(frame):
    return Problem(Minimize(E[loss] + ridge), predict=score).solve(frame)


@pytest.mark.parametrize("container", [np.ones(3), pd.Series([1.0, 2.0]), [1, 2], torch.ones(2)], ids=type)
def test_containers_do_not_swallow_expressions(container):
    for combine in (lambda: container * score, lambda: score + container, lambda: container <= score):
        with pytest.raises(ModelingError, match="constant"):
            combine()


def test_numpy_scalars_are_numbers():
    assert repr(np.float64(2) * score + np.array(3) <= np.int32(1)) == "2 * model(x) + 3 <= 1"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: 0.4 <= E[loss] <= 0.6, "list the constraints separately"),
        (lambda: 0.4 <= score <= 0.6, "no truth value"),
        (lambda: score > 0 & y, "bracket each"),
        (lambda: E[loss | y], "takes events"),
        (lambda: ~score, "takes events"),
        (lambda: y and y, "no truth value"),
        (lambda: max(score, 0), "maximum"),
        (lambda: sum(score), "cannot be iterated"),
        (lambda: np.mean(loss), r"numpy.mean cannot take it. Use E"),
        (lambda: np.sum(loss), "holds no numbers"),
        (lambda: np.where(y, score, 0), "holds no numbers"),
        (lambda: torch.sigmoid(score), "apply"),
        (lambda: math.exp(score), "holds no numbers"),
        (lambda: list(D), "no columns"),
        (lambda: E[loss] < 1, "Use <="),
        (lambda: E[loss] != 1, "Use <="),
        (lambda: E(loss), "square brackets"),
        (lambda: P[score], "takes events"),
        (lambda: E[score - E[score]], "mixes a statistic"),
        (lambda: loss + loss.on(T), "mixes rows"),
        (lambda: E[loss.on(T)].given(y), "mixes rows"),
        (lambda: loss.given(y), "applies to a statistic"),
        (lambda: E[loss].by(score > 0), "cannot depend on the model"),
        (lambda: E[loss].by(D["sex"]) <= E[loss].by(D["race"]), "different keys"),
        (lambda: csl.spread(E[loss]), "has none"),
        (lambda: csl.lowest(E[loss]), r"has none. Write lowest\("),
        (lambda: csl.highest(loss), r"has none. Write highest\("),
        (lambda: csl.spread(E[loss].by(y)).by(D["sex"]), "cannot follow lowest, highest, spread"),
        (lambda: csl.cross_entropy(csl.sigmoid(score), y), "raw scores"),
        (lambda: csl.cross_entropy(y, score), "raw scores"),
        (lambda: csl.kl_logits(score, csl.softmax(score)[0]), "raw scores"),
        (lambda: score.assign({"income": ">50K"}), "never reads 'income'"),
        (lambda: (D["a"] + 1).assign({"b": 0}), "never reads 'b'"),
        (lambda: score.assign({"age": T["age"]}), "mixes rows"),
        (lambda: csl.always(score > 0), "<= or >="),
        (lambda: csl.worst_case(loss, over=D["income"] + 1, radius=1), "never reads"),
        (lambda: csl.worst_case(score - score.assign({"sex": "Male"}), over=x, radius=1), "leave"),
        (lambda: Problem(Minimize(E[loss]), [loss <= 3]), r"P\[.*always"),
        (lambda: Problem(Minimize(E[loss]), [True]), "not a comparison"),
        (lambda: Problem(E[loss]), "Minimize"),
        (lambda: Minimize(loss), "Wrap it in E"),
        (lambda: Minimize(E[loss].by(y)), "worst group"),
        (lambda: Problem(Minimize(E[loss] + E[csl.Linear()(x)])), "Two different"),
        (lambda: Problem(Minimize(csl.Variable("t") + csl.Variable("t"))), "Two different"),
        (lambda: Problem(Minimize(E[loss]), predict=csl.Linear(name="g")(x)), "nothing trains"),
        (lambda: Problem(Minimize(E[loss]), {"objective": E[loss] <= 1}), "is taken"),
        (lambda: csl.Distribution(pd.DataFrame()), "holds no data"),
        (lambda: score * float("nan"), "finite"),
        (lambda: csl.MLP([8], activation="rellu"), "Did you mean 'relu'"),
    ],
)
def test_refused_as_written(write, message):
    with pytest.raises(ModelingError, match=message):
        write()


@pytest.mark.parametrize(
    "rate", [P[score > 0], csl.spread(P[score > 0].by(y)), abs(P[score > 0] - P[y])], ids=str
)
def test_a_limit_in_percent(rate):
    with pytest.warns(csl.CslWarning, match="For 5% write 0.05"):
        assert isinstance(rate <= 5, csl.Constraint)


def test_keys_may_come_in_a_list():
    assert repr(E[loss].by([D["sex"], y])) == repr(E[loss].by(D["sex"], y))


def test_a_column_name_is_not_an_expression(frame, solution):
    with pytest.raises(ModelingError, match=r"write D\['age'\]"):
        solution.evaluate("age", frame)


def test_a_table_of_one_class(frame):
    with pytest.warns(csl.CslWarning, match="the same in every training row"):
        Problem(Minimize(E[loss])).solve(frame[frame.income == ">50K"])


def test_expressions_hash_and_share_nodes():
    assert len({score, f(x), loss}) == 3
    assert (f(x) + 1)._node is (score + 1.0)._node
    assert D.noise(2)._node is not D.noise(2)._node


def test_a_variable_on_the_right_stays_there():
    assert repr(E[loss] == csl.Variable("t")).endswith("== t")


def test_the_row_axis_never_broadcasts(solution):
    data = {
        "column": np.arange(4.0)[:, None],
        "flat": np.ones(4),
        "pair": np.ones((4, 2)),
        "four": np.ones((4, 4)),
    }
    assert solution.evaluate(D["column"] - D["flat"], data).tolist() == [-1, 0, 1, 2]
    assert solution.evaluate(D["four"] * D["column"], data)[:, 0].tolist() == [0, 1, 2, 3]
    with pytest.raises(ModelingError, match=r"\(2,\) and \(4,\)"):
        solution.evaluate(D["pair"] + D["four"], data)


@pytest.mark.parametrize("atom", [csl.cross_entropy, csl.hinge_loss])
@pytest.mark.parametrize(("outputs", "last"), [(1, -1), (1, 2), (3, 3), (3, 0.5)])
def test_labels_outside_the_domain(atom, outputs, last):
    data = {"x": np.arange(50.0), "y": [0, 1] * 24 + [1, last]}
    with pytest.raises(DataError, match=f"takes the value {last}"):
        Problem(Minimize(E[atom(csl.Linear(outputs)(D["x"]), D["y"])])).solve(data)


def _training_pass(module, a, b, data):
    """The KL between two variants, as a training step would see it."""
    model = csl.Model(module)(D.features(["age", "sex"]))
    kl = csl.kl_logits(model.assign(a), model.assign(b))
    program, _ = prepare(Problem(Minimize(E[kl]))._statement, data)
    plan = Interpreter([kl._node], program.binding.memory.encoders)
    inputs = {each: as_tensor(program.binding.static(each), torch.float32) for each in plan.inputs}
    modules = {"model": copy.deepcopy(module).train()}
    return plan(inputs, Setting(modules, torch.float32, torch.device("cpu")))[0][kl._node].mean().item()


def test_batch_norm_keeps_the_counterfactual(frame):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
    age = torch.tensor(
        ((frame.age - frame.age.mean()) / frame.age.std(ddof=0)).to_numpy(), dtype=torch.float32
    )
    men, women = (
        torch.column_stack([age, torch.tensor([hot]).expand(600, 2)]) for hot in ([0.0, 1], [1.0, 0])
    )
    a, b = (torch.distributions.Bernoulli(logits=part) for part in module(torch.cat([men, women])).split(600))
    expected = torch.distributions.kl_divergence(a, b).mean().item()
    assert expected > 1e-3
    assert _training_pass(module, {"sex": "Male"}, {"sex": "Female"}, frame) == pytest.approx(
        expected, rel=1e-3
    )


def test_dropout_invents_no_counterfactual(frame):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.Linear(8, 1))
    assert _training_pass(module, {"age": D["age"] + 0}, {"age": D["age"] * 1}, frame) < 1e-12


@pytest.mark.parametrize(
    ("statistic", "rows"),
    [(abs(E[score].given(y) - E[score]), 2), (csl.spread(E[score].by(D["sex"], y)), 12)],
)
def test_abs_and_spread_become_signed_linear_rows(frame, statistic, rows):
    program, _ = prepare(Problem(Minimize(E[loss]), [statistic <= 1])._statement, frame)
    assert (len(program.rows), program.terms) == (rows, ())


@pytest.mark.filterwarnings("ignore:.*no better than a constant")
def test_precision_with_nobody_flagged_is_violated(frame):
    problem = Problem(Minimize(E[loss]), {"precision": P[y].given(csl.clip(score, -5, 5) > 6) >= 0.5})
    with pytest.warns(csl.CslWarning, match="'precision' is undefined"):
        assert problem.solve(frame, backend=csl.backends.Torch(epochs=1)).status == "violated"


@pytest.mark.parametrize("spoil", [lambda s: s + ".", str.lower], ids=["dot", "case"])
def test_a_near_spelling_is_named_everywhere(frame, adult, solution, spoil):
    fresh = adult[1][frame.columns].iloc[:300]
    spoilt = fresh.assign(income=fresh.income.astype(str).map(spoil))
    for call in (
        Problem(Minimize(E[loss])).solve,
        solution.certify,
        lambda data: solution.evaluate(P[y], data),
    ):
        with pytest.raises(DataError, match=repr(spoil(">50K"))):
            call(spoilt)


def test_a_label_renamed_since_training(frame, solution):
    renamed = frame.assign(income=np.where(frame.income == ">50K", "high", "low"))
    with pytest.raises(DataError, match="Spell the levels"):
        solution.evaluate(P[score > 0].given(~y), renamed)


@pytest.mark.parametrize(
    "objective",
    [
        lambda s: E[csl.cross_entropy(s, y)],
        lambda s: E[(s - D["age"]) ** 2],
        lambda s: E[csl.pinball_loss(s, csl.log(D["age"]))],
        lambda s: P[(s > 0) != y],
    ],
)
def test_a_label_among_the_features(frame, objective):
    with pytest.raises(ModelingError, match="exclude="):
        Problem(Minimize(objective(f(D.features())))).solve(frame)


def test_assign_acts_before_encoding(frame, solution):
    swap = csl.where(D["sex"] == "Male", "Female", "Male")
    changed = frame.assign(age=frame.age + 5, sex=np.where(frame.sex == "Male", "Female", "Male"))
    found = solution.evaluate(score.assign({"age": D["age"] + 5, "sex": swap}), frame)
    np.testing.assert_allclose(found, solution.predict(changed))


def test_on_keeps_the_encoder(frame):
    age = D.features(["age"])
    model = csl.Linear()
    problem = Problem(Minimize(E[(model(age) - D["hours-per-week"]) ** 2]), [E[model(age).on(T)] <= 1000])
    solved = problem.solve({D: frame, T: (older := frame.assign(age=frame.age + 20))})
    assert solved.evaluate(E[age.on(T)], older) == pytest.approx(20 / frame.age.std(ddof=0))


@pytest.mark.parametrize(
    ("statistic", "message"),
    [
        (E[loss].by(D["Sexx"]), "Did you mean 'sex'"),
        (E[loss].given(D["sex"] == "Woman"), "No row of column 'sex' equals 'Woman'"),
        (E[score.assign({"sex": "Woman"})], "Woman"),
        (E[loss].given(D["age"] > 200), "No row meets"),
        (E[loss].given(y).by(D["age"] > 17), "The group False has no rows"),
        (E[loss * D["sex"]], "'sex'"),
        (P[D["age"]], "takes the value"),
    ],
)
def test_refused_on_the_data(frame, statistic, message):
    with pytest.raises(DataError, match=message):
        Problem(Minimize(E[loss]), [statistic <= 1]).solve(frame)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (csl.sum(E[loss].by(D["sex"])), "never across groups"),
        (csl.norm(E[loss].by(D["sex"])), "never across groups"),
        (E[loss].by(D["sex"])[0], "group"),
        (E[score - csl.mean(score)], "use E"),
        (E[score * D["age"] / csl.sum(D["age"])], "use E"),
    ],
    ids=str,
)
def test_a_reduction_cannot_reach_the_hidden_axis(frame, expression, message):
    with pytest.raises(ModelingError, match=message):
        Problem(Minimize(E[loss]), [expression <= 1]).solve(frame)


def test_a_function_that_mixes_rows(frame):
    with pytest.raises(ModelingError, match="each row alone"):
        Problem(Minimize(E[csl.apply(lambda s: (s - s.mean()) ** 2, score)])).solve(frame)
