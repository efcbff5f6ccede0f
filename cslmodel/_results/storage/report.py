"""A certificate in a saved file, which holds `Report.to_dict()`."""

import math
from collections.abc import Mapping
from typing import Any, get_args

from cslmodel._codecs import (
    COUNT,
    FINITE,
    FLAG,
    LEVEL,
    TEXT,
    Codec,
    choice,
    expect,
    fields,
    listed,
    one_or_tuple,
    optional,
    record,
)
from cslmodel.bounds._report import FLAGS, Report, Row, Sense, Verdict


def _figure(blank: float) -> Codec:
    """A number, where null stands for the one value that is not finite."""
    return optional(FINITE).converted(float, lambda value: blank if value is None else value)


def _as_report(saved: Mapping[str, Any]) -> Report:
    report = Report(**{name: value for name, value in saved.items() if name != "verdict"})
    expect(report.verdict == saved["verdict"], "its verdict contradicts its rows")
    return report


_VERDICT = choice("verdict", *get_args(Verdict))
_ROW = record(
    Row,
    name=TEXT,
    group=one_or_tuple(optional(LEVEL)),
    estimate=_figure(math.nan),
    lower=_figure(-math.inf),
    upper=_figure(math.inf),
    sense=optional(choice("sense", *get_args(Sense))),
    limit=optional(FINITE),
    verdict=optional(_VERDICT),
    method=TEXT,
    count=optional(COUNT),
    rows_needed=optional(COUNT),
    note=TEXT,
    assumptions=listed(TEXT),
    **dict.fromkeys(FLAGS, FLAG.omitting(False)),
)
_FIELDS = fields(
    title=TEXT,
    verdict=_VERDICT,
    delta=FINITE.where(lambda delta: 0 < delta < 1, "it is not between 0 and 1"),
    rows=listed(_ROW),
    assumptions=listed(TEXT),
    notes=listed(TEXT),
)
REPORT = Codec(
    lambda report, _: report.to_dict(), lambda saved, context: _as_report(_FIELDS.read(saved, context))
)
