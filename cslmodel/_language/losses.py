"""The losses as users call them. Each takes a model's raw scores."""

from cslmodel import _atoms as atoms
from cslmodel._errors import ModelingError

from .expressions import Expr
from .functions import Operand, call
from .operands import as_node, finite
from .printing.text import describe


def _scores(name: str, *scores: Operand) -> None:
    for score in scores:
        inner = as_node(score)
        while isinstance(inner.op, atoms.Index | atoms.Clip):
            inner = inner.args[0]
        if inner.event or inner.op.probability:
            raise ModelingError(
                f"{name} takes raw scores, but {describe(inner)} is {'an event' if inner.event else 'a probability'}. "
                "Pass the model's output itself, before any label."
            )


def hinge_loss(score: Operand, label: Operand) -> Expr:
    """The hinge loss. The label is an event, or 0 or 1, for one score; a class number for a vector of them."""
    _scores("hinge_loss", score)
    return call(atoms.Hinge(), score, label)


def pinball_loss(prediction: Operand, target: Operand, quantile: float = 0.5) -> Expr:
    """The loss of quantile regression: `quantile` per unit too low, and `1 - quantile` per unit too high."""
    if not 0 < finite(quantile, "quantile") < 1:
        raise ModelingError(f"quantile must lie strictly between 0 and 1, but is {quantile!r}.")
    return call(atoms.Pinball(float(quantile)), prediction, target)


def cross_entropy(score: Operand, label: Operand, *, multilabel: bool = False) -> Expr:
    """The log loss, in nats.

    For one score the label is an event or a probability. For a vector of scores it is a class number, as from
    `.codes(levels)`, or a vector of probabilities. A sequence, such as an episode or a sentence, has scores of
    shape (steps, classes) and a class number for each step, and gets a loss for each step. A step whose label
    is -100 has a loss of 0.

    With `multilabel`, each score is binary and has a label of its own, and the loss is their sum.

    >>> import cslmodel as csl
    >>> D = csl.Distribution()
    >>> cross_entropy(csl.Linear()(D.features(exclude=["y"])), D["y"] == "yes")
    cross_entropy(model(x), y == 'yes')
    """
    _scores("cross_entropy", score)
    return call(atoms.MultilabelCrossEntropy() if multilabel else atoms.CrossEntropy(), score, label)


def tweedie_loss(
    score: Operand,
    y: Operand,
    power: float,
    *,
    exposure: Operand | None = None,
    weights: Operand | None = None,
) -> Expr:
    """The Tweedie deviance of a count or an amount `y` whose mean is `exposure * exp(score)`.

    `power` is 1 for Poisson counts, 2 for gamma amounts, and between them for amounts with zeros. It is convex up to 2.
    With `exposure` it is the deviance of `y / exposure`, weighted by the exposure. `weights` multiply it further, and
    `E[loss] / E[weights]` is then the weighted mean.

    >>> import cslmodel as csl
    >>> D = csl.Distribution()
    >>> tweedie_loss(csl.Linear()(D["age"]), D["claims"], 1, exposure=D["years"])
    tweedie_loss(model(age), claims, 1, exposure=years)
    """
    _scores("tweedie_loss", score)
    if isinstance(as_node(score).op, atoms.Exp):
        raise ModelingError(
            f"tweedie_loss takes the log of the mean, and applies exp itself. Remove it from {score}."
        )
    if finite(power, "The power of tweedie_loss") < 1:
        raise ModelingError(
            f"The power of tweedie_loss is at least 1, not {power!r}. For normal errors write (score - y) ** 2."
        )
    span = 1 if exposure is None else call(atoms.AsWeight(is_exposure=True), exposure)
    loss = call(atoms.Tweedie(float(power)), score, y, span)
    return loss if weights is None else call(atoms.AsWeight(is_exposure=False), weights) * loss


def kl_logits(a: Operand, b: Operand) -> Expr:
    """KL(p_a || p_b), between the distributions that two scores stand for; of two sequences, at each step."""
    _scores("kl_logits", a, b)
    return call(atoms.KullbackLeibler(), a, b)


def entropy_logits(score: Operand) -> Expr:
    """The entropy of the distribution that a score stands for, in nats; of a sequence, at each step."""
    _scores("entropy_logits", score)
    return call(atoms.Entropy(), score)
