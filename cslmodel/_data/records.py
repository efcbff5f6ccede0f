"""Map-style data sets as torch users have them: with tuples for rows, a collate function, and loader workers."""

import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cslmodel._errors import DataError, kind_of

from .columns import Name, as_array, is_instance


@dataclass(frozen=True, eq=False)
class Records:
    """A map-style data set as a table, given names for the parts of its tuples, or a function that makes its batches.

    Attributes:
        names: A column's name for each part of a tuple, be that a row or what `collate` returns.
        collate: From a list of rows to a dict or a tuple of arrays with the rows first, as `DataLoader` takes it. It
            may pad them, so that batches differ in length. A row's single values that it drops are still columns.

    >>> Records([([1.0, 2.0], "a"), ([3.0, 4.0], "b")], names=["x", "label"])[1]
    {'x': [3.0, 4.0], 'label': 'b'}
    """

    dataset: Any = field(repr=False)
    names: Sequence[Name] | None = field(default=None, kw_only=True)
    collate: Callable[[list[Any]], Any] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not (hasattr(self.dataset, "__len__") and hasattr(self.dataset, "__getitem__")):
            raise DataError(
                f"Records takes a data set with a length and a row for each index, not {kind_of(self.dataset)}."
            )
        if self.names is not None and (isinstance(self.names, str) or len({*self.names}) < len(self.names)):
            raise DataError(
                f"names lists another name for each part, as ['x', 'y'] does, not {self.names!r}."
            )
        if self.collate is not None and not callable(self.collate):
            raise DataError(f"collate is a function of a list of rows, not {kind_of(self.collate)}.")

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> Any:
        return self._named(self.dataset[row], f"row {row:,} of the data set")

    def _collated(self, rows: Sequence[int]) -> list[dict[Any, Any]]:
        """The rows as they are in one batch."""
        assert self.collate is not None
        items = [self.dataset[row] for row in rows]
        own = [_single_values(item, self.names) for item in items]
        # A collate function may write to its rows, as those that rename a label do.
        batch = self.collate([dict(item) if type(item) is dict else item for item in items])
        if not isinstance(batch := self._named(batch, "what collate returned"), Mapping):
            raise DataError(
                f"collate returned {kind_of(batch)}, but columns go by name. Return a dict, or a tuple with names=."
            )
        columns = {name: _detached(values) for name, values in batch.items() if values is not None}
        for name, values in columns.items():
            if (
                getattr(values, "shape", None) == ()
                or not hasattr(values, "__len__")
                or len(values) != len(rows)
            ):
                raise DataError(
                    f"collate's {name!r} does not have an entry for each of {len(rows)} rows. Put the rows first, "
                    "as pad_sequence(batch_first=True) does, and leave out anything else."
                )
        return [each | {name: values[at] for name, values in columns.items()} for at, each in enumerate(own)]

    def _named(self, parts: Any, subject: str) -> Any:
        if self.names is None or not isinstance(parts, tuple | list):
            return parts
        if len(parts) != len(self.names):
            raise DataError(f"{subject} has {len(parts)} parts, and names has {len(self.names)}. Name each.")
        return dict(zip(self.names, parts, strict=True))


def is_collated(data: object) -> bool:
    return isinstance(data, Records) and data.collate is not None


def fetch(data: Any, rows: Sequence[int]) -> list[Any]:
    return data._collated(rows) if is_collated(data) else [data[row] for row in rows]


class ReadAhead:
    """Worker processes that fetch some batches in order, before they are asked for."""

    def __init__(self, data: Any, batches: Sequence[list[int]], workers: int, key: Sequence[int]) -> None:
        """A batch's random augmentation depends on `key` and on its rows, and not on the worker that reads it."""
        import torch
        from torch.utils.data import DataLoader

        self._coming = deque(batches)
        fetcher: Any = _Fetcher(data, tuple(key))
        self._loader = iter(
            DataLoader(
                fetcher,
                None,
                sampler=batches,
                num_workers=workers,
                collate_fn=list,
                generator=torch.Generator(),
            )
        )

    def take(self, rows: list[int]) -> list[Any] | None:
        """These rows, if they are the next batch."""
        if not self._coming or self._coming[0] != rows:
            return None
        self._coming.popleft()
        records = next(self._loader)
        if not self._coming:
            next(self._loader, None)  # which ends the workers
        return records


@dataclass(frozen=True)
class _Fetcher:
    data: Any
    key: tuple[int, ...]

    def __getitem__(self, rows: list[int]) -> list[Any]:
        import torch

        seed = hash((*self.key, *rows)) % 2**32
        for reseed in (torch.manual_seed, np.random.seed, random.seed):
            reseed(seed)
        # Each tensor would travel in a file of its own.
        return [
            {name: _detached(cell) for name, cell in each.items()} if isinstance(each, Mapping) else each
            for each in fetch(self.data, rows)
        ]


def _detached(values: Any) -> Any:
    return as_array(values) if is_instance(values, "torch", "Tensor") else values


def _single_values(item: Any, names: Sequence[Name] | None) -> dict[Any, Any]:
    if isinstance(item, tuple | list) and names is not None and len(item) == len(names):
        item = dict(zip(names, item, strict=True))
    cells = item.items() if isinstance(item, Mapping) else ()
    return {name: cell for name, cell in cells if np.isscalar(cell) or getattr(cell, "shape", None) == ()}
