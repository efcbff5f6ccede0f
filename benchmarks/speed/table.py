"""The rows of the benchmark, and their Markdown."""

import os
import platform
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from .timing import Timed

START, END = "<!-- figures: start -->", "<!-- figures: end -->"
HEADER = "| Work | Ours | Peer | Ratio | Answer check | Target | Result |\n" + "|---" * 7 + "|"
_PACKAGES = (
    "cslmodel",
    "numpy",
    "scipy",
    "pandas",
    "cvxpy",
    "clarabel",
    "scikit-learn",
    "fairlearn",
    "lightgbm",
    "torch",
)


@dataclass(frozen=True)
class Check:
    """Whether the answers are right, and the figures that say so."""

    passed: bool
    text: str

    def __and__(self, other: "Check") -> "Check":
        return Check(self.passed and other.passed, f"{self.text}; {other.text}")


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str
    ratio: str
    check: Check
    target: str
    reached: bool

    @property
    def result(self) -> str:
        """A fast wrong answer meets no target."""
        return "**check failed**" if not self.check.passed else "met" if self.reached else "**missed**"

    def __str__(self) -> str:
        cells = (self.work, self.ours, self.peer, self.ratio, self.check.text, self.target, self.result)
        return f"| {' | '.join(cells)} |"


def faster(work: str, ours: Timed, peer: Timed, check: Check, *, times: float) -> Row:
    """A row whose target is to be at least `times` as fast as the peer."""
    ratio = peer.seconds / ours.seconds
    return Row(
        work,
        *durations(ours, peer),
        f"{ratio:.1f} x as fast",
        check,
        f">= {times:g} x as fast",
        ratio >= times,
    )


def within(work: str, ours: Timed, peer: Timed, check: Check, *, times: float) -> Row:
    """A row whose target is to take at most `times` the peer's time."""
    ratio = ours.seconds / peer.seconds
    return Row(
        work,
        *durations(ours, peer),
        f"{ratio:.2f} x the time",
        check,
        f"<= {times:g} x the time",
        ratio <= times,
    )


def durations(ours: Timed, peer: Timed) -> tuple[str, str]:
    return f"{ours.seconds:.3g} s", f"{peer.seconds:.3g} s, {peer.name}"


def setting(threads: int, clock: str) -> str:
    """The hardware and versions."""
    versions = ", ".join(f"{name} {version(name)}" for name in (*_PACKAGES, "cooper-optim"))
    return (
        f"{_processor()}, {os.cpu_count()} cores, {platform.system()}. Threads: {threads}. Times: {clock}.\n"
        f"Python {platform.python_version()}, {versions}."
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def summary(rows: Iterable[Row]) -> str:
    results = [row.result for row in rows]
    return f"{results.count('met')} of {len(results)} targets are met."


def replace_figures(page: str, figures: str) -> str:
    """The page, with `figures` between its markers."""
    before, start, rest = page.partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise ValueError(f"The page needs the line {START} and, after it, {END}.")
    return f"{before}{START}\n{figures}\n{END}{after}"
