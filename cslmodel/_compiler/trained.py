"""Everything that a solve found, apart from how it is shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cslmodel._atoms import Shape
from cslmodel._atoms.arrays import Array
from cslmodel._data import Fingerprint, Table
from cslmodel._errors import ModelingError
from cslmodel._evaluation.binding import Binding, Group, Memory
from cslmodel._evaluation.evaluator import Summary
from cslmodel._evaluation.fitting import bind_trained
from cslmodel._language.constraints import Statement
from cslmodel._language.models import owners
from cslmodel._language.nodes import Node
from cslmodel._language.operands import as_count
from cslmodel._models.parameters import Parameters, initial, placed


@dataclass(frozen=True, eq=False)
class Standing:
    """Where one constraint stands on the training rows."""

    met: bool
    #: The two sides at the worst group, entry or row; which group that is; and the tolerance there.
    left: float
    right: float
    group: Group | None
    tolerance: float
    #: The fewest rows behind any of its means; None if it has none.
    rows: int | None
    #: As the user reads it: a float, a dict by group, or an array.
    multiplier: Any
    #: One for each signed row of the canonical form, or for each row of the table under `always`.
    duals: Array


@dataclass(frozen=True, eq=False)
class Trained:
    """It holds no training row."""

    #: As written. The keys of `statistics` are the means of `simplified(statement)`.
    statement: Statement
    parameters: Parameters
    memory: Memory
    status: str
    value: float
    standings: Mapping[str, Standing]
    statistics: Mapping[Node, Summary]
    #: Within a row, of the nodes of `simplified(statement)` that are not scalars.
    shapes: Mapping[Node, Shape]
    #: The length of each distribution's training table.
    rows: Mapping[str, int]
    #: Of every table that shaped the model.
    fingerprints: tuple[Fingerprint, ...]
    #: For each training table whose rows may not be independent draws, the reason.
    dependence: Mapping[str, str]
    #: The distributions whose rows came from a sampler, and so depended on the model.
    sampled: tuple[str, ...]
    convex: bool
    backend: str
    seed: int
    history: tuple[Mapping[str, Any], ...]
    #: What a reader should know about the status, such as why it is "violated".
    notes: tuple[str, ...]

    def marked(self, marks: Iterable[Fingerprint]) -> "Trained":
        """The same record, where these tables too have shaped the model."""
        return replace(self, fingerprints=tuple(dict.fromkeys([*self.fingerprints, *marks])))

    def placed(self, roots: Sequence[Node], device: Any, batch_size: int | None) -> "Trained":
        """The same record, with its modules and the roots' frozen ones on this device and in batches of this size."""
        if device is None and batch_size is None:
            return self
        if device is not None:
            from cslmodel._models.devices import available

            device = available(device)
        frozen = (each for each in owners(roots) if each.module is not None and not each.trainable)
        others = {each.name: initial(each, 0, 0) for each in frozen if each.name not in self.parameters}
        needed = {each.name for each in owners(roots)}
        chosen = {name: each for name, each in {**self.parameters, **others}.items() if name in needed}
        size = None if batch_size is None else as_count(batch_size, "batch_size")
        return replace(self, parameters={**self.parameters, **placed(chosen, device, size)})

    def bind(self, roots: Sequence[Node], tables: Mapping[str, Table]) -> Binding:
        own = owners(self.statement.roots)
        for owner in owners(roots):
            if owner not in own and owner.contradicts(self.parameters.get(owner.name)):
                raise ModelingError(
                    f"The solution has a model named {owner.name!r}, with other weights than this frozen one. "
                    "Give the frozen model its own name=."
                )
        return bind_trained(roots, tables, self.memory, self.parameters, own)
