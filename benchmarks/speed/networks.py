"""The rows for networks: the same number of steps as Cooper and as plain training."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, log_expit

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

from . import training
from .data import Sample
from .rates import gap, uses_budget
from .table import Check, Row, within
from .timing import Stopwatch
from .training import BATCH_SIZE, HIDDEN, Scores


@dataclass(frozen=True)
class Task:
    """A limit on a classifier of Adult."""

    title: str
    limit: float
    #: What is limited: in our language, from the table, the score and the loss; and in NumPy, for any model.
    written: Callable[[csl.Distribution, csl.Expr, csl.Expr], csl.Expr]
    measured: Callable[[Scores, Sample], float]
    cooper: Callable[[Sample, int, float], Scores]
    #: The target, in multiples of plain training's time.
    times: float


def _divergence(scores: Scores, sample: Sample) -> float:
    man, woman = (scores(sample.frame.assign(sex=sex)) for sex in ("Male", "Female"))
    terms = (expit(sign * man) * (log_expit(sign * man) - log_expit(sign * woman)) for sign in (1, -1))
    return float(np.mean(sum(terms)))


def _worst_loss(scores: Scores, sample: Sample) -> float:
    losses = -log_expit(scores(sample.frame))
    return max(float(losses[each].mean()) for each in training.rich_groups(sample))


PARITY = Task(
    "parity gap",
    0.02,
    lambda D, score, _: csl.spread(P[score > 0].by(D["sex"])),
    lambda scores, sample: gap(scores(sample.frame) > 0, sample.female),
    training.cooper_parity,
    1.6,
)
DIVERGENCE = Task(
    "KL of a pair",
    1e-3,
    lambda _, score, __: E[csl.kl_logits(score.assign({"sex": "Male"}), score.assign({"sex": "Female"}))],
    _divergence,
    training.cooper_divergence,
    2.5,
)
GROUP_LOSSES = Task(
    "loss on the positives of 4 groups",
    0.4,
    lambda D, _, loss: E[loss].given(D["income"] == ">50K").by(D["sex"], D["age"] >= 40),
    _worst_loss,
    training.cooper_group_losses,
    1.6,
)


def solve(task: Task, sample: Sample, epochs: int) -> csl.Solution:
    D = csl.Distribution()
    score = csl.MLP([HIDDEN])(D.features(exclude=sample.excluded))
    loss = csl.cross_entropy(score, D["income"] == ">50K")
    problem = Problem(Minimize(E[loss]), [task.written(D, score, loss) <= task.limit], predict=score)
    backend = csl.backends.Torch(epochs=epochs, batch_size=BATCH_SIZE, device="cpu")
    return problem.solve(sample.frame, backend=backend, verbose=False)


def beside_cooper(
    watch: Stopwatch, task: Task, train: Sample, test: Sample, epochs: int = 20
) -> Iterator[Row]:
    ours, cooper, plain = watch.race(
        {
            "ours": partial(solve, task, train, epochs),
            "Cooper": partial(task.cooper, train, epochs, task.limit),
            "plain training": partial(training.plain, train, epochs),
        }
    )
    models = (ours.answer.predict, cooper.answer, plain.answer)
    used = [task.measured(scores, train) / task.limit for scores in models]
    accuracy = [np.mean((scores(test.frame) > 0) == test.rich) for scores in models]
    steps, taken = epochs * math.ceil(len(train.frame) / BATCH_SIZE), ours.answer.history[-1]["step"]
    # Fairness costs accuracy, so ours is held to Cooper's and not to plain training's.
    check = Check(taken == steps, f"{taken:,} steps") & uses_budget(used[0])
    check &= Check(accuracy[0] >= accuracy[1] - 0.005, f"test accuracy {accuracy[0]:.1%}")
    work = f"Network, {task.title} <= {task.limit:g}"
    for index, (other, times) in enumerate([(cooper, 0.9), (plain, task.times)], 1):
        theirs = Check(True, f"the peer {used[index]:.2f} and {accuracy[index]:.1%}")
        yield within(work, ours, other, check & theirs, times=times)
