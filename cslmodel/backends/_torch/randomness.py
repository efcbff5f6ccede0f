"""Dropout and users' samplers draw from torch's global generators, which a solve must leave as it found them."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


def reseed(device: torch.device, *key: int) -> None:
    seed = hash(key) % 2**63
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextlib.contextmanager
def private_randomness(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng(devices=[device.index] if device.type == "cuda" else []):
        reseed(device, seed)
        yield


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
