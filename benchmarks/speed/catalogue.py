"""What is measured, at what size, and against which target."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from . import data, features, fits, imports, language_model, modelling, networks, rates, trees
from .convex import A, Variant
from .data import adult, adult_test, gaussian
from .table import Row
from .timing import Stopwatch

_NEWTON, _LBFGS = "newton-cholesky", "lbfgs"
_tall = partial(gaussian, 1_000_000, 100)
_million = partial(gaussian, 1_000_000, 30)


class Skipped(Exception):
    """The reason why a benchmark cannot run here."""


def compas(watch: Stopwatch, path: Path | None = None) -> Iterator[Row]:
    if path is None:
        raise Skipped("COMPAS is not bundled, and `--compas CSV` was not given")
    return rates.compas(watch, data.compas(path))


BENCHMARKS: dict[str, Callable[[Stopwatch], Iterator[Row]]] = {
    "clarabel": lambda watch: fits.beside_clarabel(watch, "A on Adult", adult(), A, 25),
    "adult": lambda watch: fits.beside_scikit_learn(watch, "A on Adult", adult(), {_NEWTON: 1}),
    "adult10": lambda watch: fits.beside_scikit_learn(watch, "A on 10 times Adult", adult(10), {_NEWTON: 1}),
    "narrow": lambda watch: fits.beside_scikit_learn(
        watch, "A on 30,000 x 30", gaussian(30_000, 30), {_NEWTON: 1.5}
    ),
    "tall": lambda watch: fits.beside_scikit_learn(
        watch, "A on 1,000,000 x 100", _tall(), {_NEWTON: 1, _LBFGS: 2}
    ),
    "memory": lambda watch: fits.extra_memory("A on 1,000,000 x 100: extra memory", _tall),
    "wide": lambda watch: fits.beside_scikit_learn(
        watch, "A on 10,000 x 2,000", gaussian(10_000, 2_000), {_LBFGS: 2}
    ),
    "growth": lambda watch: fits.growth(watch, "A on 10 times Adult", adult, partial(adult, 10)),
    "lasso": lambda watch: fits.beside_clarabel(watch, "Adult, L1 and box", adult(), Variant(lasso=True), 10),
    "groups": lambda watch: fits.beside_clarabel(
        watch, "Adult, 200 groups", fits.in_groups(adult(), 200), Variant(cap=0.42, by="group"), 5
    ),
    "hinge": lambda watch: fits.beside_clarabel(
        watch, "Adult, hinge", adult(), Variant(hinge=True, gap=0.5), 3
    ),
    "splines": lambda watch: features.splines(watch, adult(), adult_test()),
    "sparse": features.sparse,
    "cvar": modelling.mean_cvar,
    "no-data": modelling.without_data,
    "parity": lambda watch: rates.beside_fairlearn(watch, adult(), adult_test(), 0.01, odds=False),
    "odds": lambda watch: rates.beside_fairlearn(watch, adult(), adult_test(), 0.02, odds=True),
    "compas": compas,
    "recall": lambda watch: rates.fewest_misses(watch, adult()),
    "trees-parity": lambda watch: trees.beside_fairlearn(watch, adult(), adult_test(), odds=False),
    "trees-odds": lambda watch: trees.beside_fairlearn(watch, adult(), adult_test(), odds=True),
    "trees-plain": lambda watch: (
        row for odds in (False, True) for row in trees.beside_lightgbm(watch, "Adult", adult(), odds=odds)
    ),
    "trees-million": lambda watch: trees.beside_lightgbm(watch, "1,000,000 x 30", _million()),
    "trees-memory": lambda watch: trees.extra_memory("1,000,000 x 30", _million),
    "network-parity": lambda watch: networks.beside_cooper(watch, networks.PARITY, adult(), adult_test()),
    "network-kl": lambda watch: networks.beside_cooper(watch, networks.DIVERGENCE, adult(), adult_test()),
    "network-groups": lambda watch: networks.beside_cooper(
        watch, networks.GROUP_LOSSES, adult(), adult_test()
    ),
    "language-model": language_model.beside_a_loop,
    "import": imports.beside_numpy,
}
