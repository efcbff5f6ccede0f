"""A report as strict JSON and back, for saved solutions. The reader trusts nothing in the file."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, get_args

from cslmodel._errors import DataError
from cslmodel.bounds._report import FLAGS, Report, Row, Sense, Verdict


def report_to_json(report: Report) -> dict[str, Any]:
    """`to_dict` loses nothing: None in place of a number can only be its field's default."""
    return report.to_dict()


def report_from_json(document: object) -> Report:
    """The report that `report_to_json` described; a `DataError` for anything else."""
    values = _record(document, _REPORT_FIELDS)
    verdict = values.pop("verdict")
    report = Report(**values)
    if report.verdict != verdict or not 0 < report.delta < 1:
        raise _damaged("its verdict or its delta")
    return report


def _damaged(what: str) -> DataError:
    return DataError(f"The saved certificate is damaged in {what}. Save the solution again.")


def _record(document: object, readers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    if not isinstance(document, dict) or document.keys() != readers.keys():
        raise _damaged("its list of fields")
    values = {}
    for name, read in readers.items():
        try:
            values[name] = read(document[name])
        except (ValueError, OverflowError):
            raise _damaged(f"the field {name!r}") from None
    return values


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise ValueError
    return value


def _text(value: object) -> str:
    return _typed(value, str)


def _texts(value: object) -> tuple[str, ...]:
    return tuple(map(_text, _typed(value, list)))


def _number(value: object) -> float:
    if not math.isfinite(number := float(_typed(value, int, float))):
        raise ValueError
    return number


def _count(value: object) -> int:
    if not 0 <= (count := _typed(value, int)) < 2**63:
        raise ValueError
    return count


def _level(value: object) -> Hashable:
    return _typed(value, str, int, float, bool, type(None))


def _group(value: object) -> Hashable:
    return tuple(map(_level, value)) if isinstance(value, list) else _level(value)


def _choice(options: tuple[str, ...]) -> Callable[[Any], str]:
    return lambda value: options[options.index(value)]


def _optional(read: Callable[[Any], Any], default: float | None = None) -> Callable[[Any], Any]:
    return lambda value: default if value is None else read(value)


def _row(document: object) -> Row:
    return Row(**_record(dict.fromkeys(FLAGS, False) | _typed(document, dict), _ROW_FIELDS))


_ROW_FIELDS: dict[str, Callable[[Any], Any]] = {
    "name": _text,
    "group": _group,
    "estimate": _optional(_number, math.nan),
    "lower": _optional(_number, -math.inf),
    "upper": _optional(_number, math.inf),
    "sense": _optional(_choice(get_args(Sense))),
    "limit": _optional(_number),
    "verdict": _optional(_choice(get_args(Verdict))),
    "method": _text,
    "count": _optional(_count),
    "rows_needed": _optional(_count),
    "note": _text,
    "assumptions": _texts,
    **dict.fromkeys(FLAGS, lambda value: _typed(value, bool)),
}
_REPORT_FIELDS: dict[str, Callable[[Any], Any]] = {
    "title": _text,
    "verdict": _choice(get_args(Verdict)),
    "delta": _number,
    "rows": lambda rows: tuple(map(_row, _typed(rows, list))),
    "assumptions": _texts,
    "notes": _texts,
}
