"""Minibatches in which every group is present in a steady proportion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_WANTED = 32  # rows of each group in a batch: enough for a rate to move by a few points at a time
_BUDGET = 4  # extra rows in a batch, at most, as a multiple of the batch size


@dataclass(frozen=True)
class Epoch:
    """One pass over a table.

    Attributes:
        rows: Row numbers, batch after batch.
        weights: For each, a weight with which a batch's sum is an unbiased estimate of the table's sum.
        sizes: The length of each batch.
    """

    rows: NDArray[np.int64]
    weights: NDArray[np.float64]
    sizes: list[int]


class Deck:
    """Deals a table's rows into batches, as cards are dealt to players.

    Rows are sorted by the groups that they belong to, at random within a group, and dealt in turn, so a group's
    count differs by about one between batches. Rows of rare groups go in several times, with less weight.
    """

    def __init__(self, rows: int, batch_size: int, groupings: Sequence[NDArray[np.integer]]) -> None:
        """`groupings` gives, for each statistic, every row's group, or -1 where the row does not count."""
        self.batches = math.ceil(rows / batch_size)
        self._batch_size = batch_size
        self._strata = np.zeros(rows, dtype=np.int64)
        smallest = np.full(rows, np.inf)
        for groups in groupings:
            counts = np.bincount(groups + 1).astype(float)
            counts[0] = np.inf
            smallest = np.minimum(smallest, counts[groups + 1])
            self._strata = np.unique(self._strata * len(counts) + groups + 1, return_inverse=True)[1]
        self._copies = self._afford(_WANTED * self.batches / smallest, _BUDGET)

    def deal(self, rng: np.random.Generator, emphasis: NDArray[np.float64] | None = None) -> Epoch:
        """Shuffle and deal. `emphasis` asks for rows to be drawn at least that many times."""
        copies = self._copies if emphasis is None else np.maximum(self._copies, self._afford(emphasis, 1))
        order = rng.permutation(len(copies))
        order = order[np.argsort(self._strata[order], kind="stable")]
        cards = np.repeat(order, copies[order])
        hands = [cards[first :: self.batches] for first in rng.permutation(self.batches)]
        rows = np.concatenate(hands)
        return Epoch(rows, self.batches / copies[rows], [len(hand) for hand in hands])

    def _afford(self, wanted: NDArray[np.float64], budget: int) -> NDArray[np.int64]:
        """Whole numbers of copies, at most one to a batch, scaled down until the extra ones fit the budget."""
        while True:
            copies = np.clip(np.rint(wanted), 1, self.batches).astype(np.int64)
            if copies.sum() - len(copies) <= budget * self._batch_size * self.batches:
                return copies
            wanted = 0.8 * wanted
