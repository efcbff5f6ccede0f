"""The primal step: Adam, with step sizes that follow the scale of the problem."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cslmodel._atoms.arrays import Array

from ..state import State

_REVIEW = 8  # steps between looks at the step sizes
USUAL_SIZE = 0.3  # of a trained weight on standardised data
# The ratio of Adam's first moment to the root of its second is 1 for a steady gradient and 0.2 for pure noise.
_STEADY, _STALE = 0.7, 0.03
MOMENTUM, GAME_MOMENTUM = 0.9, 0.5  # two players with much of it circle each other
_BETA = 0.99  # of the second moment; Adam's usual 0.999 would remember the start for most of a run
_TRACKING = 0.15  # the share of the way to its entries' size, in logarithms, that a size moves at a review
#: The factor on a size in each step of a steady gradient: for weights, and for biases, which have further to go.
_GROWTH = (1.1, 1.25)
_LEAD = 5  # how many times its entries' size a size may run ahead to
#: Up to here an operation on all the weights costs less than torch's dispatch of it, and NumPy is quicker.
FEW_WEIGHTS = 50_000
_LARGEST = 1e18  # of a gradient, whose square must fit in float32


@dataclass(frozen=True)
class Unit:
    """A tensor is `origin + size * t`, where the entries of t are of the usual size. An idle one changes nothing."""

    size: Tensor | float = 1.0
    origin: Tensor | float = 0.0
    idle: bool = False


@dataclass(frozen=True)
class StepSize:
    """A tensor and its step size.

    Attributes:
        lr: The step size, unless `shares` overrules it.
        shares: The least and the greatest step, as shares of the size of the tensor's entries. That is what
            lets an output layer reach targets of 1e5, or settle on targets of 1e-4, without being told.
        unit: The entries, their size and their steps are all measured in it.
        guess: The least size to start from, for entries whose own says nothing yet.
    """

    tensor: Tensor
    lr: float
    shares: tuple[float, float] = (0.0, math.inf)
    unit: Unit = Unit()
    guess: float = 0.0


def flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def widened(tensor: Tensor) -> Tensor:
    """Cast a tensor to float32, unless it is wider."""
    return tensor if tensor.element_size() >= 4 else tensor.float()


def gradient_of(loss: Tensor, tensors: Sequence[Tensor], *, keep: bool = False) -> Tensor:
    """The gradient as one flat vector, with zeros for the tensors that the loss does not read."""
    if not loss.requires_grad:
        return torch.zeros_like(flat(tensors))
    pieces = torch.autograd.grad(loss, tensors, retain_graph=keep, materialize_grads=True)
    return flat([piece.to_dense() if piece.is_sparse else piece for piece in pieces])


def assign(tensors: Sequence[Tensor], vector: Tensor) -> None:
    for tensor, piece in zip(tensors, shaped(vector, tensors), strict=True):
        tensor.detach().copy_(piece)


def shaped(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Views of a flat vector with the shapes of these tensors."""
    pieces = vector.split([tensor.numel() for tensor in like])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, like, strict=True)]


class Adam(State):
    """Adam on one flat vector, which costs a few operations a step however many tensors there are."""

    first: Tensor
    second: Tensor
    sizes: Tensor
    rates: Tensor
    origins: Tensor
    units: Tensor
    lr: Tensor
    least: Tensor
    most: Tensor
    growth: Tensor
    lengths: Tensor

    def __init__(self, steps: Sequence[StepSize], momentum: float) -> None:
        super().__init__()
        self._tensors = [each.tensor.detach() for each in steps]
        self._steps, self._momentum = steps, momentum
        self._move = torch.zeros_like(widened(flat(self._tensors)))
        self._moves = shaped(self._move, self._tensors)
        for name in ("first", "second", "rates"):
            self.register_buffer(name, torch.zeros_like(self._move))
        self._constants(
            lr=self._move.new_tensor([each.lr for each in steps]),
            least=self._move.new_tensor([each.shares[0] for each in steps]),
            most=self._move.new_tensor([each.shares[1] for each in steps]),
            growth=self._move.new_tensor([_GROWTH[t.ndim == 1] ** _REVIEW for t in self._tensors]),
            lengths=torch.tensor([tensor.numel() for tensor in self._tensors], device=self._move.device),
        )
        blanks = [torch.zeros_like(move) for move in self._moves]
        for name, part in (("origins", "origin"), ("units", "size")):
            pieces = [blank + getattr(each.unit, part) for blank, each in zip(blanks, steps, strict=True)]
            self.register_buffer(name, flat(pieces))
        entries = self._entry_sizes().clamp(min=self._move.new_tensor([each.guess for each in steps]))
        self.register_buffer("sizes", torch.where(entries > 0, entries, USUAL_SIZE))
        self._set_rates()
        is_plain = all(each.is_cpu and each.dtype == self._move.dtype for each in self._tensors)
        #: NumPy's views of the vectors, and of each tensor beside its move, where NumPy takes the step.
        self._views: tuple[Any, ...] = ()
        if is_plain and len(self._move) <= FEW_WEIGHTS:
            pairs = [(a.numpy(), b.numpy()) for a, b in zip(self._tensors, self._moves, strict=True)]
            self._views = (
                *(each.numpy() for each in (self.first, self.second, self.rates, self._move)),
                pairs,
            )

    def step(self, gradient: Tensor, done: int, factor: float) -> None:
        weights = [(1 - each) / (1 - each ** (done + 1)) for each in (self._momentum, _BETA)]
        reviews = done > _REVIEW and done % _REVIEW == 0
        if self._views:
            self._step_in_numpy(gradient.numpy(), weights, factor, reviews)
            return
        first, second = self.first, self.second
        gradient = widened(gradient).clamp(-_LARGEST, _LARGEST)
        first.lerp_(gradient, weights[0])
        second.lerp_(gradient * gradient, weights[1])
        root = second.sqrt().clamp_(min=1 / _LARGEST)
        if reviews:
            self._review(root, may_grow=factor > 0.5)
        torch.div(first, root, out=self._move).mul_(self.rates)
        torch._foreach_add_(self._tensors, self._moves, alpha=-factor)

    @np.errstate(all="ignore")
    def _step_in_numpy(self, gradient: Array, weights: Sequence[float], factor: float, reviews: bool) -> None:
        first, second, rates, move, pairs = self._views
        gradient = np.minimum(np.maximum(gradient, -_LARGEST), _LARGEST)
        for moment, value, weight in (
            (first, gradient, weights[0]),
            (second, gradient * gradient, weights[1]),
        ):
            moment *= 1 - weight
            moment += weight * value
        root = np.maximum(np.sqrt(second), 1 / _LARGEST)
        if reviews:
            self._review(torch.from_numpy(root), may_grow=factor > 0.5)
        np.multiply(first / root, factor * rates, out=move)
        for tensor, own in pairs:
            tensor -= own

    def metric(self) -> Tensor:
        """How far each entry may move for a unit of gradient."""
        rates = self.rates.clamp(min=self._repeat(0.01 * self.lr) * self.units)
        return _inverse(self.second.sqrt() * rates) * rates * rates

    def step_sizes(self) -> dict[Tensor, float]:
        rates = shaped(self.rates, self._tensors)
        return {each.tensor: float(rate.mean()) for each, rate in zip(self._steps, rates, strict=True)}

    def _review(self, root: Tensor, *, may_grow: bool) -> None:
        steadiness = self._norms(self.first * self.units, 1) / self._norms(root * self.units, 1)
        entries = self._entry_sizes()
        sizes = self.sizes * (entries / self.sizes).clamp(0.01, 100) ** _TRACKING
        grown = torch.minimum(self.sizes * self.growth, torch.maximum(self.sizes, _LEAD * entries))
        # Steps that shrank with an entry on its way through 0 would never get it across.
        sizes = torch.where(
            steadiness > _STEADY, grown if may_grow else torch.maximum(sizes, self.sizes), sizes
        )
        self.sizes.copy_(sizes.clamp_(min=1e-12))
        self._set_rates()
        # The moments of dead units fade into subnormal numbers, on which a processor is many times slower.
        self.first.copy_(self.first.hardshrink(1e-30))
        # Once the gradient has fallen by orders of magnitude, the memory of it would stall training.
        self.second.mul_(self._repeat(torch.where(steadiness < _STALE, 0.25, 1.0)))

    def _set_rates(self) -> None:
        rates = self.lr.clamp(self.least * self.sizes, self.most * self.sizes)
        torch.mul(self._repeat(rates), self.units, out=self.rates)

    def _repeat(self, each: Tensor) -> Tensor:
        return each.repeat_interleave(self.lengths, output_size=len(self._move))

    def _norms(self, vector: Tensor, order: int) -> Tensor:
        return torch.stack(torch._foreach_norm(vector.split([t.numel() for t in self._tensors]), order))

    def _entry_sizes(self) -> Tensor:
        return self._norms((flat(self._tensors) - self.origins) / self.units, 2) / self.lengths.sqrt()


class UserOptimizer(State):
    """The user's torch optimizer, behind the same interface."""

    def __init__(
        self, tensors: Sequence[Tensor], build: Callable[[list[Tensor]], torch.optim.Optimizer]
    ) -> None:
        super().__init__()
        self._tensors = list(tensors)
        self._optimizer = build(self._tensors)
        #: The class and its numbers, which a function that builds it does not show.
        self.settings = f"{type(self._optimizer).__name__} " + repr({
            name: value for name, value in self._optimizer.defaults.items() if isinstance(value, int | float | tuple)
        })  # fmt: skip
        self._lr = [group["lr"] for group in self._optimizer.param_groups]

    def step(self, gradient: Tensor, done: int, factor: float) -> None:
        for tensor, piece in zip(self._tensors, shaped(gradient, self._tensors), strict=True):
            tensor.grad = piece.to(tensor.dtype)
        for group, lr in zip(self._optimizer.param_groups, self._lr, strict=True):
            group["lr"] = lr * factor
        self._optimizer.step()
        self._optimizer.zero_grad()

    def metric(self) -> Tensor:
        state = self._optimizer.state
        return _inverse(flat([state[t].get("exp_avg_sq", torch.ones_like(t)) for t in self._tensors]).sqrt())

    def step_sizes(self) -> dict[Tensor, float]:
        return dict.fromkeys(self._tensors, self._lr[0])

    def get_extra_state(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state)


def _inverse(root: Tensor) -> Tensor:
    return 1 / (root + 0.01 * root.mean()).clamp(min=1e-24)
