"""`Model`: the user's own torch module."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cslmodel._codecs import FLAG, NAME, TEXT, record
from cslmodel._errors import ModelingError
from cslmodel._language import ops
from cslmodel._language.expressions import Expr
from cslmodel._language.models import Predictor
from cslmodel._language.operands import as_name

from .module_values import ModuleValues, SavedModule
from .protocol import MODELS

if TYPE_CHECKING:
    import torch


class Model(Predictor):
    """Any torch module that maps a batch of rows to a batch of scores. `solve` trains a copy.

    Whole numbers reach the module as `int64` if `tokens` is true, and otherwise in its floating type.
    By default they are tokens if it has an embedding. `output` picks the scores from what the module returns, by
    name or by position; the default is the tensor itself, or its `logits`.

    >>> import torch
    >>> Model(torch.nn.Linear(3, 1), name="old", trainable=False)
    Model(Linear, name='old', trainable=False)
    """

    differentiable = user_code = True

    def __init__(
        self,
        module: torch.nn.Module,
        *,
        name: str = "model",
        trainable: bool = True,
        tokens: bool | None = None,
        output: str | int | None = None,
    ) -> None:
        if "torch" not in sys.modules or not isinstance(module, sys.modules["torch"].nn.Module):
            raise ModelingError(
                f"Model takes an instance of torch.nn.Module, but got {module!r}. For a plain function use apply."
            )
        if isinstance(output, bool) or not isinstance(output, str | int | None):
            raise ModelingError(
                f"output is the name or the position of a field of what the module returns, not {output!r}. "
                "To compute something from it, wrap the module in one of your own."
            )
        self.module, self.output = module, output
        self.name = as_name(name, "a model")
        self.trainable = bool(trainable)
        self.tokens = None if tokens is None else bool(tokens)

    def __call__(self, /, *inputs: Expr, **keywords: Any) -> Expr:
        """The module's scores for each row. A keyword's flag, number, text or None is passed as it is."""
        options = {key: each for key, each in keywords.items() if isinstance(each, str | int | float | None)}
        named = sorted(keywords.keys() - options.keys())
        call = ops.Call(self, tuple(named), tuple(sorted(options.items())))
        return self._called(call, [*inputs, *(keywords[key] for key in named)])

    @property
    def description(self) -> str:
        return f"a {'trained' if self.trainable else 'frozen'} torch module"

    def initial(self, inputs: int, rng: np.random.Generator) -> ModuleValues:
        return ModuleValues.of(self.module, trainable=self.trainable)

    def fits(self, values: Any) -> bool:
        return (
            isinstance(values, ModuleValues | SavedModule)
            and _state(values).keys() == self.module.state_dict().keys()
        )

    def contradicts(self, values: Any) -> bool:
        if self.trainable or not isinstance(values, ModuleValues | SavedModule):
            return False
        own, other = self.module.state_dict(), _state(values)
        tensors = [name for name in own if hasattr(own[name], "cpu")]
        return own.keys() != other.keys() or not all(
            own[name].cpu().equal(other[name].to("cpu", own[name].dtype)) for name in tensors
        )

    def __repr__(self) -> str:
        return f"Model({type(self.module).__name__}, name={self.name!r}, trainable={self.trainable})"


def _state(values: ModuleValues | SavedModule) -> dict[str, Any]:
    return values.refuse() if isinstance(values, SavedModule) else values.module.state_dict()


class AbsentModel(Model):
    """A `Model` whose code `load` was not given."""

    def __init__(self, saved: SavedModule, **options: Any) -> None:
        self._saved = saved
        vars(self).update(options)

    def __repr__(self) -> str:
        return f"Model({self._saved.classes.get('', '...')}, name={self.name!r}, trainable={self.trainable})"


def _loaded(values: Any, given: Any, **options: Any) -> Model | None:
    """The `Model` that a file declares, around these values; None if they are no module's."""
    if isinstance(values, SavedModule):
        return AbsentModel(values, **options)
    if isinstance(given, Model) and options["tokens"] is None:  # a file of format 1 does not say
        options["tokens"] = given.tokens
    return Model(values.module, **options) if isinstance(values, ModuleValues) else None


_SAVED = record(
    lambda **saved: partial(_loaded, **saved),
    name=TEXT,
    trainable=FLAG,
    tokens=FLAG.omitting(None),
    output=NAME.omitting(None),
)
MODELS.add("module", _SAVED, Model, AbsentModel)
