"""The primal step: Adam, with step sizes that follow the scale of the problem."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cslmodel._atoms.arrays import Array, namespace

from ..state import State, blend, clipped, on_host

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
    """Adam on one flat vector, which costs a few operations a step however many tensors there are.

    With few weights on the CPU it works in NumPy, on the memory of the same tensors.
    """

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
        tensors = [each.tensor.detach() for each in steps]
        self._steps, self._momentum = steps, momentum
        move = torch.zeros_like(widened(flat(tensors)))
        lengths = [tensor.numel() for tensor in tensors]
        self._starts = np.cumsum(lengths) - lengths
        for name in ("first", "second", "rates"):
            self.register_buffer(name, torch.zeros_like(move))
        self._constants(
            lr=move.new_tensor([each.lr for each in steps]),
            least=move.new_tensor([each.shares[0] for each in steps]),
            most=move.new_tensor([each.shares[1] for each in steps]),
            growth=move.new_tensor([_GROWTH[t.ndim == 1] ** _REVIEW for t in tensors]),
            lengths=torch.tensor(lengths, device=move.device),
            roots=move.new_tensor(np.sqrt(lengths)),
        )
        blanks = shaped(move, tensors)
        for name, part in (("origins", "origin"), ("units", "size")):
            pieces = [blank + getattr(each.unit, part) for blank, each in zip(blanks, steps, strict=True)]
            self.register_buffer(name, flat(pieces))
        self.register_buffer("sizes", torch.zeros_like(self.lr))
        self._constants(move=move, guesses=move.new_tensor([each.guess for each in steps]))
        is_plain = all(each.is_cpu and each.numel() and each.dtype == move.dtype for each in tensors)
        view = on_host if is_plain and len(move) <= FEW_WEIGHTS else Tensor.detach
        self._own, self._tensors = self._arrays(view), list(map(view, tensors))
        self._moves, self._xp = list(map(view, shaped(move, tensors))), namespace(self._own.move)
        entries = self._xp.maximum(self._entry_sizes(), self._own.guesses)
        self._resize(self._xp.where(entries > 0, entries, USUAL_SIZE))

    @np.errstate(all="ignore")
    def step(self, gradient: Tensor, done: int, factor: float) -> None:
        own, xp = self._own, self._xp
        slope = clipped(gradient.numpy() if xp is np else widened(gradient), -_LARGEST, _LARGEST)
        blend(own.first, slope, (1 - self._momentum) / (1 - self._momentum ** (done + 1)))
        blend(own.second, slope * slope, (1 - _BETA) / (1 - _BETA ** (done + 1)))
        root = clipped(xp.sqrt(own.second), 1 / _LARGEST)
        if done > _REVIEW and done % _REVIEW == 0:
            self._review(root, may_grow=factor > 0.5)
        xp.divide(own.first, root, out=own.move)
        own.move *= own.rates
        if xp is np:
            own.move *= factor
            for tensor, move in zip(self._tensors, self._moves, strict=True):
                tensor -= move
        else:
            torch._foreach_add_(self._tensors, self._moves, alpha=-factor)

    def metric(self) -> Tensor:
        """How far each entry may move for a unit of gradient."""
        rates = self.rates.clamp(min=torch.as_tensor(self._repeat(0.01 * self._own.lr)) * self.units)
        return _inverse(self.second.sqrt() * rates) * rates * rates

    def step_sizes(self) -> dict[Tensor, float]:
        tensors = [each.tensor for each in self._steps]
        return {
            each: float(rate.mean()) for each, rate in zip(tensors, shaped(self.rates, tensors), strict=True)
        }

    def _review(self, root: Array, *, may_grow: bool) -> None:
        own, xp = self._own, self._xp
        steadiness = self._norms(own.first * own.units, 1) / self._norms(root * own.units, 1)
        entries = self._entry_sizes()
        sizes = own.sizes * clipped(entries / own.sizes, 0.01, 100) ** _TRACKING
        grown = xp.minimum(own.sizes * own.growth, xp.maximum(own.sizes, _LEAD * entries))
        # Steps that shrank with an entry on its way through 0 would never get it across.
        sizes = xp.where(steadiness > _STEADY, grown if may_grow else xp.maximum(sizes, own.sizes), sizes)
        self._resize(clipped(sizes, 1e-12))
        # The moments of dead units fade into subnormal numbers, on which a processor is many times slower.
        own.first *= abs(own.first) > 1e-30
        # Once the gradient has fallen by orders of magnitude, the memory of it would stall training.
        own.second *= self._repeat(xp.where(steadiness < _STALE, 0.25, xp.ones_like(steadiness)))

    def _resize(self, sizes: Array) -> None:
        own = self._own
        own.sizes[...] = sizes
        rates = clipped(own.lr, own.least * sizes, own.most * sizes)
        self._xp.multiply(self._repeat(rates), own.units, out=own.rates)

    def _repeat(self, each: Array) -> Array:
        if self._xp is np:
            return each.repeat(self._own.lengths)
        return each.repeat_interleave(self.lengths, output_size=len(self.rates))

    def _norms(self, vector: Array, order: int) -> Array:
        if self._xp is np:
            return np.add.reduceat(abs(vector) if order == 1 else vector * vector, self._starts) ** (
                1 / order
            )
        return torch.stack(torch._foreach_norm(vector.split([t.numel() for t in self._tensors]), order))

    def _entry_sizes(self) -> Array:
        own, point = self._own, self._xp.concatenate([each.reshape(-1) for each in self._tensors])
        return self._norms((point - own.origins) / own.units, 2) / own.roots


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
