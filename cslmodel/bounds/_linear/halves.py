"""The training table cut in two at random, and the problem solved again on the first half alone."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from cslmodel._compiler.compile import compile_problem
from cslmodel._compiler.judging import Judgement, judge
from cslmodel._compiler.program import Program
from cslmodel._compiler.provenance import columns_in
from cslmodel._compiler.trained import Trained
from cslmodel._data import Table
from cslmodel._data.hashing import chosen_cells, hash_rows, total
from cslmodel._errors import BackendError, CslError
from cslmodel._language.constraints import Statement
from cslmodel.backends._choice import candidates, outcome_of
from cslmodel.backends._interface import Outcome, Run

Item = TypeVar("Item")


@dataclass(frozen=True)
class Fit:
    """A program on the first half, and an answer to it. No bound needs the answer to be good."""

    program: Program
    outcome: Outcome
    judgement: Judgement


@dataclass(frozen=True)
class Halves:
    """One distribution's training table in a random order."""

    trained: Trained
    distribution: str
    table: Table
    seed: int
    verbose: bool | None

    @staticmethod
    def of(trained: Trained, distribution: str, table: Table, seed: int, verbose: bool | None) -> "Halves":
        """Sort the rows, so that their order does not matter, and then shuffle them.

        One fixed shuffle of sorted rows is not a random one, so the whole table joins the seed.
        """
        hashes = hash_rows(table, chosen_cells(table, columns_in(trained.statement.roots, table)))
        shuffle = np.random.default_rng([trained.seed, seed, total(hashes)]).permutation(len(table))
        return Halves(
            trained, distribution, table.take(np.argsort(hashes, kind="stable")[shuffle]), seed, verbose
        )

    def swapped(self) -> "Halves":
        return replace(self, table=self.table.take(np.arange(len(self.table))[::-1]))

    @property
    def middle(self) -> int:
        return len(self.table) // 2

    @cached_property
    def second(self) -> dict[str, Table]:
        return {self.distribution: self.table.take(slice(self.middle, None))}

    @property
    def anchor(self) -> Fit:
        """The same problem, with its own encoders and no warm start. It raises what that solve raised."""
        if isinstance(self._anchor, CslError):
            raise self._anchor
        return self._anchor

    @cached_property
    def _anchor(self) -> Fit | CslError:
        written, first = self.trained.statement, {self.distribution: self.table.take(slice(self.middle))}
        statement = Statement(written.objective, written.maximize, written.constraints)
        try:
            return self.solved(compile_problem(statement, first, self.trained.seed))
        except CslError as error:
            return error

    def solved(self, program: Program) -> Fit:
        """Take the first answer that a backend gives."""
        failure = BackendError("No backend took the problem.")
        for backend in candidates(None, program, sampled=False):
            try:
                outcome = outcome_of(backend, program, Run(self.trained.seed, verbose=False))
            except BackendError as error:
                failure = error
                continue
            if outcome.interrupted:
                raise KeyboardInterrupt
            return Fit(program, outcome, judge(program, outcome.parameters, tol=outcome.tol))
        raise failure

    def progress(self, items: Iterable[Item], what: str, count: int | None = None) -> Iterable[Item]:
        """Show a bar. With verbose=None it is drawn only on a terminal or in a notebook."""
        from tqdm.auto import tqdm

        hidden = None if self.verbose is None else not self.verbose
        return tqdm(items, desc=what, total=count, disable=hidden, leave=bool(self.verbose))
