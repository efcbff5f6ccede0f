"""One error for all the bad columns of a table, so that they can be mended in one go."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from cslmodel._data import Table
from cslmodel._data.features.base import design_of
from cslmodel._data.features.choice import chosen_columns, plain_features
from cslmodel._errors import DataError
from cslmodel._language import ops
from cslmodel._language.nodes import Node, mean_parts, walk

from .binding import Memory

#: A column, whether leaving it out of the features would help, and a reading of it that may raise.
Reading = tuple[ops.Name, bool, Callable[[], object]]
#: Further columns are only named, so that a wide table's message still fits a few screens.
_MOST_EXPLAINED = 40


@contextlib.contextmanager
def listing_every_fault(
    roots: Sequence[Node], tables: Mapping[str, Table], memory: Memory | None = None
) -> Iterator[None]:
    """After a `DataError`, try each column alone, and raise for all that fail. No `memory` means training."""
    try:
        yield
    except DataError as error:
        faults, unwanted = _faults(roots, tables, memory)
        if len(faults) < 2:
            raise
        texts = list(dict.fromkeys(faults.values()))
        if str(error) not in texts and not any(repr(name) in str(error) for _, name in faults):
            texts.insert(0, str(error))
        lines = [f"{len(faults):,} columns cannot be read as they are:"]
        lines += [f"- {text}" for text in texts[:_MOST_EXPLAINED]]
        if len(texts) > _MOST_EXPLAINED:
            lines.append(f"- The others are {[name for _, name in faults][_MOST_EXPLAINED:]}.")
        if unwanted:
            lines.append(f"To leave the features among them out, add {unwanted} to features(exclude=...).")
        raise DataError("\n".join(lines)) from None


def _faults(
    roots: Sequence[Node], tables: Mapping[str, Table], memory: Memory | None
) -> tuple[dict[tuple[str, ops.Name], str], list[ops.Name]]:
    faults: dict[tuple[str, ops.Name], str] = {}
    unwanted: dict[ops.Name, None] = {}
    with warnings.catch_warnings(action="ignore"):
        for source, table in tables.items():
            for name, is_optional, read in _readings(roots, source, table, memory):
                try:
                    read()
                except DataError as error:
                    place = f"For the distribution {source!r}, " * (len(tables) > 1)
                    faults.setdefault((source, name), f"{place}{error}")
                    unwanted |= {name: None} if is_optional else {}
    return faults, list(unwanted)


def _readings(roots: Sequence[Node], source: str, table: Table, memory: Memory | None) -> Iterator[Reading]:
    for node in walk(roots):
        op = node.op
        if isinstance(op, ops.Column) and op.distribution == source:
            yield op.name, False, partial(_whole, table, op.name)
        elif isinstance(op, ops.IsIn) and (name := _column(node.args[0], source)) is not None:
            yield (
                name,
                False,
                partial(table.isin, name, op.values, memory.levels.get(name, ()) if memory else ()),
            )
        elif isinstance(op, ops.Features) and memory is None and op.encoding.source == source:
            listed, swept = op.encoding.columns, op.encoding.columns is None
            with contextlib.suppress(DataError):  # a column that is not there has had its error
                for name in chosen_columns(table, listed, op.encoding.exclude):
                    yield (
                        name,
                        True,
                        partial(plain_features, table, [name], op.encoding.standardize, swept=swept),
                    )
        elif isinstance(op, ops.Features) and memory is not None and op.distribution == source:
            for each in memory.encoders[op.encoding].plain:
                if each.columns[0] not in op.assigned:
                    yield each.columns[0], False, partial(design_of, [each], table.take(slice(1)))
        for key in mean_parts(node)[2] if isinstance(op, ops.Mean) else ():
            if (name := _column(key, source)) is not None:
                yield name, False, partial(table.key_labels, name)


def _column(node: Node, source: str) -> ops.Name | None:
    return node.op.name if isinstance(node.op, ops.Column) and node.op.distribution == source else None


def _whole(table: Table, name: ops.Name) -> object:
    return table.labels(name) if table.is_text(name) else table.take(slice(1)).numbers(name)
