"""The problem, and what training found besides the parameters, as a saved file holds them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cslmodel._atoms import Atom, Shape
from cslmodel._codecs import (
    COUNT,
    FLAG,
    FLOATS,
    GROUP,
    INTEGER,
    INTEGERS,
    LEVELS,
    NAME,
    NUMBER,
    PLAIN,
    SHAPE,
    TEXT,
    choice,
    expect,
    fields,
    listed,
    mapping,
    optional,
    record,
    row,
)
from cslmodel._compiler.simplify import simplify
from cslmodel._compiler.trained import Standing, Trained
from cslmodel._data import ENCODER, FINGERPRINT
from cslmodel._evaluation.binding import Memory
from cslmodel._evaluation.census import CENSUS
from cslmodel._evaluation.evaluator import RoundedSummary, Summary
from cslmodel._evaluation.inputs import first_inputs
from cslmodel._language import ops
from cslmodel._language.constraints import Comparison, Statement
from cslmodel._language.nodes import Node, walk

from ..queries import as_user_value
from .graph import NODE, NODES
from .operations import ENCODING

#: A longer history is thinned evenly, so that it never makes a solution too large to save.
MAX_HISTORY_NUMBERS = 200_000

_COMPARISON = record(
    Comparison, left=NODE, sense=choice("sense", "<=", ">=", "=="), right=NODE, condition=optional(NODE)
).where(
    lambda each: each.roots and (each.per_row or not each.condition), "a constraint has a stray condition"
)

STATEMENT = record(
    Statement,
    objective=NODE.where(lambda root: root.distribution is None and not root.keys, "it is not one number"),
    maximize=FLAG,
    constraints=mapping(TEXT, _COMPARISON),
    predict=optional(NODE.where(lambda root: root.distribution, "it is not a value per row")),
)


def _by_group(multiplier: Any) -> dict[str, Any]:
    if isinstance(multiplier, Mapping):
        return {"groups": multiplier, "values": list(multiplier.values())}
    return {"groups": None, "values": [multiplier]}


def _as_multiplier(saved: Mapping[str, Any]) -> Any:
    groups, values = saved["groups"], saved["values"]
    count = 1 if groups is None else len(groups)
    expect(values.size and values.shape[:1] == (count,), "the multipliers do not fit the groups")
    return as_user_value(values, groups)


_STANDING = record(
    Standing,
    met=FLAG,
    left=NUMBER,
    right=NUMBER,
    group=optional(GROUP),
    tolerance=NUMBER,
    rows=optional(COUNT),
    multiplier=fields(groups=optional(listed(GROUP)), values=FLOATS).converted(_by_group, _as_multiplier),
    duals=FLOATS.where(lambda duals: duals.ndim == 1, "they are not a vector"),
)


def _as_summary(saved: Mapping[str, Any]) -> Summary:
    mean, count = saved["mean"], saved["count"]
    expect(count.ndim == 1 and mean.shape[:1] == count.shape, "the means do not fit the counts")
    kind = RoundedSummary if saved["rounded"] else Summary
    return kind(mean, count, np.full(mean.shape, math.nan), saved["extremes"])


_SUMMARY = fields(mean=FLOATS, count=INTEGERS, extremes=row(NUMBER, NUMBER), rounded=FLAG).converted(
    lambda each: vars(each) | {"rounded": isinstance(each, RoundedSummary)}, _as_summary
)

_FINDINGS = {
    "status": choice("status", "optimal", "feasible", "violated"),
    "value": NUMBER,
    "standings": mapping(TEXT, _STANDING),
    "rows": mapping(TEXT, COUNT),
    "fingerprints": listed(FINGERPRINT),
    "dependence": mapping(TEXT, TEXT),
    "sampled": listed(TEXT),
    "convex": FLAG,
    "backend": TEXT,
    "seed": INTEGER.where(lambda seed: seed >= 0, "it is negative"),
    "notes": listed(TEXT),
}
_MEMORY = {
    "encoders": mapping(ENCODING, ENCODER),
    "levels": mapping(NAME, LEVELS),
    "common": mapping(NAME, LEVELS),
    "unlisted": mapping(NAME, COUNT),
    "censuses": mapping(TEXT, CENSUS),
}
#: `statistics`, `shapes` and `groups` are keyed by nodes as written. What they simplify to may change between releases.
TRAINING = fields(
    **_FINDINGS,
    statistics=mapping(NODE.where(lambda each: each.statistical, "it is no statistic"), _SUMMARY),
    shapes=mapping(NODE, SHAPE),
    **_MEMORY,
    groups=mapping(NODES, listed(GROUP)),
    history=listed(mapping(TEXT, PLAIN)),
)


def training_fields(trained: Trained) -> dict[str, Any]:
    nodes = walk(trained.statement.roots)
    simple = dict(zip(nodes, simplify(nodes), strict=True))
    keys = {simple[each].keys: each.keys for each in nodes}

    def as_written(values: Mapping[Node, Any]) -> dict[Node, Any]:
        """A node that only simplification makes is kept too, and is simplified again when it is read."""
        sources = set(simple.values())
        made = {each: value for each, value in values.items() if each not in sources}
        return {each: values[simple[each]] for each in nodes if simple[each] in values} | made

    return {name: getattr(trained, name) for name in _FINDINGS} | {
        "statistics": as_written(trained.statistics),
        "shapes": as_written(trained.shapes),
        **{name: getattr(trained.memory, name) for name in _MEMORY},
        "groups": {keys.get(by, by): groups for by, groups in trained.memory.groups.items()},
        "history": _thinned(trained.history),
    }


def _thinned(history: Sequence[Mapping[str, Any]]) -> Sequence[Mapping[str, Any]]:
    numbers = sum(
        len(each) if isinstance(each, Mapping) else 1 for entry in history for each in entry.values()
    )
    if numbers <= MAX_HISTORY_NUMBERS:
        return history
    kept = max(1, math.floor(len(history) * MAX_HISTORY_NUMBERS / numbers))
    return [history[index] for index in np.linspace(len(history) - 1, 0, kept).round().astype(int)[::-1]]


def as_trained(statement: Statement, parameters: Mapping[str, Any], saved: Mapping[str, Any]) -> Trained:
    standings = saved["standings"]
    expect(list(standings) == list(statement.constraints), "its standings are not those of its constraints")
    met = all(each.met for each in standings.values())
    expect(met != (saved["status"] == "violated"), "its status contradicts its standings")
    written = [
        *statement.roots,
        *saved["statistics"],
        *saved["shapes"],
        *(key for keys in saved["groups"] for key in keys),
    ]
    simple = dict(zip(written, simplify(written), strict=True))
    groups = {tuple(simple[key] for key in keys): groups for keys, groups in saved["groups"].items()}
    for keys, members in groups.items():
        widths = {len(group) if isinstance(group, tuple) else 0 for group in members}
        expect(widths <= {len(keys) if len(keys) > 1 else 0}, "its groups do not fit their keys")
    inputs = first_inputs(simplify(statement.all_roots))
    return Trained(
        statement=statement,
        parameters=parameters,
        memory=Memory(groups=groups, inputs=inputs, **{name: saved[name] for name in _MEMORY}),
        statistics={
            simple[mean]: summary
            for mean, summary in saved["statistics"].items()
            if isinstance(simple[mean].op, ops.Mean)
        },
        shapes=_completed({simple[each]: shape for each, shape in saved["shapes"].items()}, simple.values()),
        history=saved["history"],
        **{name: saved[name] for name in _FINDINGS},
    )


def _completed(shapes: dict[Node, Shape], roots: Iterable[Node]) -> dict[Node, Shape]:
    """Add the shapes of nodes that this release's simplification makes, and the saving release's did not."""
    for each in walk(roots):
        if isinstance(each.op, ops.Mean) or (isinstance(each.op, Atom) and each.op.elementwise):
            for arg in each.args:
                if arg in shapes:
                    shapes.setdefault(each, shapes[arg])
    return shapes
