"""Dropout and users' samplers draw from torch's global generators, which a solve must leave as it found them."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from cslmodel._models.devices import seeded, set_seed


def reseed(device: torch.device, *key: int) -> None:
    set_seed(hash(key) % 2**63, device)


def private_randomness(seed: int, device: torch.device) -> contextlib.AbstractContextManager[None]:
    return seeded(hash((seed,)) % 2**63, device)


@contextlib.contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Users' code draws the same numbers every time, from the global generators of torch, NumPy and Python."""
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    try:
        np.random.seed(0)  # noqa: NPY002
        random.seed(0)
        with private_randomness(0, device):
            yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)
