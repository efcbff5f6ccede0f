"""Rows that the user's own loop trains on, though its training table lacks them. `certify` must refuse those too."""

from dataclasses import replace
from typing import Any

import numpy as np

from cslmodel._data import Fingerprint, Table, as_table
from cslmodel._data.filters import Filter, distinct_values
from cslmodel._data.hashing import hash_rows
from cslmodel._data.overlap import Part, Seen

_INTERVAL = 16  # batches between looks, until one finds such a row; hashing can cost as much as a small step
_MOST = 3 << 19  # rows, in about 100 MB: random augmentation makes new rows without end


class OutsideRows:
    """The hashes of such rows, for one table."""

    def __init__(self, table: Table, mark: Fingerprint) -> None:
        self._mark, self._cells = mark, {name: cells for name, cells, _ in mark.hashed}
        self._inside = distinct_values(hash_rows(table, self._cells))
        self._outside: set[int] = set()
        self._batches = 0
        self._is_collated = any(map(table.is_collated, self._cells))

    def note(self, batch: Any) -> None:
        if self._is_collated:  # its rows are known without their padding, which a batch does not tell apart
            return
        due = self._outside or self._batches % _INTERVAL == 0
        self._batches += 1
        if (
            due
            and len(self._outside) < _MOST
            and all(map((table := as_table(batch)).is_readable, self._cells))
        ):
            hashes = hash_rows(table, self._cells)
            nearest = self._inside.take(self._inside.searchsorted(hashes), mode="clip")
            self._outside.update(hashes[nearest != hashes].tolist())

    def fingerprints(self) -> list[Fingerprint]:
        """A fingerprint of those rows, unless there are none or the table's rows are too alike to tell apart."""
        if not self._outside or not self._mark.seen:
            return []
        own, kept = self._mark.seen[-1], Filter.of(np.fromiter(self._outside, np.uint64))
        # A row that the table lacks is, on average, no likelier to come again than one that it has once.
        factor = max(1, len(kept.bits) / len(own.filter.bits))
        chances = (min(1.0, factor * each) for each in (own.natural, own.natural_if_independent))
        view = tuple(Part(name, cells) for name, cells in self._cells.items())
        return [replace(self._mark, seen=(Seen(view, kept, *chances),))]
