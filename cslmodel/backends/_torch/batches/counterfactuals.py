"""A model that is run on every value of a column has already been run on each row's own value."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cslmodel._data import Encoder
from cslmodel._data.features.one_hot import OneHot
from cslmodel._evaluation.torch_values import Interpreter, Setting
from cslmodel._language import ops
from cslmodel._language.nodes import Node, find, node, walk

Values = dict[Node, Tensor]


@dataclass(frozen=True)
class _Choice:
    """The calls with each level assigned, whose indicators lie among the encoded features from `start` on."""

    variants: tuple[Node, ...]
    start: int


class SharingInterpreter:
    """An `Interpreter` that picks a score from its counterfactuals where it can, which saves a pass."""

    def __init__(
        self, roots: Sequence[Node], encoders: Mapping[ops.Encoding, Encoder], computed: Collection[Node] = ()
    ) -> None:
        calls = [] if find(roots, ops.WorstCase) else find(roots, ops.Call)
        self.choices = {each: found for each in calls if (found := _choice(each, walk(roots), encoders))}
        variants = [each for choice in self.choices.values() for each in choice.variants]
        self._first = Interpreter(variants, encoders)
        self._rest = Interpreter(roots, encoders, [*variants, *self.choices], computed)
        actual = [each.args[0] for each in self.choices]
        self.inputs = list(dict.fromkeys([*self._first.inputs, *actual, *self._rest.inputs]))

    def __call__(self, values: Mapping[Node, Tensor], setting: Setting) -> tuple[Values, Values]:
        if not self.choices:
            return self._rest(values, setting)
        known = self._first(values, setting)[0]
        for call, choice in self.choices.items():
            score, features = known[choice.variants[-1]], values[call.args[0]]
            for column, variant in enumerate(choice.variants[:-1], choice.start):
                own = features[:, column] if score.ndim == 1 else features[:, column, None]
                score = torch.where(own > 0, known[variant], score)
            known[call] = score
        return self._rest(known, setting)


def _choice(call: Node, reached: Sequence[Node], encoders: Mapping[ops.Encoding, Encoder]) -> _Choice | None:
    assert isinstance(call.op, ops.Call)
    read = call.args[0].op
    # A user's module may mix its rows, as BatchNorm does, and another distribution may have other levels.
    if call.op.model.user_code or not isinstance(read, ops.Features):
        return None
    if encoders[read.encoding].is_sparse:
        return None  # a sparse tensor has no columns to pick
    if read.assigned or read.distribution != read.encoding.source:
        return None
    for feature, place in encoders[read.encoding].places:
        if isinstance(feature, OneHot) and 1 < feature.width < len(reached):
            assigned = ops.Features(read.distribution, read.encoding, (feature.column,), draws=read.draws)
            texts = [node(ops.Text(level)) for level in feature.levels if isinstance(level, str)]
            variants = tuple(node(call.op, node(assigned, text)) for text in texts)
            if len(variants) == feature.width and set(reached).issuperset(variants):
                return _Choice(variants, place.start)
    return None
