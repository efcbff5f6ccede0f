"""The suite's tables, each with a yes-or-no label and a column of groups."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import cslmodel as csl

#: The tables that are not bundled, as their licences differ from ours: each one's R package and data set.
SOURCES = {
    "caravan": ("ISLR", "Caravan"),
    "doctor_visits": ("AER", "NMES1988"),
    "health_cover": ("Ecdat", "HI"),
    "lending": ("openintro", "loans_full_schema"),
    "plebiscite": ("carData", "Chile"),
    "swiss_labour": ("AER", "SwissLabor"),
    "wage_panel": ("sampleSelection", "nlswork"),
}
_read: dict[str, pd.DataFrame] = {}


def read(folder: Path | None) -> list[str]:
    """Read each table of `SOURCES` that the folder has as `NAME.csv.gz`, and return the jobs that can now run."""
    paths = {name: folder / f"{name}.csv.gz" for name in SOURCES} if folder else {}
    _read.update({name: pd.read_csv(path) for name, path in paths.items() if path.exists()})
    return [job for job in JOBS if job in _read or job not in SOURCES]


@cache
def published(name: str) -> pd.DataFrame:
    """A table as it comes, holes and all."""
    return pd.concat(csl.datasets.adult(), ignore_index=True) if name == "adult" else _read[name]


@dataclass(frozen=True)
class Job:
    """`load` gives a table with no holes, whose columns are `label`, `group` and other features."""

    load: Callable[[], pd.DataFrame]
    training_rows: int
    #: The column whose values must not fall on both sides of a split. It is no feature.
    unit: str | None = None

    def split(self, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Random training rows, and all the others."""
        table = self.load()
        draws = pd.factorize(table[self.unit])[0] if self.unit else np.arange(len(table))
        rank = np.random.default_rng(seed).permutation(draws.max() + 1)[draws]
        trains = rank < np.sort(rank)[self.training_rows]
        return table[trains], table[~trains]


def _labelled(table: pd.DataFrame, label: pd.Series, group: pd.Series, drop: list[str]) -> pd.DataFrame:
    table = table.drop(columns=[label.name, group.name, *drop])
    numbers = table.select_dtypes("number")
    filled = table.fillna(numbers.median()).fillna({each: "unknown" for each in table if each not in numbers})
    return filled.assign(label=label, group=group.astype(str))


def _plain(name: str, label: str, positive: str, group: str, *drop: str) -> pd.DataFrame:
    table = published(name).dropna(subset=label)
    return _labelled(table, table[label] == positive, table[group], list(drop))


def _lending() -> pd.DataFrame:
    table = published("lending")
    after_the_fact = [
        "grade",
        "sub_grade",
        "installment",
        "loan_status",
        "balance",
        *table.filter(like="paid_"),
    ]
    return _labelled(
        table, table["interest_rate"] > 12, table["homeownership"], ["emp_title", *after_the_fact]
    )


def _wage_panel() -> pd.DataFrame:
    table = published("wage_panel").dropna(subset="union")
    race = table["race"].map({1: "white", 2: "black", 3: "other"})
    return _labelled(table, table["union"] == 1, race, [])


def _caravan() -> pd.DataFrame:
    table = published("caravan")
    age = (table["MGEMLEEF"] > 3).map({True: "older", False: "younger"})
    return _labelled(table, table["Purchase"] == "Yes", age, [])


def _doctor_visits() -> pd.DataFrame:
    table = published("doctor_visits")
    return _labelled(table, table["visits"] > 5, table["gender"], [])


adult = partial(_plain, "adult", "income", ">50K", "sex")

JOBS = {
    "adult_500": Job(adult, 500),
    "adult_2000": Job(adult, 2000),
    "adult_8000": Job(adult, 8000),
    "caravan": Job(_caravan, 3000),
    "doctor_visits": Job(_doctor_visits, 2500),
    "health_cover": Job(partial(_plain, "health_cover", "whi", "yes", "race", "wght"), 5000),
    "lending": Job(_lending, 3000),
    "plebiscite": Job(partial(_plain, "plebiscite", "vote", "Y", "sex"), 1200),
    "swiss_labour": Job(partial(_plain, "swiss_labour", "participation", "yes", "foreign"), 500),
    "wage_panel": Job(_wage_panel, 4000, unit="idcode"),
}
