"""What differs between the devices that a module can live on."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from cslmodel._errors import BackendError

HOST = torch.device("cpu")
#: Kinds of device that cannot hold a float64 tensor.
WITHOUT_FLOAT64 = {"mps"}


def device_of(module: nn.Module) -> torch.device:
    return next((each.device for each in itertools.chain(module.parameters(), module.buffers())), HOST)


def for_float64(device: torch.device) -> torch.device:
    """Where the statistics of a module on this device are computed."""
    return HOST if device.type in WITHOUT_FLOAT64 else device


def available(wanted: Any) -> torch.device:
    """The device that the user named, if a tensor can be put on it."""
    try:
        if (device := torch.zeros(1, device=wanted).device).type != "meta":
            return device
    except (RuntimeError, TypeError, AssertionError, ImportError):
        pass
    raise BackendError(
        f"The device {wanted!r} is not available: torch sees {torch.cuda.device_count()} CUDA devices. "
        "Choose one such as 'cpu', 'cuda', 'cuda:1' or 'mps', with a build of torch that supports it."
    )


def set_seed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of a CUDA device for the block alone."""
    with torch.random.fork_rng(devices=[device.index] if device.type == "cuda" else []):
        set_seed(seed, device)
        yield


@contextlib.contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off autocast, and on CUDA also TF32, in which cuDNN by default keeps 10 bits of a float32."""
    backends: Any = torch.backends
    kernels = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn) if device.type == "cuda" else ()
    with contextlib.ExitStack() as stack:
        for kind in filter(torch.amp.is_autocast_available, {"cpu", device.type}):
            stack.enter_context(torch.autocast(kind, enabled=False))
        for each in kernels:
            stack.callback(setattr, each, "fp32_precision", each.fp32_precision)
            each.fp32_precision = "ieee"
        yield


def eagerly() -> contextlib.AbstractContextManager[Any]:
    """Run compiled modules as they were written.

    A compiled graph frees its buffers in its first backward pass, and is compiled again for every mode and shape.
    """
    has_compiled = "torch._dynamo" in sys.modules  # which takes seconds to import
    return torch.compiler.set_stance("force_eager") if has_compiled else contextlib.nullcontext()
