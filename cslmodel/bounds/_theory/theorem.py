"""The sample bounds of constrained statistical learning, as plain formulas.

"2020" is Chamon, Paternain, Calvo-Fullana and Ribeiro, "The empirical duality gap of constrained statistical
learning" (ICASSP). "2023" is the later form of the same authors (IEEE Transactions on Information Theory).
"""

import math

from cslmodel._errors import ModelingError

from .._arguments import check_at_least, check_probability
from .search import first_true

THEOREMS = ("2020", "2023")


def feasibility(
    *,
    n: int,
    d_vc: float,
    loss_bound: float,
    delta: float = 0.05,
    constraints: int = 1,
    theorem: str = "2023",
) -> float:
    """How far a loss's population mean can exceed its mean on `n` training rows, but for a chance `delta`.

    With B = `loss_bound`, d = `d_vc` and m = `constraints`, this is

        2020:  2 B sqrt((1 + ln(4 (2n)^d / delta)) / n)
        2023:    B sqrt((1 + ln(4 m (2n)^d / delta)) / n)

    It holds for every model of the class at once. A result above B says nothing.

    >>> round(feasibility(n=10_000, d_vc=10, loss_bound=1, theorem="2020"), 6)
    0.204369
    """
    check_at_least(1, n=n, constraints=constraints)
    check_at_least(0, d_vc=d_vc, loss_bound=loss_bound)
    check_probability("delta", delta)
    if theorem not in THEOREMS:
        raise ModelingError(f"theorem is {theorem!r}. Pass the text '2020' or '2023'.")
    factor, shares = (2, 1) if theorem == "2020" else (1, constraints)
    complexity = 1 + math.log(4 * shares) - math.log(delta) + d_vc * math.log(2 * n)
    return factor * loss_bound * math.sqrt(complexity / n)


def duality_gap(
    *,
    n: int,
    d_vc: float,
    nu: float,
    lambda_norm: float,
    lipschitz: float,
    loss_bound: float,
    delta: float = 0.05,
    constraints: int = 1,
    theorem: str = "2023",
) -> float:
    """How far the empirical dual's value can be from the population optimum, but for a chance `delta`.

    With eps from `feasibility`, L = `lipschitz`, and `nu` how closely the models approximate any function:

        2020:  (1 + lambda_norm) L nu + eps
        2023:  (1 + lambda_norm) (L nu + eps)

    The 2020 form can fail where a multiplier is large, which is why the later one is the default.

    >>> round(duality_gap(n=10**6, d_vc=10, nu=0.01, lambda_norm=0.5, lipschitz=1, loss_bound=1), 4)
    0.0334
    """
    check_at_least(0, nu=nu, lambda_norm=lambda_norm, lipschitz=lipschitz)
    epsilon = feasibility(
        n=n, d_vc=d_vc, loss_bound=loss_bound, delta=delta, constraints=constraints, theorem=theorem
    )
    return sum(gap_parts(lipschitz * nu, epsilon, lambda_norm, theorem))


def gap_parts(distance: float, epsilon: float, lambda_norm: float, theorem: str) -> tuple[float, float]:
    """The approximation and sampling parts of the duality gap, where `distance` is L nu."""
    return (1 + lambda_norm) * distance, epsilon * (1 if theorem == "2020" else 1 + lambda_norm)


def sample_size(
    *,
    epsilon: float,
    d_vc: float,
    loss_bound: float,
    delta: float = 0.05,
    constraints: int = 1,
    theorem: str = "2023",
) -> int:
    """The fewest training rows for which `feasibility` is at most `epsilon`.

    >>> sample_size(epsilon=0.1, d_vc=10, loss_bound=1)
    10490
    """
    check_at_least(1e-100, epsilon=epsilon)

    # (a + d ln 2n) / n falls from n = 2 on, and from n = 1 unless d is large; so n = 1 is tried on its own.
    def is_enough(n: int) -> bool:
        return epsilon >= feasibility(
            n=n, d_vc=d_vc, loss_bound=loss_bound, delta=delta, constraints=constraints, theorem=theorem
        )

    return first_true(is_enough)
