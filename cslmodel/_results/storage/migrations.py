"""Documents of format 1, rewritten as today's. The codecs then check them as they check any other."""

from typing import Any

from cslmodel._codecs import AS_IT_IS, Context, fields, listed, row, typed, within

_ATTACK_OF_FORMAT_1 = "This is for the stated attack only; a stronger one may find worse."
_STATISTICS_OF_FORMAT_1 = listed(
    row(AS_IT_IS, fields(**dict.fromkeys(("mean", "count", "size", "extremes"), AS_IT_IS)))
)


def from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Fill in the fields that a document of format 1 lacks.

    That format declared nothing about how rows are drawn, and did not look for rows that repeat.
    It withheld nothing, and so did not know which levels are common. It did not probe the user's code.
    Only its note marked a certified row as being against an attack.
    """
    draws = {"unit": None, "unit_rows": None, "independent": False}
    nodes = [
        each | {"draws": draws} if isinstance(each, dict) and "distribution" in each else each
        for each in within("nodes", typed, document.get("nodes"), list)
    ]
    training = within("training", typed, document.get("training"), dict)
    statistics = within("training", _STATISTICS_OF_FORMAT_1.read, training.get("statistics"), Context())
    training = training | {
        "statistics": [
            [mean, {name: value for name, value in summary.items() if name != "size"} | {"rounded": False}]
            for mean, summary in statistics
        ],
        **{name: [] for name in ("dependence", "common", "unlisted", "censuses")},
    }
    match document.get("certificate"):
        case {"rows": [*rows], **report}:
            document = document | {"certificate": report | {"rows": list(map(_flagged, rows))}}
    return document | {"nodes": nodes, "training": training, "probes": []}


def _flagged(certified: Any) -> Any:
    is_attacked = isinstance(certified, dict) and certified.get("note") == _ATTACK_OF_FORMAT_1
    return certified | {"against_attack": True} if is_attacked else certified
