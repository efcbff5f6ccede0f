"""Activation checkpointing inside users' code.

torch runs a checkpointed function again in the backward pass, outside any context that the first run was in. Its
reentrant form also refuses `torch.autograd.grad`. It offers no hook for either to a caller further out, so its two
entry points are replaced while users' code runs.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from torch.utils import checkpoint

Context = Callable[[], contextlib.AbstractContextManager[Any]]

_CONTEXT: ContextVar[Context | None] = ContextVar("context", default=None)
_REENTRANT, _RECORDER = checkpoint.CheckpointFunction, checkpoint._checkpoint_without_reentrant_generator
_LOCK = threading.Lock()
_open_calls = 0


@contextlib.contextmanager
def recomputable(context: Context) -> Iterator[None]:
    """The block runs in `context()`, and so will the recomputation of any checkpoint that it makes."""
    token = _CONTEXT.set(context)
    _count_calls(1)
    try:
        with context():
            yield
    finally:
        _count_calls(-1)
        _CONTEXT.reset(token)


def _count_calls(change: int) -> None:
    """torch has its own entry points back when no thread is in `recomputable`."""
    global _open_calls
    with _LOCK:
        _open_calls += change
        vars(checkpoint).update(
            CheckpointFunction=_NonReentrant if _open_calls else _REENTRANT,
            _checkpoint_without_reentrant_generator=_record if _open_calls else _RECORDER,
        )


class _NonReentrant:
    @staticmethod
    def apply(function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        if _CONTEXT.get() is None:  # another thread's call
            return _REENTRANT.apply(function, preserve_rng_state, *args)
        return checkpoint.checkpoint(
            function, *args, use_reentrant=False, preserve_rng_state=preserve_rng_state
        )


def _record(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """torch's recorder keeps the function for the recomputation alone."""
    context = _CONTEXT.get()
    return _RECORDER(function if context is None else recomputable(context)(function), *args, **kwargs)
