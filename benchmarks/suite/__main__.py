"""Solve ten tables with the defaults, under five kinds of limit and under none, and judge on held-out rows."""

import argparse
import itertools
import sys
from pathlib import Path

from .limits import LIMITS
from .runs import BAR, MODELS, run
from .tables import JOBS, read

#: The shares of the runs with a limit that must be feasible, and good.
FEASIBLE, GOOD = 0.99, 0.93


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="mlp")
    parser.add_argument("--tables", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--limits", nargs="+", choices=LIMITS, default=list(LIMITS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--folder", type=Path, help="of the tables that are not bundled; see tables.SOURCES")
    options = parser.parse_args()
    present = read(options.folder)
    if skipped := [job for job in options.tables if job not in present]:
        print(f"Skipped, as no --folder has them: {', '.join(skipped)}.")
    jobs = [job for job in options.tables if job in present]
    limited, free = [], []
    for job, limit, seed in itertools.product(jobs, options.limits, options.seeds):
        result = run(job, limit, options.model, seed)
        (free if limit == "none" else limited).append(result)
        print(f"{job:13} {limit:14} {seed}  {result}", flush=True)
    feasible, good = sum(each.feasible for each in limited), sum(each.good for each in limited)
    false = sum(each.falsely_feasible for each in limited)
    useless = sum(each.loss > each.constant_loss for each in free)
    print(
        f"\nOf {len(limited)} runs with a limit, {feasible} are feasible, {false} of them falsely, and {good} have a "
        f"held-out loss within {BAR - 1:.0%} of a linear model's.\n"
        f"Of {len(free)} runs with no limit, {useless} are worse than a constant."
    )
    return int(false > 0 or useless > 0 or feasible < FEASIBLE * len(limited) or good < GOOD * len(limited))


if __name__ == "__main__":
    sys.exit(main())
