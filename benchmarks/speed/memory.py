"""The memory that a solve needs beyond its data, measured in a process of its own."""

import contextlib
import ctypes
import gc
import multiprocessing
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from .convex import solve
from .data import Sample


def of_solve(load: Callable[[], Sample], solve: Callable[[Sample], object] = solve) -> int:
    """Bytes, by default for problem A. A new process has no freed memory that the solve could reuse unseen."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, load, solve).result()


def _measure(load: Callable[[], Sample], solve: Callable[[Sample], object]) -> int:
    sample = load()
    with warnings.catch_warnings(action="ignore"):
        solve(sample.head(2000))  # so that lazy imports are not counted
    return peak(lambda: solve(sample))


def peak(work: Callable[[], object]) -> int:
    """The larger of two peaks, in bytes.

    tracemalloc sees every array, but not what Arrow or BLAS allocate. The resident set, which Linux reports, sees
    those, but not reused pages.
    """
    gc.collect()
    before = _restart_resident_peak()
    tracemalloc.start()
    try:
        work()
        traced = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    return traced if before is None else max(traced, _resident_peak() - before)


def _restart_resident_peak() -> int | None:
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # see proc(5)
        return _resident_peak()
    return None


def _resident_peak() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
