"""Saving a run as it goes.

A file is a line that names the format, the SHA-256 of the rest, and the output of `torch.save`. torch checks no sums,
so without that one a damaged file would resume as other weights.
"""

import hashlib
import io
import os
import pickle
import time
from pathlib import Path
from typing import Any

import torch

from cslmodel._errors import BackendError
from cslmodel._files import replacing

from .identity import difference, start_digest, untrained_digests
from .probe import Probe
from .step.primal import UserOptimizer
from .training import Training

_FORMAT = b"cslmodel checkpoint 1\n"
_SECONDS, _WORK = 5.0, 20  # between writes: at least these seconds, and this many times what one takes


class Checkpoint:
    """One file, which the first process replaces atomically, so that a kill leaves the last whole one."""

    def __init__(self, path: str | os.PathLike[str], training: Training) -> None:
        self._path, self._training = Path(path), training
        self._signature = training.signature() | {
            "warm start": start_digest(training.program) if training.run.warm else ""
        }
        self._optimizer = training.optimizer.settings if isinstance(training.optimizer, UserOptimizer) else ""
        self._untrained = untrained_digests(training.registered)
        self._probe = Probe(training)
        self._due = 0.0

    def resume(self) -> list[dict[str, Any]]:
        """Load the run's state if the file exists, and return its history."""
        saved = self._training.processes.by_first(self._read)
        if saved is None:
            return []
        try:
            self._training.load_state_dict(saved["state"])
        except RuntimeError as error:
            raise self._refusal("is from another version of the network or of cslmodel") from error
        if "checks" in saved:  # the first release wrote none
            self._training.processes.by_first(lambda: self._check(saved["checks"]))
        return saved["history"]

    def write(self, history: list[dict[str, Any]], *, now: bool = False) -> None:
        """Write if `now`, or if enough time has passed that writing takes a small share of it."""
        if self._training.processes.rank or not (now or time.monotonic() >= self._due):
            return
        start, body = time.monotonic(), io.BytesIO()
        state, checks = self._training.state_dict(), self._checks()
        torch.save({"signature": self._signature, "history": history, "state": state, "checks": checks}, body)
        with replacing(self._path, sole_writer=True) as file:
            file.write(_FORMAT + hashlib.sha256(body.getbuffer()).digest())
            file.write(body.getbuffer())
        self._due = time.monotonic() + max(_SECONDS, _WORK * (time.monotonic() - start))

    def _checks(self) -> dict[str, Any]:
        """What the signature cannot see. A buffer that training has left alone is a constant of its module."""
        untrained = untrained_digests(self._training.registered)
        return {
            "optimizer": self._optimizer,
            "constants": {
                name: each for name, each in untrained.items() if each == self._untrained.get(name)
            },
            "probe": self._probe.record(),
        }

    def _check(self, checks: dict[str, Any]) -> None:
        if checks["optimizer"] != self._optimizer:
            raise self._refusal("is from a run with another optimizer")
        if name := difference(checks["constants"], self._untrained):
            part = name.partition(".")[2]
            raise self._refusal(f"is from a run with another {part!r} in a module (if it is random, seed it)")
        if changed := self._probe.difference(checks["probe"]):
            raise self._refusal(f"is from a run with another {changed}")

    def _read(self) -> dict[str, Any] | None:
        path = self._path
        if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise BackendError(
                f"The checkpoint {str(path)!r} cannot be written. Name a file in a folder that exists."
            )
        if not path.exists():
            return None
        with path.open("rb") as file:
            if file.read(len(_FORMAT)) != _FORMAT:
                raise self._refusal("is not a checkpoint of this version")
            digest, body = file.read(hashlib.sha256().digest_size), file.read()
        if hashlib.sha256(body).digest() != digest:
            raise self._refusal("is damaged")
        try:
            saved = torch.load(io.BytesIO(body), map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise self._refusal("holds more than tensors and numbers, and so is not safe to load") from error
        if changed := difference(self._signature, saved["signature"]):
            raise self._refusal(f"is from a run with another {changed}")
        return saved

    def _refusal(self, fault: str) -> BackendError:
        return BackendError(f"The checkpoint {str(self._path)!r} {fault}. Delete it, or choose another path.")
