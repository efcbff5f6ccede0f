"""Training loops in plain torch and in Cooper, from the data frame to the trained module."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import cooper
import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from .data import Encoding, Sample, encode

HIDDEN, BATCH_SIZE, LR = 64, 256, 3e-3

#: The score of each row of a frame.
Scores = Callable[[pd.DataFrame], np.ndarray]
#: From a module and a batch: the loss, the differentiable violations, and the true ones where those differ.
Measure = Callable[..., tuple[Tensor, Tensor, Tensor | None]]


class Constrained(cooper.ConstrainedMinimizationProblem):
    def __init__(self, measure: Measure, count: int) -> None:
        super().__init__()
        self.measure = measure
        self.limits = cooper.Constraint(
            cooper.ConstraintType.INEQUALITY, multiplier=cooper.multipliers.DenseMultiplier(count)
        )

    def compute_cmp_state(self, module: nn.Module, batch: list[Tensor]) -> cooper.CMPState:
        loss, surrogate, true = self.measure(module, *batch)
        state = cooper.ConstraintState(violation=surrogate, strict_violation=true)
        return cooper.CMPState(loss, {self.limits: state})


def _roller(
    module: nn.Module, primal: torch.optim.Optimizer, measure: Measure, count: int, dual_lr: float
) -> Callable[[list[Tensor]], object]:
    problem = Constrained(measure, count)
    dual = torch.optim.SGD(problem.dual_parameters(), lr=dual_lr, maximize=True)
    optimizer = cooper.optim.SimultaneousOptimizer(
        cmp=problem, primal_optimizers=primal, dual_optimizers=dual
    )
    return lambda batch: optimizer.roll({"module": module, "batch": batch})


def plain(sample: Sample, epochs: int) -> Scores:
    x, encoding = _inputs(sample.features)
    module, primal = _network(x.shape[1])
    for rows, labels in _batches([x, _floats(sample.rich)], epochs, primal):
        primal.zero_grad()
        functional.binary_cross_entropy_with_logits(module(rows)[:, 0], labels).backward()
        primal.step()
    return partial(_scores, module, encoding)


def cooper_parity(sample: Sample, epochs: int, limit: float, dual_lr: float = 0.03) -> Scores:
    """A sigmoid stands for the decision in the primal step, and the multipliers see the true gap."""
    x, encoding = _inputs(sample.features)
    module, primal = _network(x.shape[1])
    sexes = _mean_weights(~sample.female) - _mean_weights(sample.female)

    def measure(module: nn.Module, rows: Tensor, labels: Tensor, signed: Tensor):
        scores = module(rows)[:, 0]
        loss = functional.binary_cross_entropy_with_logits(scores, labels)
        return (
            loss,
            scores.sigmoid() @ signed / len(rows) - limit,
            (scores > 0).float() @ signed / len(rows) - limit,
        )

    roll = _roller(module, primal, measure, 2, dual_lr)
    for batch in _batches([x, _floats(sample.rich), torch.stack([sexes, -sexes], 1)], epochs, primal):
        roll(batch)
    return partial(_scores, module, encoding)


def cooper_divergence(sample: Sample, epochs: int, limit: float, dual_lr: float = 3.0) -> Scores:
    """One pass over each row as a man and as a woman. The loss reuses whichever the row really is."""
    x, encoding = _inputs(sample.features)
    module, primal = _network(x.shape[1])
    columns = [encoding.names.index(name) for name in ("sex=Male", "sex=Female")]
    x[:, columns] = 0
    sexes = torch.eye(x.shape[1])[columns, None]

    def measure(module: nn.Module, rows: Tensor, labels: Tensor, female: Tensor):
        man, woman = module(rows + sexes)[..., 0]
        loss = functional.binary_cross_entropy_with_logits(torch.where(female, woman, man), labels)
        divergence = man.sigmoid() * (man - woman) - functional.softplus(man) + functional.softplus(woman)
        return loss, divergence.mean() - limit, None

    roll = _roller(module, primal, measure, 1, dual_lr)
    for batch in _batches([x, _floats(sample.rich), torch.tensor(sample.female)], epochs, primal):
        roll(batch)
    return partial(_scores, module, encoding)


def rich_groups(sample: Sample) -> list[np.ndarray]:
    """The positives, by sex and by whether they are 40 or over."""
    rich, groups = sample.rich, 2 * sample.female + (sample.frame["age"] >= 40).to_numpy()
    return [rich & (groups == each) for each in np.unique(groups[rich])]


def cooper_group_losses(sample: Sample, epochs: int, limit: float, dual_lr: float = 0.003) -> Scores:
    """One multiplier for each group, on the loss of its positives."""
    x, encoding = _inputs(sample.features)
    module, primal = _network(x.shape[1])
    groups = torch.stack([_mean_weights(each) for each in rich_groups(sample)], 1)

    def measure(module: nn.Module, rows: Tensor, labels: Tensor, weights: Tensor):
        losses = functional.binary_cross_entropy_with_logits(module(rows)[:, 0], labels, reduction="none")
        return losses.mean(), losses @ weights / len(rows) - limit, None

    roll = _roller(module, primal, measure, groups.shape[1], dual_lr)
    for batch in _batches([x, _floats(sample.rich), groups], epochs, primal):
        roll(batch)
    return partial(_scores, module, encoding)


def cooper_rates(
    features: pd.DataFrame,
    labels: np.ndarray,
    group: np.ndarray,
    *,
    gap: float,
    recall: float,
    steps: int = 500,
    dual_lr: float = 0.3,
) -> Scores:
    """A linear model on whole batches, under a false-positive gap and a floor on recall. It keeps its last step."""
    x, encoding = _inputs(features)
    torch.manual_seed(0)
    module, targets = nn.Linear(x.shape[1], 1), _floats(labels)
    primal = torch.optim.Adam(module.parameters(), lr=0.03, fused=True)
    difference = _mean_weights(~labels & group) - _mean_weights(~labels & ~group)
    rates = torch.stack([difference, -difference, -_mean_weights(labels)], 1) / len(x)
    limits = torch.tensor([gap, gap, -recall])

    def measure(module: nn.Module):
        scores = module(x)[:, 0]
        loss = functional.binary_cross_entropy_with_logits(scores, targets)
        return loss, scores.sigmoid() @ rates - limits, (scores > 0).float() @ rates - limits

    roll = _roller(module, primal, measure, 3, dual_lr)
    for _ in _decaying(primal, steps):
        roll([])
    return partial(_scores, module, encoding)


def _inputs(features: pd.DataFrame) -> tuple[Tensor, Encoding]:
    x, encoding = encode(features, dense=True, dtype=np.float32)
    return torch.from_numpy(x), encoding


def _floats(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _mean_weights(members: np.ndarray) -> Tensor:
    """Weights whose mean over any batch estimates the members' mean without bias."""
    return _floats(members / members.mean())


def _network(width: int) -> tuple[nn.Module, torch.optim.Optimizer]:
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
    return module, torch.optim.Adam(module.parameters(), lr=LR, fused=True)


def _decaying(optimizer: torch.optim.Optimizer, rounds: int) -> Iterator[None]:
    """Rounds over which the step size falls along a cosine."""
    (group,) = optimizer.param_groups
    first = group["lr"]
    for done in range(rounds):
        group["lr"] = first * (1 + math.cos(math.pi * done / rounds)) / 2
        yield


def _batches(columns: list[Tensor], epochs: int, optimizer: torch.optim.Optimizer) -> Iterator[list[Tensor]]:
    """Slices of tensors that are shuffled once an epoch, which is far quicker than a DataLoader."""
    for _ in _decaying(optimizer, epochs):
        order = torch.randperm(len(columns[0]))
        yield from zip(*(each.index_select(0, order).split(BATCH_SIZE) for each in columns), strict=True)


@torch.no_grad()
def _scores(module: nn.Module, encoding: Encoding, frame: pd.DataFrame) -> np.ndarray:
    return module(_floats(encoding.transform(frame)))[:, 0].double().numpy()
