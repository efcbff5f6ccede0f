"""What a kind of model must provide. It has two halves, which live in one file.

A `Predictor` is what the user declares: a name, an architecture and the traits of `Owner`. It holds no trained value.
A `Fitted` is one setting of its values, and computes with them.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import Family
from cslmodel._errors import ModelingError
from cslmodel._language.nodes import Node

if TYPE_CHECKING:
    import torch

    from cslmodel._data.frames import RawRows

#: A kind can be saved once both halves join, as in `@MODELS.member("tag", field=CODEC)`. One with `user_code` is read
#: as a `functools.partial` with the keyword `name`, which takes its values and its entry in `load(modules=)`.
MODELS, VALUES = Family(), Family()


class LayerSize(NamedTuple):
    units: int
    parameters: int


class Fitted(ABC):
    """A model's values, which never change. Only `scores` is required: every other default is safe."""

    #: The most rows that it scores at once, if the user has said.
    batch_size: int | None = None

    @property
    def is_slow(self) -> bool:
        """Whether its scores cost so much more than a loss of them that those of a bound table are worth keeping."""
        return False

    @property
    def is_large(self) -> bool:
        """Whether a pass over a table costs so much that each must be needed."""
        return False

    @property
    def identity(self) -> Hashable:
        """Something that is equal only for values that give the same scores."""
        return tuple(hashlib.sha256(np.asarray(each).tobytes()).digest() for each in self.state())

    @property
    def bits(self) -> int:
        """The fewest bits of the floats that it computes in."""
        return 64

    @abstractmethod
    def scores(self, inputs: Sequence[Any], call: Node, rng: np.random.Generator) -> Array:
        """Each row's raw scores, of shape (rows,) or (rows, ...): an array of float64, or a tensor on any device.

        A model of our own gets one input: a `Design` of features, or else a matrix. Either takes `@`.
        One with `user_code` gets a value for each argument of `call`, which it can name in an error.
        """

    def prepared(self, rows: RawRows) -> Self:
        """For a model that is called on `ops.Rows`: the values, checked on the whole of the first table they meet."""
        return self

    def placed(self, device: Any, batch_size: int | None) -> Self:
        """The same values, scored on this device and so many rows at a time. None leaves either as it is."""
        return self

    def weight_array(self) -> Array:
        """The value of `f.weights`."""
        raise ModelingError("This kind of model has no weights. Put the limit on its scores instead.")

    # Its numbers

    def arrays(self) -> tuple[Array, ...]:
        """The parameters that a solver may set to any real numbers."""
        return ()

    def with_arrays(self, arrays: Sequence[Array]) -> Self:
        """The same model with other values of `arrays`."""
        return self

    def state(self) -> Iterable[Array]:
        """All the numbers that decide its scores, for a digest."""
        return self.arrays()

    # As torch, for a model that is `differentiable`

    def to_module(self, dtype: torch.dtype, device: torch.device | str) -> torch.nn.Module:
        """A module that the caller may train, whose parameters are `arrays` in order. It draws no random number."""
        raise ModelingError("This kind of model is not a torch module. Use solution.evaluate for its scores.")

    def from_module(self, module: torch.nn.Module) -> Self:
        """The values that a module from `to_module` has now."""
        return self.with_arrays([as_array(each).copy() for each in module.parameters()])

    # For warm starts

    @property
    def inputs(self) -> int | None:
        """How many numbers it takes for each row; None if it checks its own inputs."""
        return None

    def reordered(self, places: Sequence[int]) -> Self | None:
        """The model whose input i is this one's `places[i]`, and which ignores it for -1; None if there is none."""
        return None

    # For bounds and rounding

    def capacity(self) -> tuple[LayerSize, ...] | None:
        """Its layers, if it is linear or a network of units with two linear pieces. None is no known VC bound."""
        return None

    def term_sizes(self, x: Array) -> Array | None:
        """The sum of the absolute terms of each score, which rounding errors are a share of; None if unknown."""
        return None

    def shifted(self, step: float) -> Self | None:
        """The model with every score moved by about `step`, off any tie; None if it cannot be."""
        return None

    # For saving, of a model with `user_code`

    def without_code(self, name: str, *, frozen_weights: bool = True) -> Fitted:
        """What a file can hold of it. Frozen weights that its code brings back can be left out."""
        return self


class CodeMissing(Fitted):
    """What a file holds of a model with `user_code`. It stands in until `load` is given the code, and asks for it."""

    name: str

    @abstractmethod
    def refuse(self) -> NoReturn:
        """Say what is missing, and how to give it."""

    def scores(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.refuse()

    weight_array = state = to_module = scores

    @abstractmethod
    def with_code(self, given: Any) -> Fitted:
        """The working model, from the entry of `load(modules=)`."""


def as_array(tensor: torch.Tensor) -> Array:
    """A tensor in float64 on the CPU, which may share its memory."""
    return tensor.detach().cpu().double().numpy()
