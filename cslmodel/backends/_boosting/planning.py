"""How the data decide the rounds and the size of the trees: by the Lagrangian on rows that the trees do not see.

A small table can afford trial runs, on several slices and at several sizes, and then a fresh run on all its rows.
A large one holds back a slice in its only run, and gives those rows to the last rounds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cslmodel._atoms.arrays import Array

from .descent import Descent, Size
from .scores import Scores
from .slices import places

#: From this many rows on, a tenth of them measures the gain well, and the trees hardly miss it.
_LARGE, _HELD_OF_LARGE = 10_000, 0.1
#: LightGBM's own defaults, which suit a large table.
_LARGE_SIZE = Size(31, 0.1)
_SMALL_LEAVES, _SMALL_RATE = (4, 16), 0.1
#: A small table holds back a fifth at a time, and as many fifths as it takes to measure this many rows.
_SLICES, _MEASURED_ROWS = 5, 1500
#: A run ends when this share of its rounds, and at least `_PATIENCE`, gained under `_FLAT` of all that it has gained.
_WINDOW, _PATIENCE, _FLAT = 0.15, 10, 0.002
_MOST_ROUNDS = 2000
#: The multipliers need this many rounds to settle, so a shorter run takes more rounds at a lower rate.
_FEWEST_ROUNDS = 50


@dataclass(frozen=True)
class Plan:
    sizes: list[Size]
    #: None if the gain on the `held` scores is to decide.
    rounds: int | None
    held: Array | None = None
    #: The user chose the rounds.
    is_fixed: bool = False

    @staticmethod
    def has_peaked(gains: Sequence[float], settled: int) -> bool:
        window = max(_PATIENCE, int(_WINDOW * len(gains)))
        if not (earlier := gains[settled:-window]):
            return False
        return len(gains) > _MOST_ROUNDS or not max(gains[-window:]) > max(earlier) + _FLAT * abs(
            max(earlier)
        )

    @staticmethod
    def with_all_rows(rounds: int) -> int:
        return rounds + max(_PATIENCE, math.ceil(_HELD_OF_LARGE * rounds))


def planned(space: Scores, prices: Array, seed: int, tick: Callable[[], object]) -> Plan:
    """`tick` is called after each round of a trial."""
    wishes = [part.growth for part in space.parts]
    rounds = max((each.rounds for each in wishes if each.rounds), default=None)

    def sized(leaves: int, rate: float) -> list[Size]:
        return [Size(each.leaves or leaves, each.learning_rate or rate) for each in wishes]

    if space.rows >= _LARGE:
        held = None if rounds else np.flatnonzero(places(space, seed) < _HELD_OF_LARGE)
        return Plan(sized(*_LARGE_SIZE), rounds, held, bool(rounds))
    if rounds and all(each.leaves and each.learning_rate for each in wishes):
        return Plan(sized(*_LARGE_SIZE), rounds, None, True)

    slices = (places(space, seed) * _SLICES).astype(int)
    held_back = [
        np.flatnonzero(slices == k)
        for k in range(min(math.ceil(_MEASURED_ROWS * _SLICES / space.rows), _SLICES))
    ]
    trials = {}
    for leaves in _SMALL_LEAVES[: 1 if all(each.leaves for each in wishes) else None]:
        runs, gains = [Descent(space, sized(leaves, _SMALL_RATE), prices, held) for held in held_back], [0.0]
        while not Plan.has_peaked(gains, settled := int(np.median([each.settled for each in runs]))):
            for each in runs:
                each.step()
            gains[len(runs[0].gains) - 1 :] = [sum(each.gains[-1] for each in runs)]
            tick()
        best = settled + int(np.argmax(gains[settled:]))
        trials[leaves] = gains[best], max(best, 1)
    leaves = max(trials, key=trials.__getitem__)
    best = trials[leaves][1]
    has_rate = all(each.learning_rate for each in wishes)
    total = rounds or (best if has_rate else max(best, _FEWEST_ROUNDS))
    return Plan(sized(leaves, _SMALL_RATE * min(best / total, 1)), total, None, bool(rounds))
