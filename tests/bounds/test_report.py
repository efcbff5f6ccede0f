import copy
import dataclasses
import json
import math
import pickle
import random
import subprocess
import sys

import pytest

from cslmodel._errors import DataError, ModelingError
from cslmodel._results.storage.report import REPORT
from cslmodel.bounds import Report, Row


def capped(group, upper, verdict):
    return Row(name="cap", group=group, estimate=0.1, upper=upper, sense="<=", limit=0.2, verdict=verdict)


@pytest.fixture
def report():
    rows = (
        Row(name="objective", estimate=0.3, lower=0.25, note="Pass loss_bound."),
        capped(("<b>é</b>", True), 0.15, "holds"),
        capped(("b", False), 0.21, "undetermined"),
        capped(("c", False), 0.3, "undetermined"),
        Row(name="recall", group=2, lower=0.7, sense=">=", limit=0.6, verdict="holds", count=5),
        Row(name="recall", group=2.5, lower=0.61, sense=">=", limit=0.6, verdict="holds", rows_needed=7),
    )
    return Report(
        title="Certificate", delta=0.05, rows=rows, assumptions=("declared: <i>",), notes=("a & b",)
    )


def test_a_name_gives_the_worst_group(report):
    assert report["cap"].group == ("c", False)
    assert report["recall"].group == 2.5
    assert report["cap", ("b", False)] is report["cap", "b", False]
    assert list(report) == ["objective", "cap", "recall"]
    assert "cap" in report
    assert ("recall", 3) not in report


def test_the_verdict_is_the_worst(report):
    assert report.verdict == "undetermined"
    assert dataclasses.replace(report, rows=report.rows[:2]).verdict == "holds"
    assert dataclasses.replace(report, rows=(*report.rows, capped("d", 1, "violated"))).verdict == "violated"
    assert dataclasses.replace(report, rows=report.rows[:1]).verdict == "undetermined"


def test_misuse_is_explained(report):
    with pytest.raises(KeyError, match="Did you mean 'recall'"):
        report["recal"]
    with pytest.raises(ModelingError, match="no group 'z'"):
        report["cap", "z"]
    with pytest.raises(ModelingError, match="verdict"):
        bool(report)
    with pytest.raises(dataclasses.FrozenInstanceError):
        report["cap"].verdict = "holds"


def test_a_thousand_groups_fit_a_screen_and_show_the_worst():
    rows = [capped(group, 0.1, "holds") for group in range(1000)]
    rows[777] = capped(777, 0.2000001, "undetermined")
    text = str(Report(title="Certificate", delta=0.05, rows=tuple(rows)))
    assert len(text.splitlines()) < 25
    assert "cap [777]" in text
    assert "0.2000001" in text


def test_html_keeps_names_as_text(report):
    html = report._repr_html_()
    assert "&lt;b&gt;é" in html
    assert "<b>" not in html
    assert "<i>" not in html


def test_frame(report):
    frame = report.to_frame()
    assert frame["upper"].tolist()[:2] == [math.inf, 0.15]
    assert frame["count"].sum() == 5


def test_round_trips(report):
    text = REPORT.dumps(report)
    for twin in (
        REPORT.loads(text),
        pickle.loads(pickle.dumps(report)),
        copy.deepcopy(report),
    ):
        assert repr(twin.rows) == repr(report.rows)
        assert twin == report


def test_a_damaged_document_is_refused_or_still_sound(report):
    rng = random.Random(0)
    junk = [None, "holds", "x", -1, 10**400, math.nan, True, [], [[1]], {}, {"a": 1}]
    refused = 0
    for _ in range(500):
        document = report.to_dict()
        record = rng.choice([document, *document["rows"]])
        record[rng.choice([*record, "extra"])] = rng.choice(junk)
        try:
            loaded = REPORT.loads(json.dumps(document))
        except DataError:
            refused += 1
        else:
            assert loaded.verdict == "undetermined"
            assert loaded.title in str(loaded)
            assert len(loaded.to_frame()) == len(loaded.rows)
    assert refused > 350


def test_importing_loads_nothing_heavy():
    code = "import sys, cslmodel.bounds; print({'scipy', 'sympy', 'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
