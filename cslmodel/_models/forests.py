"""The values of `Trees`, and their scores.

A tree's leaves are numbered from left to right, so each split parts one run of leaves from the next. A row rules out
one of the two runs at every split, and its leaf is the one that is left. With a bit for each leaf, all the splits on a
column become one table from the column's value to the leaves that it allows, and a row's leaves in hundreds of trees
are the AND of one line from each table. That takes no branch, and so suits NumPy.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from cslmodel._atoms.arrays import Array
from cslmodel._codecs import ARRAY, FLOATS, INTEGER, INTEGERS, NAME, SIZE, mapping, record
from cslmodel._language.nodes import Node

from .protocol import VALUES, Fitted

#: LightGBM takes more, but a row's leaf is found with a bit for each.
MOST_LEAVES = 1024
#: Trees that share their tables, and how many of their words are in hand at once, which keeps them in the cache.
_BLOCK, _WORDS_IN_HAND = 256, 1 << 15


class Grove(NamedTuple):
    """Some trees, with the entries of each following those of the one before."""

    #: For each tree: how many leaves it has, and the output that it adds to.
    sizes: Array
    outputs: Array
    #: For each leaf.
    values: Array
    #: For each split. A row goes left if its number is at most the threshold, or its level is among the split's.
    columns: Array
    thresholds: Array
    holes_left: Array
    level_counts: Array
    #: Its tree's leaves from `runs[0]` up to `runs[1]` are on its left, and from there up to `runs[2]` on its right.
    runs: Array
    levels: Array

    @classmethod
    def of_leaves(cls, outputs: Array, values: Array) -> Grove:
        """Trees with no split."""
        none = np.zeros(0, np.int64)
        splits = none, np.zeros(0), np.zeros(0, bool), none, np.zeros((0, 3), np.int64), none
        return cls(np.ones(len(values), np.int64), outputs.astype(np.int64), values, *splits)

    @classmethod
    def joined(cls, groves: Iterable[Grove]) -> Grove:
        return cls(*map(np.concatenate, zip(*groves, strict=True)))

    def scaled(self, factor: float) -> Grove:
        return self._replace(values=factor * self.values)

    def chosen(self, trees: Array) -> Grove:
        """The trees that a mask picks."""
        splits = np.repeat(trees, self.sizes - 1)
        leaves, levels = np.repeat(trees, self.sizes), np.repeat(splits, self.level_counts)
        masks = trees, trees, leaves, *[splits] * 5, levels
        return Grove._make(each[mask] for each, mask in zip(self, masks, strict=True))


@dataclass(frozen=True, eq=False)
class Forest(Fitted):
    """An intercept for each output, and trees on the columns of `native`."""

    width: int
    intercept: Array
    trees: Grove
    #: The directions that every tree keeps, by column.
    monotone: Mapping[Any, int]

    is_slow = True

    @classmethod
    def constant(cls, width: int, outputs: int, monotone: Mapping[Any, int]) -> Forest:
        return cls(width, np.zeros(outputs), Grove.of_leaves(np.zeros(0), np.zeros(0)), monotone)

    def grown(self, shift: Array, groves: Sequence[Grove], monotone: Mapping[Any, int]) -> Self:
        """The forest with its intercepts moved and with more trees, which keep the directions `monotone`."""
        trees = Grove.joined([self.trees, *groves])
        return replace(self, intercept=self.intercept + shift, trees=trees, monotone=monotone)

    @property
    def inputs(self) -> int:
        return self.width

    def state(self) -> Iterable[Array]:
        return self.intercept, *self.trees

    def scores(self, inputs: Sequence[Any], call: Node, rng: np.random.Generator) -> Array:
        total = np.tile(self.intercept, (inputs[0].shape[0], 1))
        x = native(inputs[0]) if self._blocks else None
        for output, block in self._blocks:
            total[:, output] += block.scores(x)
        return total

    @cached_property
    def _blocks(self) -> list[tuple[int, _Block]]:
        found = []
        for output in range(len(self.intercept)):
            own = self.trees.outputs == output
            blocks = (np.cumsum(own) - 1) // _BLOCK
            found += [
                (output, _Block(self.trees.chosen(own & (blocks == each)))) for each in np.unique(blocks[own])
            ]
        return found


def native(x: Any) -> Any:
    """A model's input as trees read it: a number or a level's code in each column, and NaN at a hole."""
    matrix = x if isinstance(x, np.ndarray) else x.native()
    return matrix if isinstance(matrix, np.ndarray) else matrix.tocsc()


def column_of(matrix: Any, index: int) -> Array:
    return matrix[:, index] if isinstance(matrix, np.ndarray) else matrix[:, [index]].toarray()[:, 0]


class _Table(NamedTuple):
    """The leaves that one column allows. Its values fall in classes, which no split on the column divides."""

    column: int
    #: The sorted thresholds and then infinity; or, for levels, None.
    cuts: Array | None
    #: Each level's class, and last that of every other level.
    classes: Array
    allowed: Array

    def classify(self, values: Array) -> Array:
        if self.cuts is not None:
            return np.searchsorted(self.cuts, values)  # NaN sorts after infinity
        return self.classes.take(np.fmin(values, len(self.classes) - 1).astype(np.intp), mode="clip")


class _Block:
    """The tables of some trees that add to one output."""

    def __init__(self, trees: Grove) -> None:
        bits = next((each for each in (8, 16, 32) if trees.sizes.max() <= each), 64)
        leaves = np.arange(-(-trees.sizes.max() // bits) * bits)

        def packed(flags: Array) -> Array:
            return np.packbits(flags, axis=1, bitorder="little").view(f"<u{bits // 8}")

        exists = leaves < trees.sizes[:, None]
        self._all = packed(exists)
        values = np.zeros(exists.shape)
        values[exists] = trees.values
        # A word with no leaf left reads the 0 after its values.
        self._values = np.pad(values.reshape(-1, bits), [(0, 0), (0, 1)]).ravel()
        self._starts = np.arange(self._all.size) * (bits + 1)

        first, middle, last = trees.runs.T[:, :, None]
        if_left = packed((leaves < middle) | (leaves >= last))
        if_right = packed((leaves < first) | (leaves >= middle))
        tree = np.repeat(np.arange(len(trees.sizes)), trees.sizes - 1)
        self._tables = []
        kinds = 2 * trees.columns + (trees.level_counts > 0)
        for kind in np.unique(kinds):
            splits = kinds == kind
            cuts, classes, goes_left = (_by_level if kind % 2 else _by_number)(trees, splits)
            sides = np.where(goes_left[:, :, None], if_left[splits], if_right[splits])
            owners, starts = np.unique(tree[splits], return_index=True)
            allowed = np.tile(self._all, (len(sides), 1, 1))
            allowed[:, owners] &= np.bitwise_and.reduceat(sides, starts, axis=1)
            self._tables.append(_Table(int(kind // 2), cuts, classes, allowed.reshape(len(sides), -1)))

    def scores(self, x: Any) -> Array:
        classes = [table.classify(column_of(x, table.column)).astype(np.int32) for table in self._tables]
        total, height = np.empty(x.shape[0]), max(_WORDS_IN_HAND // self._all.size, 1)
        for start in range(0, len(total), height):
            rows = slice(start, start + height)
            left = np.tile(self._all.ravel(), (len(total[rows]), 1))
            for table, found in zip(self._tables, classes, strict=True):
                left &= table.allowed.take(found[rows], axis=0)
            left -= 1  # the bits under the one that is set count its place
            total[rows] = self._values.take(np.bitwise_count(left) + self._starts).sum(axis=1)
        return total


def _by_number(trees: Grove, splits: Array) -> tuple[Array | None, Array, Array]:
    """The cuts of a column of numbers, no classes of levels, and whether each class goes left at each split."""
    cuts = np.append(np.unique(trees.thresholds[splits]), np.inf)
    return cuts, np.zeros(0), np.vstack([cuts[:, None] <= trees.thresholds[splits], trees.holes_left[splits]])


def _by_level(trees: Grove, splits: Array) -> tuple[Array | None, Array, Array]:
    """No cuts, the classes of a column of levels, and whether each class goes left at each split."""
    named, places = np.unique(trees.levels[np.repeat(splits, trees.level_counts)], return_inverse=True)
    classes = np.full(named[-1] + 2, len(named))
    classes[named] = np.arange(len(named))
    goes_left = np.zeros((len(named) + 1, splits.sum()), bool)
    goes_left[places, np.repeat(np.arange(splits.sum()), trees.level_counts[splits])] = True
    return None, classes, goes_left


def _is_whole(forest: Forest) -> bool:
    """Whether the arrays of a file fit together, so that scoring stays within them."""
    trees, splits = forest.trees, len(forest.trees.columns)
    shapes = [(len(trees.sizes),)] * 2 + [(trees.sizes.sum(),)] + [(splits,)] * 4
    if [each.shape for each in trees] != [*shapes, (splits, 3), (trees.level_counts.sum(),)]:
        return False
    limits = [
        (trees.sizes - 1, MOST_LEAVES),
        (trees.outputs, forest.intercept.size),
        (trees.columns, forest.width),
        (trees.level_counts, forest.width + 1),
        (trees.levels, forest.width),
    ]
    return (
        forest.intercept.ndim == 1
        and all(((each >= 0) & (each < limit)).all() for each, limit in limits)
        and splits == (trees.sizes - 1).sum()
    )


_GROVE = record(
    Grove,
    **dict.fromkeys(["sizes", "outputs", "columns", "level_counts", "runs", "levels"], INTEGERS),
    values=FLOATS,
    thresholds=FLOATS,
    holes_left=ARRAY.where(lambda array: array.dtype == bool, "an array is not of flags"),
)
_FOREST = record(Forest, width=SIZE, intercept=FLOATS, trees=_GROVE, monotone=mapping(NAME, INTEGER))
VALUES.add("forest", _FOREST.where(_is_whole, "the trees' arrays do not fit together"), Forest)
