"""The levels that may leave memory."""

from dataclasses import replace

from cslmodel._data.spelling import loose
from cslmodel._evaluation.binding import Memory
from cslmodel._evaluation.checks import named_levels
from cslmodel._language import ops
from cslmodel._language.constraints import Statement
from cslmodel._language.distributions import declarations


def redacted_memory(memory: Memory, statement: Statement) -> Memory:
    """Keep the levels that are encoded, grouped by, named in the problem or common, and count the others."""
    whole = {column for encoder in memory.encoders.values() for column in encoder.levels}
    whole |= {key.op.name for keys in memory.groups for key in keys if isinstance(key.op, ops.Column)}
    units = {draws.unit for draws in declarations(statement.roots).values()}
    # A near spelling of a named level stays, or new rows that have it would be refused as misspelt.
    named = {
        (column.name, loose(value))
        for column, values in named_levels(statement.all_roots)
        for value in values
    }
    levels, common, unlisted = {}, {}, {}
    for name, known in memory.levels.items():
        shared = set(() if name in units else memory.common.get(name, ()))
        kept = tuple(
            level for level in known if name in whole or level in shared or (name, loose(level)) in named
        )
        levels[name], common[name] = kept, tuple(level for level in kept if level in shared)
        if missing := memory.unlisted.get(name, 0) + len(known) - len(kept):
            unlisted[name] = missing
    censuses = {name: census.public() for name, census in memory.censuses.items()}
    return replace(memory, levels=levels, common=common, unlisted=unlisted, censuses=censuses)
