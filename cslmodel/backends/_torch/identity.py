"""Whether two runs are of one problem on one table: a run and its checkpoint, or two processes."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse
from torch import nn

from cslmodel._compiler.program import Program
from cslmodel._data import Design
from cslmodel._errors import BackendError
from cslmodel._evaluation.values import dense, operands
from cslmodel._language import ops
from cslmodel._language.models import by_name
from cslmodel._language.nodes import walk
from cslmodel._language.printing.text import describe
from cslmodel._models.copies import digest as tensor_digest
from cslmodel._models.protocol import Fitted

from .processes import Processes


def signature(program: Program, *, sampled: Collection[str] = (), **others: object) -> dict[str, str]:
    """A digest of each thing that must stay the same, by its name in a message."""
    statement = program.statement
    texts = [describe(root, 10_000) for root in statement.roots] + list(statement.constraints)
    constants = [each.op.content for each in walk(statement.roots) if isinstance(each.op, ops.Constant)]
    parts = {
        "problem": (
            texts,
            constants,
            statement.maximize,
            [each.sense for each in statement.constraints.values()],
        ),
        "frozen model": _frozen_digest(program),
        "table": table_digest(program, sampled),
        **{name.replace("_", " "): value for name, value in others.items()},
        "architecture": _architecture(program),
    }
    return {name: hashlib.sha256(repr(value).encode()).hexdigest() for name, value in parts.items()}


def require_agreement(own: Mapping[str, str], processes: Processes) -> None:
    first, *others = processes.gather(own)
    for rank, other in enumerate(others, 1):
        if changed := difference(first, other):
            raise BackendError(
                f"Process {rank} has another {changed} than process 0. Give every process the same problem and "
                "options, and the whole table: it is the batches that are shared out."
            )


def table_digest(program: Program, skipped: Collection[str] = ()) -> str:
    """Of the values that training reads, in their order."""
    binding, digest = program.binding, hashlib.sha256()
    for each in walk(program.statement.roots, operands):
        is_scored = any(isinstance(arg.op, ops.Rows) for arg in each.args)
        leaf = (
            is_scored or isinstance(each.op, ops.Column | ops.Features | ops.IsIn | ops.Codes)
        ) and each.static
        if not leaf or each.distribution in skipped:
            continue
        assert each.distribution is not None
        table = binding.tables[each.distribution]
        digest.update(str(len(table)).encode())
        # A data set may augment its arrays at random, so those are left to a checkpoint's probe.
        if not (table.lazy and binding.shapes[each]):
            for rows in binding.chunks([each]):
                values = binding.inputs([each], rows)[0]
                if isinstance(values, Design) and values.matrices:
                    values = np.concatenate(scipy.sparse.find(values.sparse()))
                values = dense(values)
                text = values.dtype == object
                digest.update(
                    repr(values.tolist()).encode() if text else np.asarray(values, np.float32).tobytes()
                )
    return digest.hexdigest()


def start_digest(program: Program) -> str:
    """Of the weights that training starts from."""
    return _digest(program.binding.parameters[name] for name in by_name(program.statement.roots))


def untrained_digests(modules: nn.Module) -> dict[str, str]:
    """A digest of each buffer, and of each parameter that gets no gradient, by its name."""
    tensors = [*modules.named_buffers(), *modules.named_parameters()]
    return {name: tensor_digest(each) for name, each in tensors if not each.requires_grad}


def _frozen_digest(program: Program) -> str:
    owners = by_name(program.statement.roots).values()
    return _digest(program.binding.parameters[e.name] for e in owners if not e.trainable)


def _architecture(program: Program) -> list[object]:
    """Not the weights: an unseeded network starts elsewhere in every process."""
    return [
        [type(part).__name__ for part in owner.module.modules()] if owner.module is not None else repr(owner)
        for owner in by_name(program.statement.roots).values()
    ]


def _digest(values: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for value in values:
        for array in value.state() if isinstance(value, Fitted) else [value]:
            digest.update(np.asarray(array, np.float32).tobytes())
    return digest.hexdigest()


def difference(one: Mapping[str, str], other: Mapping[str, str]) -> str | None:
    return next((name for name in one if one[name] != other.get(name)), None)
