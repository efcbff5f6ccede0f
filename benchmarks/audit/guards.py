"""Honest tables against the guards on training rows, copies, identifiers and units. None may be refused."""

from collections import Counter

import numpy as np
import pandas as pd

import cslmodel as csl
from cslmodel._data import FINGERPRINT, as_table, fingerprint, repeats, share_rows

GUARDS = ("matches", "overlaps", "share_rows", "repeats", "shares_units")


def binary(rng, rows):
    return pd.DataFrame(rng.random((rows, 2)) < rng.uniform(0.02, 0.5, 2))


def discrete(rng, rows):
    """Skewed codes that depend on each other, and one that is a function of another."""
    levels = rng.integers(2, 40, rng.integers(2, 12))
    mixed = rng.uniform(0, 0.8) * rng.random((rows, 1))
    table = pd.DataFrame(((mixed + (1 - mixed) * rng.random((rows, len(levels)))) ** 3 * levels).astype(int))
    return table.assign(band=table[0] // 3)


def rounded(rng, rows):
    values = rng.normal(size=(rows, rng.integers(1, 5))).round(rng.integers(0, 5))
    return pd.DataFrame(values).assign(y=values[:, 0] + rng.integers(2) * rng.logistic(size=rows) > 0)


def heaped(rng, rows):
    """Incomes that most people give as round figures, on a logarithmic scale."""
    income = rng.lognormal(10.5, 0.7, rows)
    income = np.where(rng.random(rows) < 0.7, income.round(-3) + 1000, income.round())
    return pd.DataFrame(
        {"income": np.log(income), "sex": rng.integers(0, 2, rows), "y": rng.random(rows) < 0.1}
    )


def zero_inflated(rng, rows):
    width = rng.integers(1, 8)
    is_spent = rng.random((rows, rng.choice([1, width]))) < rng.uniform(0.02, 0.9)
    table = pd.DataFrame(rng.lognormal(size=(rows, width)) * is_spent)
    return table.assign(age=rng.integers(18, rng.integers(19, 90), rows), y=rng.random(rows) < 0.2)


def continuous(rng, rows):
    return pd.DataFrame(rng.normal(size=(rows, rng.integers(1, 20)))).assign(y=rng.random(rows) < 0.3)


def refusals(tables=1000, seed=0, most_rows=16_000):
    """Count, for each kind of table, the fresh tables that were tried and those that each guard refused."""
    rng = np.random.default_rng(seed)
    everyone = pd.concat(csl.datasets.adult(), ignore_index=True)

    def adult(rng, rows):
        width = rng.choice([everyone.shape[1], rng.integers(2, everyone.shape[1])])
        return everyone.sample(rows, random_state=rng).sample(width, axis=1, random_state=rng)

    kinds = (binary, discrete, rounded, heaped, zero_inflated, continuous, adult, adult)
    counts = {kind.__name__: Counter(dict.fromkeys(("tables", *GUARDS), 0)) for kind in kinds}
    for index in range(tables):
        kind = kinds[index % len(kinds)]
        trained, fresh = np.exp(rng.uniform(np.log(20), np.log(most_rows), 2)).astype(int)
        fresh = rng.choice([trained, fresh])  # only a table of the same length can match
        both = kind(rng, trained + fresh)
        counts[kind.__name__].update(["tables", *_refusing(both, trained, rng)])
    return counts


def honest_tables(tables):
    counts = refusals(tables)
    yield "Kind of table", "Tables", "Refusals"
    for kind, count in counts.items():
        yield kind, count["tables"], sum(count[guard] for guard in GUARDS)
    assert not any(count[guard] for count in counts.values() for guard in GUARDS), f"Refused: {counts}"


def _refusing(both, trained, rng):
    columns = list(both.columns)
    both = both.assign(visitor=rng.permutation(len(both)))
    train, test = as_table(both[:trained]), as_table(both[trained:])
    marks = [fingerprint(train, columns, features=columns[:-1], unit=unit) for unit in (None, "visitor")]
    marks.append(fingerprint(train, [columns[0], columns[-1]], features=columns[:1]))  # the rest go unread
    marks += [FINGERPRINT.loads(FINGERPRINT.dumps(mark)) for mark in marks]
    refused = (
        any(mark.matches(test) for mark in marks),
        any(mark.overlaps(test) for mark in marks),
        share_rows(train, test, columns),
        repeats(test, columns) or repeats(train, columns),
        any(mark.shares_units(test, "visitor") for mark in marks),
    )
    return [guard for guard, is_refused in zip(GUARDS, refused, strict=True) if is_refused]
