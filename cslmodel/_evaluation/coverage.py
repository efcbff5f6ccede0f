"""The groups that a certificate answers for: those of its rows, of the training rows, and of a declared type.

One that the held-out rows lack is listed all the same. Its mean then has no row, and nothing "holds" for it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from cslmodel._atoms import Atom, Where
from cslmodel._data import Level, Name
from cslmodel._data.columns import number_levels
from cslmodel._language import ops
from cslmodel._language.nodes import Node, mean_parts, number, ops_in, walk

from .binding import Binding, Group, Memory
from .census import Cell, Census, rows_by_cell
from .groups import find_groups, known_levels, meant_groups, partition, table_of_levels

#: Stands for a level of training's that a saved file counts, but does not name.
UNNAMED = "(a rare level of the training rows)"
#: One absent group decides the verdict, so a report lists no more than these.
_MOST_ABSENT = 100
#: The most combinations of levels that are looked through.
_MOST_CELLS = 100_000
_PLAIN = Atom | ops.Column | ops.Constant | ops.Text | ops.IsIn | ops.Codes


def with_absent_groups(binding: Binding, roots: Sequence[Node]) -> Binding:
    """Extend the binding's groups by all those that the population is known to have."""
    return replace(binding, groups={**binding.groups, **find_groups(binding, roots, _covered)})


def is_recorded(memory: Memory, keys: Sequence[Node]) -> bool:
    """Whether training's groups are known for these keys, or are known to be among those that get listed."""
    censuses = memory.censuses.values()
    return tuple(keys) in memory.groups or all(
        key.event or known_levels(memory, key) or any(_is_readable(key, census) for census in censuses)
        for key in keys
    )


def _covered(binding: Binding, mean: Node) -> list[Group]:
    keys, memory = mean_parts(mean)[2], binding.memory
    present = _cells(partition(binding, keys)[1], keys)
    trained = _cells(memory.groups.get(mean.keys, ()), keys)
    cells = dict.fromkeys([*present, *trained])
    own = memory.censuses.get(str(keys[0].distribution))
    censuses = [own] if own else list(memory.censuses.values())
    for census in () if trained else censuses:
        cells |= dict.fromkeys(_crossed(binding, census, keys, present))
    first, *_ = _cells(meant_groups(binding, mean, _groups(present, keys)), keys) or present
    unnamed: list[Cell] = []
    for index, key in enumerate(keys):
        # A level that no cell has is listed once, beside the other keys' values in one that is meant.
        found = {cell[index] for cell in cells}
        known = {*_levels(binding, censuses, key), *(() if trained else known_levels(memory, key))}
        cells |= {(*first[:index], level, *first[index + 1 :]): None for level in known - found}
        if len(known | found) < _count(censuses, key):
            stand_in = (*first[:index], UNNAMED, *first[index + 1 :])
            if isinstance(first[index], str):
                cells[stand_in] = None
            else:
                unnamed.append(stand_in)  # no condition can be tried on a number that is not known
    listed = {*binding.groups[mean], *partition(binding, keys)[1]}
    meant = [*meant_groups(binding, mean, _groups(cells, keys)), *_groups(unnamed, keys)]
    absent = sorted((group for group in meant if group not in listed), key=repr)[:_MOST_ABSENT]
    return [*binding.groups[mean], *absent]


def _cells(groups: Collection[Group], keys: Sequence[Node]) -> list[Cell]:
    return [group if len(keys) > 1 else (group,) for group in groups]


def _groups(cells: Collection[Cell], keys: Sequence[Node]) -> list[Group]:
    return [cell if len(keys) > 1 else cell[0] for cell in cells]


def _columns(*keys: Node) -> list[Name]:
    return [op.name for op in ops_in(keys, ops.Column)]


def _is_readable(key: Node, census: Census) -> bool:
    """Whether the census has all that the key's value depends on."""
    return all(isinstance(each.op, _PLAIN) for each in walk([key])) and all(
        name in census for name in _columns(key)
    )


def _levels(binding: Binding, censuses: Sequence[Census], key: Node) -> Iterator[Level]:
    """The values of a key that training had, that a type declares, or that a `where` names."""
    if isinstance(key.op, ops.Column):
        yield from binding.tables[key.op.distribution].declared(key.op.name)
        for census in censuses:
            yield from census.levels(key.op.name)
    elif isinstance(key.op, Where):
        for branch in walk([key], lambda each: each.args[1:] if isinstance(each.op, Where) else ()):
            if isinstance(branch.op, ops.Text):
                yield branch.op.text
            elif (value := number(branch)) is not None:
                yield from number_levels(np.array([value]))


def _count(censuses: Sequence[Census], key: Node) -> int:
    """How many levels a column had in training, named or not."""
    tallies = [census.tally([key.op.name]) for census in censuses] if isinstance(key.op, ops.Column) else []
    return max((tally.count for tally in tallies if tally), default=0)


def _crossed(
    binding: Binding, census: Census, keys: Sequence[Node], present: Sequence[Cell]
) -> Iterator[Cell]:
    """Cells that training may have had. Keys that the census cannot read may combine with the rest in any way.

    But keys that share a column, as age > 30 and age > 60 do, are only taken as they are seen together.
    """
    readable = [index for index, key in enumerate(keys) if _is_readable(key, census)]
    blocks = [readable] if readable else []
    for index in (index for index in range(len(keys)) if index not in readable):
        read = set(_columns(keys[index]))
        linked = [block for block in blocks if read.intersection(_columns(*(keys[each] for each in block)))]
        blocks = [block for block in blocks if block not in linked]
        blocks.append([*(each for block in linked for each in block), index])
    options = [dict.fromkeys(tuple(cell[index] for index in block) for cell in present) for block in blocks]
    if readable in blocks:
        had = _trained_cells(binding, census, tuple(keys[index] for index in readable))
        options[blocks.index(readable)] |= dict.fromkeys(had)
    order = [index for block in blocks for index in block]
    for parts in islice(product(*options), _MOST_CELLS):
        levels = dict(zip(order, (level for part in parts for level in part), strict=True))
        yield tuple(levels[index] for index in range(len(keys)))


def _trained_cells(binding: Binding, census: Census, keys: tuple[Node, ...]) -> Collection[Cell]:
    """The keys' values in those of training's cells that these rows lack, or may lack."""
    distribution, names = str(keys[0].distribution), list(dict.fromkeys(_columns(*keys)))
    columns = [binding.tables[distribution].labels(name) for name in names]
    present, tally = rows_by_cell(columns).keys(), census.tally(names)
    cells = set(tally.cells if tally else ())
    if tally is None or tally.count > len(cells | present):
        # A saved file withholds the rare cells, so any that these rows lack could be one of them.
        levels = [
            sorted({*found, *census.levels(name), *binding.memory.levels.get(name, ())}, key=repr)
            for name, (_, found) in zip(names, columns, strict=True)
        ]
        cells.update(islice(product(*levels), _MOST_CELLS))
    if not (absent := cells - present):
        return ()
    if all(isinstance(key.op, ops.Column) for key in keys):
        return [tuple(cell[names.index(_columns(key)[0])] for key in keys) for cell in absent]
    table = table_of_levels(dict(zip(names, map(list, zip(*absent, strict=True)), strict=True)))
    return _cells(partition(binding.on({distribution: table}), keys)[1], keys)
