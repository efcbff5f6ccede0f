"""Formulas whose means are known from the training rows, within a bound that holds for the whole class."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cslmodel._atoms import ANYTHING, Divide, Interval, Multiply
from cslmodel._atoms.facts import times
from cslmodel._compiler.trained import Trained
from cslmodel._display.notes import advised
from cslmodel._evaluation.binding import Binding, Group
from cslmodel._evaluation.evaluator import RoundedSummary, Summary, means_in
from cslmodel._language.constraints import Comparison
from cslmodel._language.distributions import declarations
from cslmodel._language.nodes import Node, encodings, find, mean_parts
from cslmodel._language.printing.text import describe

from .._claims.exclusion import Scope
from .._claims.formulas import Combination, Formula, Largest, Mean
from .._claims.pairs import Spread
from .._claims.reading import Place, Reader, Terms
from .._intervals.gaffke import Floats
from .._intervals.methods import Credit
from .._linear.hypergeometric import upper_bound
from .._linear.scores import halfspace_parameters, reads_fitted_features
from .capacity import Capacity, capacity, freedom_of_features
from .theorem import feasibility

PASS_THE_TABLE = "Pass the training table, as in bounds(data)."
VC_BOUND, HYPERGEOMETRIC = Credit("VC bound"), Credit("hypergeometric VC")
NO_OTHER_LEVEL = (
    "declared: The features meet no level, and no gap in a column, that the training rows lacked."
)


@dataclass(frozen=True)
class Setting:
    """What all the means of one report share."""

    trained: Trained
    statistics: Mapping[Node, Summary]
    delta: float
    #: Among how many means delta is shared.
    shares: int
    d_vc: float | None
    #: The means that the constraints bound from one side only.
    one_sided: Collection[Node] = ()


@dataclass(frozen=True)
class Uniform:
    """A training mean, and the theorem's epsilon in each form. The bound is shown even where it is vacuous."""

    node: Node
    entry: int
    count: int
    mean: float
    epsilon: Mapping[str, float]
    #: Where the population's mean lies: within epsilon, or within the hypergeometric bounds.
    bounds: Interval
    low = -math.inf
    high = math.inf
    suits_disc = False

    @property
    def negated(self) -> "Uniform":
        return replace(self, mean=-self.mean, bounds=-self.bounds)

    def upper(self, levels: Floats) -> Floats:
        return np.full(len(levels), self.bounds.high)

    roughly = upper


class UniformReader(Reader):
    is_fixed = False

    def __init__(self, setting: Setting, name: str, subject: Comparison | Node, declared: Interval) -> None:
        trained = setting.trained
        binding = Binding({}, trained.memory, trained.parameters, defaultdict(tuple, trained.shapes))
        super().__init__(binding, name, subject, declared)
        self.setting = setting
        self.uniforms: dict[Mean, Uniform] = {}
        self._means: dict[Place, Mean] = {}
        #: What stands between each mean and a bound.
        self.lacks: list[str] = []
        #: The number of parameters behind each rate that has the hypergeometric bound.
        self._halfspaces: dict[Node, int] = {}
        self._dimensions = {mean: self._dimension(mean) for mean in self.means}

    @property
    def has_trained_weights(self) -> bool:
        """Whether a variable multiplies or divides a mean. The formulas take it for a number."""
        products = find([self.root], Multiply | Divide)
        return any(
            each.statistical and any(arg.trainable and not arg.statistical for arg in each.args)
            for each in products
        )

    def is_withheld(self, formula: Formula) -> bool:
        """Whether the formula reads a mean that the saved file left out."""
        uniforms = (self.uniforms[mean] for mean in formula.directions)
        return any(
            each.count
            and math.isnan(each.mean)
            and isinstance(self.setting.statistics[each.node], RoundedSummary)
            for each in uniforms
        )

    def possible(self, formula: Formula) -> Interval:
        """Give the range of the formula, whatever the rows say."""
        return formula.enclosure(
            {mean: self.ranges[self.uniforms[mean].node].interval for mean in formula.directions}
        )

    def groups(self, of: Node) -> Sequence[Group]:
        if of is self.root:
            return list(self.setting.trained.standings[self.name].multiplier)
        return range(len(self.setting.statistics[next(each for each in means_in([of]) if each.keys)].count))

    def total(self, terms: Terms) -> list[tuple[float, Formula]]:
        for _, place in terms:
            if place not in self._means:
                uniform, (value, condition, keys) = self._uniform(place), mean_parts(place.node)
                scope = Scope(str(value.distribution), condition, keys, place.group)
                self._means[place] = Mean(
                    uniform, scope, HYPERGEOMETRIC if place.node in self._halfspaces else VC_BOUND
                )
                self.uniforms[self._means[place]] = uniform
        return [(weight, self._means[place]) for weight, place in terms]

    def _uniform(self, place: Place) -> Uniform:
        summary, dimension = self.setting.statistics[place.node], self._dimensions[place.node]
        count = int(summary.count[place.group])
        epsilon = {"2020": math.inf, "2023": math.inf}
        if dimension is not None:
            width = self.ranges[place.node].interval.width
            epsilon = {theorem: width * self._epsilon(count, dimension, theorem) for theorem in epsilon}
        mean = float(np.ravel(summary.mean[place.group])[place.entry])
        bounds = Interval(mean - epsilon["2023"], mean + epsilon["2023"]) if count else ANYTHING
        if place.node in self._halfspaces and count and not math.isnan(mean):
            level = (
                self.setting.delta / self.setting.shares / (1 if place.node in self.setting.one_sided else 2)
            )
            events = round(mean * count)
            misses, most = (
                upper_bound(each, count, self._halfspaces[place.node], level)
                for each in (count - events, events)
            )
            bounds = Interval(1 - misses, most)
        return Uniform(place.node, place.entry, count, mean, epsilon, bounds)

    def _epsilon(self, count: int, dimension: float, theorem: str) -> float:
        setting = self.setting
        return feasibility(
            n=count,
            d_vc=dimension,
            loss_bound=1,
            delta=setting.delta,
            constraints=setting.shares,
            theorem=theorem,
        )

    def _dimension(self, mean: Node) -> float | None:
        """Find the VC dimension for a mean that the theorem covers, and record what that assumes or lacks."""
        value, condition, _ = mean_parts(mean)
        known, summary, trained = self.ranges[mean], self.setting.statistics[mean], self.setting.trained
        if known.doubt(summary):
            self._lack(
                f"The saved file rounds the extremes of {describe(value, 70)}, and so cannot show that they are "
                "within loss_bound.",
                PASS_THE_TABLE,
            )
        if value.distribution in trained.sampled:
            self._lack("A sampler's rows can depend on the model, which voids the theorem.")
            return None
        if reason := dependence(trained, str(value.distribution)):
            self._lack(f"The theorem needs independent rows. {reason}")
            return None
        if condition is not None and not condition.static:
            self._lack("The theorem does not cover a condition that the model decides.")
            return None
        if not known.interval.bounded:
            self.lacks.append(known.remedy)
        if self.setting.d_vc is not None:
            dimension, assumption = self.setting.d_vc, f"declared: d_vc = {self.setting.d_vc:,g}."
        elif math.isinf(freedom := freedom_of_features(mean, trained.memory)):
            self._lack(
                "The rows decided the features, as with a bandwidth or pooled levels, so the class of models "
                "was not fixed beforehand."
            )
            return None
        elif found := self._capacity(value, int(summary.count.max()), freedom):
            dimension = found.dimension
            subject = describe(value, 70) if found.covers_loss else "the scores alone, already vacuous"
            assumption = f"derived: d_vc = {dimension:,} for {subject}."
        else:
            self._lack(f"No bound is known on the VC dimension of {describe(value, 70)}.", "Pass d_vc.")
            return None
        self.assumptions = tuple(
            dict.fromkeys([*self.assumptions, *[NO_OTHER_LEVEL] * bool(encodings([value])), assumption])
        )
        is_derived = (
            self.sense and self.setting.d_vc is None and not reads_fitted_features([mean], trained.memory)
        )
        if is_derived and (parameters := halfspace_parameters(value, self.facts, self.binding)):
            self._halfspaces[mean] = parameters
        return dimension if known.interval.bounded else None

    def _lack(self, fact: str, remedy: str = "Use certify.") -> None:
        self.lacks.append(advised(fact, remedy))

    def _capacity(self, value: Node, count: int, freedom: float) -> Capacity | None:
        found = capacity(value, self.facts, self.binding.parameters, freedom)
        # An epsilon past the loss's whole range is true whatever the dimension is.
        return (
            found
            if found and (found.covers_loss or self._epsilon(count, found.dimension, "2023") >= 1)
            else None
        )


def dependence(trained: Trained, distribution: str) -> str | None:
    """Say why the training rows of a distribution may not be independent draws."""
    if (unit := declarations(trained.statement.roots)[distribution].unit) is not None:
        return f"These come in units, by {unit!r}."
    return trained.dependence.get(distribution)


def sensitivity(formula: Formula, moves: Callable[[Mean], float]) -> float:
    """The most that any signed row moves when each mean moves so far; infinite if they are not affine."""
    match formula:
        case Mean():
            return moves(formula)
        case Combination(_, terms):
            return sum(times(abs(factor), sensitivity(term, moves)) for factor, term in terms)
        case Largest(options):
            return max(sensitivity(option, moves) for option in options)
        case Spread(groups):
            return sum(sorted(sensitivity(group, moves) for group in groups)[-2:])
    return math.inf
