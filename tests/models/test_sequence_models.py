"""Modules as they come: keywords, outputs, sequences, and data sets with a collate function."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")
D = csl.Distribution(independent=True)
VOCABULARY = 7


class Tagger(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.embedding, self.head = nn.Embedding(VOCABULARY, 4), nn.Linear(4, VOCABULARY)

    def forward(self, ids, *, mask=None, scale=1, as_tuple=False):
        states = self.embedding(ids) * (1 if mask is None else mask[..., None])
        found = {"pooled": states.mean(1), "logits": scale * self.head(states)}
        return tuple(found.values()) if as_tuple else found


def frozen(module, name="frozen", **options):
    return csl.Model(module, name=name, trainable=False, **options)


def pad(rows):
    ids = pad_sequence([row[0] for row in rows], batch_first=True)
    return {"ids": ids, "mask": 1 * (ids > 0)}


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (torch.tensor(rng.integers(1, VOCABULARY, rng.integers(1, 14))), "ab"[i % 2]) for i in range(count)
    ]


def records(rows):
    return csl.Records(rows, names=["ids", "group"], collate=pad)


@pytest.fixture(scope="module")
def blank():
    return Problem(Minimize((csl.Variable("t") - 1) ** 2)).solve()


IDS = torch.randint(VOCABULARY, (40, 6), generator=torch.Generator().manual_seed(0))
TABLE = {"ids": IDS, "mask": 1 * (IDS > 0), "labels": IDS.flip(1).masked_fill(IDS < 2, -100)}


def test_atoms_act_on_each_step_of_a_sequence(blank):
    one, other = Tagger(0), Tagger(1)
    a, b = frozen(one)(D["ids"]), frozen(other, "other")(D["ids"])
    p, q = (each(IDS)["logits"].detach().double() for each in (one, other))
    first, second = (torch.distributions.Categorical(logits=each) for each in (p, q))
    cases = [
        (
            csl.cross_entropy(a, D["labels"]),
            functional.cross_entropy(p.mT, TABLE["labels"], reduction="none"),
        ),
        (csl.kl_logits(a, b), torch.distributions.kl_divergence(first, second)),
        (csl.entropy_logits(a), first.entropy()),
        (csl.argmax(a), p.argmax(2)),
        (csl.argmax(a) == D["labels"], p.argmax(2) == TABLE["labels"]),
        (csl.argmax(a) != csl.argmax(b), p.argmax(2) != q.argmax(2)),
    ]
    for expression, expected in cases:
        np.testing.assert_allclose(blank.evaluate(expression, TABLE), expected.numpy(), atol=1e-6)
    with pytest.raises(csl.DataError, match="has the label -100"):
        blank.evaluate(csl.cross_entropy(a, D["labels"]), TABLE | {"labels": IDS - 1})


def test_keywords_and_outputs_reach_the_module_and_the_file(blank, tmp_path):
    net = Tagger()
    expected = net(IDS, mask=TABLE["mask"], scale=2)
    for output, as_tuple, key in [(None, False, "logits"), ("pooled", False, "pooled"), (-1, True, "logits")]:
        scores = frozen(net, output=output)(mask=D["mask"], ids=D["ids"], scale=2, as_tuple=as_tuple)
        np.testing.assert_allclose(blank.evaluate(scores, TABLE), expected[key].detach(), atol=1e-6)
    with pytest.raises(csl.ModelingError, match=r"no 'pool'.*'pooled'.*output="):
        blank.evaluate(frozen(net, output="pool")(D["ids"]), TABLE)
    pooled = csl.Model(net, output=0)(D["ids"], mask=D["mask"], as_tuple=True)
    assert str(pooled) == "model(ids, mask=mask, as_tuple=True)"
    problem = Problem(Minimize(E[csl.sum_squares(pooled)]), predict=pooled)
    solution = problem.solve(TABLE, backend=csl.backends.Torch(epochs=1))
    solution.save(tmp_path / "model.csl")
    loaded = csl.load(tmp_path / "model.csl", modules={"model": Tagger(5)})
    np.testing.assert_array_equal(loaded.predict(TABLE), solution.predict(TABLE))


def test_tuples_go_by_the_names_of_their_parts(blank):
    rows = torch.utils.data.TensorDataset(IDS, IDS[:, 0])
    found = blank.evaluate(E[csl.sum(D["x"]) * D["first"]], csl.Records(rows, names=["x", "first"]))
    assert found == pytest.approx((IDS.sum(1) * IDS[:, 0]).double().mean())
    with pytest.raises(csl.DataError, match=r"Records\(dataset, names="):
        blank.evaluate(E[D["first"]], rows)
    with pytest.raises(csl.DataError, match="has 2 parts, and names has 1"):
        blank.evaluate(E[D["first"]], csl.Records(rows, names=["first"]))


@pytest.mark.parametrize("batch_size", [1, 5, None])
def test_no_value_depends_on_padding_though_the_module_ignores_the_mask(blank, batch_size):
    net, rows = Tagger(), sentences(60)
    alone = [net(ids[None]) for ids, _ in rows]
    pooled = frozen(net, output="pooled")(D["ids"])
    found = blank.evaluate(E[pooled[0]].by(D["group"]), records(rows), batch_size=batch_size)
    assert found["b"] == pytest.approx(
        np.mean([each["pooled"][0, 0].item() for each in alone[1::2]]), abs=1e-6
    )
    tags = blank.evaluate(csl.argmax(frozen(net)(D["ids"])), records(rows), batch_size=batch_size)
    assert [each.tolist() for each in tags] == [each["logits"][0].argmax(1).tolist() for each in alone]


def test_a_value_of_varying_length_has_no_mean(blank):
    with pytest.raises(csl.ModelingError, match="differs in length"):
        blank.evaluate(E[csl.entropy_logits(frozen(Tagger())(D["ids"]))], records(sentences(20)))


def test_a_sum_over_steps_has_no_bound_that_the_longest_row_so_far_would_give():
    sixes, rows = csl.argmax(frozen(Tagger())(D["ids"])) == D["ids"], records(sentences(200))
    assert csl.certify(rows, {"share": E[csl.mean(sixes)] <= 0.9}).verdict == "holds"
    assert csl.certify(rows, {"count": E[csl.sum(sixes)] <= 12}).verdict == "undetermined"


def test_varying_lengths_train_and_the_training_rows_are_known_in_any_batches():
    rows = sentences(200)
    scores = csl.Model(Tagger())(D["ids"], mask=D["mask"])
    loss = csl.sum(D["mask"] * csl.cross_entropy(scores, D["ids"])) / csl.sum(D["mask"])
    entropy = csl.sum(D["mask"] * csl.entropy_logits(scores)) / csl.sum(D["mask"])
    problem = Problem(Minimize(E[loss]), {"unsure": E[entropy] >= 1.2})
    solution = problem.solve(records(rows), backend=csl.backends.Torch(epochs=8, batch_size=20, lr=0.05))
    net = solution.module("model")
    truth = np.mean([
        torch.distributions.Categorical(logits=net(ids[None])["logits"]).entropy().mean().item() for ids, _ in rows
    ])  # fmt: skip
    assert solution.status == "feasible" and 1.2 <= truth < 1.35 and solution.value < 0.8
    limit = {"rare": P[entropy < 0.1] <= 0.2}
    assert solution.certify(records(sentences(100, 1)), limit).verdict == "holds"
    with pytest.raises(csl.DataError, match="shares many rows"):
        solution.certify(records(rows[::-2] + sentences(20, 2)), limit)
