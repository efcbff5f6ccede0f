"""Audit the certificates. Each part prints a Markdown table, and an unsound count fails the run."""

import argparse
import warnings
from functools import partial

from . import enumeration, guards, networks, real, statistics, training_rows, units
from .cases import CASES, TWO_RATES, fixed_model
from .scaling import scaling, spread_of_many_groups
from .simulation import allowance, simulate


def verdicts(cases, draws):
    solution, unsound = fixed_model(), []
    yield "Case", 'False "holds"', 'False "violated"', "Median width"
    for case in cases:
        tally = simulate(solution, case, draws)
        unsound += [] if tally.is_sound else [case.name]
        yield case.name, tally.false_holds, tally.false_violated, f"{tally.width:.3g}"
    assert not unsound, f"More than {allowance(draws)} errors in {draws} draws: {unsound}"


# Each part, with its usual number of draws.
PARTS = {
    "verdicts": (partial(verdicts, CASES), 500),
    "two-rates": (partial(verdicts, TWO_RATES), 200),
    "enumeration": (enumeration.coverage, None),
    "units": (partial(verdicts, units.CASES), 500),
    "statistics": (partial(verdicts, statistics.CASES), 200),
    "guards": (guards.honest_tables, 1000),
    "widths": (real.widths, None),
    "training-adult": (training_rows.widths_on_adult, None),
    "overfitting": (training_rows.overfitting, 100),
    "brackets": (training_rows.brackets, 30),
    "ladder-gaussians": (real.ladder_on_gaussians, 100),
    "ladder-adult": (real.ladder_on_adult, 50),
    "ladder-trees": (real.ladder_on_trees, 15),
    "ladder-networks": (networks.ladder_on_networks, 20),
    "optimum-coins": (real.optimum_on_coins, 600),
    "gap-adult": (real.gap_on_adult, 10),
    "counterfactual": (real.counterfactual, None),
    "compas": (real.too_few_rows, None),
    "scaling": (scaling, None),
    "spread": (spread_of_many_groups, None),
}
USUAL = [
    "widths",
    "spread",
    "training-adult",
    "enumeration",
    "verdicts",
    "two-rates",
    "units",
    "guards",
    "statistics",
    "overfitting",
    "brackets",
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"from {', '.join(PARTS)}; by default {', '.join(USUAL)}")
    parser.add_argument("--draws", type=int, help="in place of each part's usual number")
    parser.add_argument("--compas", metavar="CSV", help="the COMPAS file, which is not bundled")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    # Rare levels go unseen in some draws, and small groups are the point.
    warnings.filterwarnings("ignore", category=real.csl.CslWarning)
    for name in options.parts or USUAL:
        part, draws = PARTS[name]
        arguments = [options.compas] if name == "compas" else [options.draws or draws] if draws else []
        print(f"\n{name}{f', {arguments[0]:,} draws' if draws else ''}\n")
        for index, line in enumerate(part(*arguments)):
            print(f"| {' | '.join(map(str, line))} |", flush=True)
            if index == 0:
                print("|---" * len(line) + "|")


if __name__ == "__main__":
    main()
