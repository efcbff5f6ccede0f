"""The training statistics that a saved file rounds or withholds, measured again on the training table."""

from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._compiler.simplify import simplified
from cslmodel._compiler.trained import Trained
from cslmodel._data import Table
from cslmodel._errors import DataError
from cslmodel._evaluation.evaluator import Evaluator, RoundedSummary, Summary, means_in
from cslmodel._evaluation.fitting import tables_for
from cslmodel._language import ops
from cslmodel._language.nodes import find

from .._heldout.holdout import training_part

#: Of a mean's size. It allows for a float32 module on another machine.
_AGREEMENT = 1e-4
_REMEDY = "Pass the table that the problem was solved on, with its rows in the same order. For other rows use certify."


def remeasured(trained: Trained, data: Any) -> tuple[Trained, dict[str, Table]]:
    """Complete the statistics from `data`, and give the tables that were trained on. Raise if it lacks them."""
    roots = [root for root in simplified(trained.statement).roots if root.distribution is None]
    means = means_in(roots)
    if trained.sampled:
        raise DataError(
            f"The rows of {trained.sampled[0]!r} came from a sampler, and not a table. Use certify."
        )
    tables = tables_for(data, trained.statement.roots)
    if any(len(table) > trained.rows[name] for name, table in tables.items()):
        tables = dict(training_part(trained, tables))
    for name, table in tables.items():
        is_known = any(mark.matches(table, by_chance=True) for mark in trained.fingerprints)
        if len(table) != trained.rows[name] or not is_known:
            raise DataError(f"The table for {name!r} is not the training table. {_REMEDY}")
    evaluator = Evaluator(trained.bind(roots, tables), seed=trained.seed)
    evaluator.summarise(means)
    statistics = {}
    for mean in means:
        saved, found = trained.statistics.get(mean), evaluator.summaries[mean]
        # The fingerprints also know a warm start's table and a holdout, which may be as long.
        if saved and not find([mean], ops.Noise | ops.WorstCase) and not _agree(saved, found):
            raise DataError(f"These rows do not give the solution's training figures. {_REMEDY}")
        statistics[mean] = found if saved is None or isinstance(saved, RoundedSummary) else saved
    return replace(trained, statistics=statistics), tables


def _agree(saved: Summary, found: Summary) -> bool:
    return np.array_equal(saved.count, found.count) and not np.any(
        np.abs(saved.mean - found.mean) > _AGREEMENT * found.size
    )
