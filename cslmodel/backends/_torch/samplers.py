"""Data that depends on the model: `fn(modules, rng) -> table`, drawn afresh for every step."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import nn

from cslmodel._atoms.arrays import Array
from cslmodel._compiler.compile import recompile
from cslmodel._compiler.program import Program
from cslmodel._data import Table, as_table, is_table
from cslmodel._data.columns import Levels
from cslmodel._errors import DataError, ModelingError, kind_of
from cslmodel._evaluation.groups import counts
from cslmodel._language import ops
from cslmodel._language.constraints import Statement
from cslmodel._language.models import Predictor, differentiable, owners
from cslmodel._language.nodes import find, walk
from cslmodel._models.parameters import initial
from cslmodel._models.torch_modules import evaluating, to_module
from cslmodel.backends._interface import Run, Sampler

from . import policies
from .batches.rows import Rows, Source
from .processes import Processes
from .randomness import private_randomness
from .step.estimator import Modules
from .step.stepper import Stepper

#: Groups and encoders come from this many first draws together, and the status from as many last ones.
_POOLED_DRAWS = 50
#: Fewer draws will do once they hold this many rows.
_FIRST_ROWS, _LAST_ROWS = 5_000, 100_000
#: In standard deviations of one draw. The judged value errs by 0.14 of that, and the trained model by as much.
_CAUTION = 0.45


def first_draw(statement: Statement, samplers: Mapping[str, Sampler], seed: int) -> dict[str, Table]:
    """Tables to compile on, from untrained models."""
    with private_randomness(seed, torch.device("cpu")):
        modules = {
            name: _Unsized(owner, seed)
            if isinstance(owner, Predictor) and not owner.user_code
            else to_module(initial(owner, 0, seed), torch.get_default_dtype())
            for name, owner in differentiable(statement.roots).items()
        }
        return _pooled(statement, samplers, modules, [seed, 0], _POOLED_DRAWS, _FIRST_ROWS)


class _Unsized(nn.Module):
    """A model of our own before any table has shown the size of its input."""

    def __init__(self, model: Predictor, seed: int) -> None:
        super().__init__()
        self._model, self._seed = model, seed
        self._built: nn.Module | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self._built is None:
            self._built = to_module(initial(self._model, x.shape[-1], self._seed), torch.get_default_dtype())
        return self._built(x)


def draw(name: str, sampler: Sampler, modules: Modules, key: Sequence[int]) -> Table:
    """One table, from the random stream that `key` names."""
    with evaluating(modules.values()), torch.no_grad():
        drawn = sampler(dict(modules), np.random.default_rng([zlib.crc32(name.encode()), *key]))
    if not is_table(drawn):
        raise DataError(
            f"The sampler of {name!r} returned {kind_of(drawn)}. "
            "It must return a table, such as a dict of arrays."
        )
    return as_table(drawn)


class Draws:
    """A step's batch is one whole draw, so that it is on-policy. Each process makes its own."""

    def __init__(self, stepper: Stepper, run: Run, modules: Modules) -> None:
        self._stepper, self._run, self._modules = stepper, run, modules
        program = stepper.program
        if bound := [each.name for each in program.per_row if each.distribution in run.samplers]:
            raise ModelingError(
                f"The constraint {bound[0]!r} has a multiplier for each row, but a sampler's rows never come again. "
                "Limit the share of rows that break it, as in P[cost > 3] <= 0.01."
            )
        #: The compiler turns statistics of the data alone into numbers, which every draw changes.
        self._folded = any(
            each.static and each.args[0].distribution in run.samplers
            for each in find(program.statement.roots, ops.Mean)
        )
        if ratios := policies.candidates(program, run.samplers):
            with private_randomness(run.seed, stepper.goal.device):
                ratios = policies.likelihood_ratios(ratios, program.binding.on(self._tables([3])))
        #: The names of the models that a likelihood ratio reads.
        self.policies = {owner.name for owner in owners(ratios)}
        stepper.estimator.ratios = policies.baselines(program, ratios)
        stepper.caution = _CAUTION

    def rows(self, step: int) -> dict[str, Rows]:
        stepper, processes = self._stepper, Processes.current()
        estimator, device = stepper.estimator, stepper.goal.device
        binding = stepper.program.binding.on(self._tables([1, step, processes.rank]))
        found = [
            counts(binding, each.node)
            if each.distribution in self._run.samplers
            else each.counts / processes.size
            for each in stepper.program.averages
        ]
        estimator.count([np.sum(parts, 0) for parts in zip(*processes.gather(found), strict=True)])
        if self._folded:
            self._refold(binding.tables)
        names = [name for name in self._run.samplers if name in estimator.plan.averages]
        return {
            name: replace(
                Source(estimator.plan, binding, name, device, once=True).whole(), mass=1 / processes.size
            )
            for name in names
        }

    def last(self) -> Program:
        """The program on fresh rows from the trained models, which no step has seen."""
        program, run = self._stepper.program, self._run

        def judged_on(draws: int) -> Program:
            tables = _pooled(program.statement, run.samplers, self._modules, [run.seed, 2], draws, _LAST_ROWS)
            return recompile(program.statement, program.binding.on(tables))

        try:
            return judged_on(_POOLED_DRAWS)
        except DataError:
            return judged_on(20 * _POOLED_DRAWS)  # a rare group or condition may have had no row

    def _tables(self, key: Sequence[int]) -> dict[str, Table]:
        run = self._run
        return {
            name: draw(name, each, self._modules, [run.seed, *key]) for name, each in run.samplers.items()
        }

    def _refold(self, tables: Mapping[str, Table]) -> None:
        stepper, processes = self._stepper, Processes.current()
        try:
            program = recompile(stepper.program.statement, stepper.program.binding.on(tables))
        except DataError:
            program = None  # a group is absent from this draw, so the last numbers stand
        if program is not None and program.rows.matrix.shape == stepper.program.rows.matrix.shape:
            stepper.read_coefficients(program)
            stepper.estimator.read_constants(program)
        for tensor in (stepper.goal, stepper.rows.constant, stepper.objective.constant):
            processes.mean(tensor)


def carried(multipliers: Array, trained: Program, last: Program) -> Array:
    """The multipliers, for the rows of `last`. It may have a group that training never knew of, which gets 0."""
    found = np.zeros(len(last.rows))
    for old, new in zip(trained.requirements, last.requirements, strict=True):
        values, target = multipliers[old.rows].reshape(old.layout), found[new.rows].reshape(new.layout)
        if (old.layout, old.groups) == (new.layout, new.groups):
            target[:] = values
            continue
        by_group = dict(zip(old.groups or [None], values.sum(0), strict=True))
        for position, group in enumerate(new.groups or [None]):
            target[0, position] = by_group.get(group, 0)
    return found


def _pooled(
    statement: Statement,
    samplers: Mapping[str, Sampler],
    modules: Modules,
    key: Sequence[int],
    draws: int,
    rows: int,
) -> dict[str, Table]:
    """For each sampler, that many draws as one table, or as few as hold that many rows."""
    pools: dict[str, list[Table]] = {name: [] for name in samplers}
    for name, pool in pools.items():
        while len(pool) < draws and sum(map(len, pool)) < rows:
            pool.append(draw(name, samplers[name], modules, [*key, len(pool)]))
    return {name: _joined(statement, name, pool) for name, pool in pools.items()}


def _joined(statement: Statement, name: str, tables: Sequence[Table]) -> Table:
    """The draws as one table. Columns that nothing reads may hold anything, so only their names are kept."""
    steps = [each.op for each in walk([*statement.roots, *filter(None, [statement.predict])])]
    named = {op.name for op in steps if isinstance(op, ops.Column)}
    wholes = [op for op in steps if isinstance(op, ops.Features | ops.Rows)]

    def column(key: ops.Name) -> Array:
        if key not in named and not any(each.may_read(key) for each in wholes):
            return np.zeros(sum(map(len, tables)), dtype=bool)
        if len({table.shape(key) for table in tables}) > 1:
            raise DataError(
                f"The sampler of {name!r} returns {key!r} in different shapes from one draw to the next. "
                "Pad every episode to one length, and add a mask column."
            )
        first = tables[0].column(key)
        if tables[0].is_sparse(key):
            return scipy.sparse.vstack([table.matrix(key) for table in tables])
        values = np.concatenate([table.values(key) for table in tables])
        return pd.Categorical(values) if isinstance(first, Levels) and first.declared else values

    return as_table({key: column(key) for key in tables[0].names})
