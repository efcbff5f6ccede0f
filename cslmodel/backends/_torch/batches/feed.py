"""The batch for each step of `solve`. It depends on the step's number alone, so a run can resume anywhere."""

import zlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cslmodel._atoms.arrays import Array

from ..processes import Processes
from ..state import TINY, State
from .rows import Rows, Source
from .sampling import Deck

_PRICED = 4  # a row that holds 1 / (this * batch_size) of an `always`'s multipliers is in every batch


class Feed(State):
    """One table's batches. Every process deals the same ones, and takes its own share of each."""

    #: How often each row asked to be drawn in this epoch, if the table has an `always`.
    emphasis: Tensor

    def __init__(
        self, source: Source, name: str, batch_size: int, seed: int, prices: Callable[[], Array] | None = None
    ) -> None:
        """`prices` gives each row's multiplier; the rows that have one are drawn more often."""
        super().__init__()
        self.source, self._batch_size, self._prices = source, batch_size, prices
        self._key = (seed, zlib.crc32(name.encode()))
        self._hands: list[tuple[Tensor, Tensor]] = []
        self._zeros(source.length if prices else 0, "emphasis")
        self.leave_out(None)

    def leave_out(self, rows: Array | None) -> None:
        """From now on, deal all the rows but those that are marked. The others stand for the whole table."""
        self._kept = np.arange(self.source.length) if rows is None else np.flatnonzero(~rows)
        groupings = [each[self._kept] for each in self.source.groupings]
        self._deck = Deck(len(self._kept), self._batch_size, groupings)
        self._dealt: tuple[int, Processes] | None = None

    def rows(self, step: int, processes: Processes) -> Rows:
        epoch, position = divmod(step, self._deck.batches)
        epoch = epoch if self._deck.batches > 1 else 0
        if (epoch, processes) != self._dealt:
            self._deal(epoch, processes, afresh=position == 0)
            self.source.read_ahead([rows for rows, _ in self._hands[position:]], (*self._key, epoch))
        return self.source.take(*self._hands[position], 1 / processes.size)

    def _deal(self, epoch: int, processes: Processes, *, afresh: bool) -> None:
        batches = self._deck.batches
        if self._prices and afresh and batches > 1:
            prices = self._prices()
            shares = prices / max(prices.sum(), TINY)
            self.emphasis.copy_(
                torch.from_numpy(batches * np.minimum(1, _PRICED * self._batch_size * shares))
            )
        rng = np.random.default_rng([*self._key, epoch])
        dealt = self._deck.deal(rng, self.emphasis.numpy()[self._kept] if self._prices else None)
        device = self.source.index_device
        rows = torch.from_numpy(self._kept[dealt.rows]).to(device, non_blocking=True).split(dealt.sizes)
        scaled = dealt.weights * (self.source.length / len(self._kept))
        weights = torch.from_numpy(scaled).to(device, non_blocking=True).split(dealt.sizes)
        self._dealt = epoch, processes
        self._hands = [_share(*hand, processes) for hand in zip(rows, weights, strict=True)]


def _share(rows: Tensor, weights: Tensor, processes: Processes) -> tuple[Tensor, Tensor]:
    if processes.size == 1:
        return rows, weights
    mine = slice(processes.rank, None, processes.size)
    if len(rows) > processes.rank:
        return rows[mine], weights[mine]
    return rows, torch.zeros_like(weights)  # more processes than rows: go through the motions
