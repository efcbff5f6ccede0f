"""Documents of earlier formats, rewritten as today's. The codecs then check them as they check any other."""

from typing import Any

from .codecs import typed, within


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    for step in _STEPS[document["format"] - 1 :]:
        document = step(document)
    return document


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 declared nothing about how rows are drawn, and did not look for rows that repeat."""
    draws = {"unit": None, "unit_rows": None, "independent": False}
    nodes = [
        each | {"draws": draws} if isinstance(each, dict) and "distribution" in each else each
        for each in within("nodes", typed, document.get("nodes"), list)
    ]
    training = within("training", typed, document.get("training"), dict) | {"dependence": []}
    return document | {"nodes": nodes, "training": training}


_STEPS = (_from_format_1,)
