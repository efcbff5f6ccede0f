"""What the processes of a `torch.distributed` job tell each other. Alone, every call returns its argument."""

import atexit
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

from cslmodel._evaluation.passes import Team

T = TypeVar("T")

_ALONE = ContextVar("alone", default=False)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Work as a single process for a while, so that one process can do it without the others."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    size: int = 1

    @staticmethod
    def current() -> "Processes":
        if not _ALONE.get() and distributed.is_available() and distributed.is_initialized():
            return Processes(distributed.get_rank(), distributed.get_world_size())
        return Processes()

    @staticmethod
    def join(*, cuda: bool) -> None:
        """Under `torchrun`, start the process group unless the user has. It then lasts as long as the process."""
        launched = "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1
        if launched and distributed.is_available() and not distributed.is_initialized():
            if cuda:
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            distributed.init_process_group("nccl" if cuda else "gloo")
            atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())

    def team(self, workers: int = 0) -> Team:
        """These processes, as they share the passes of a judgement."""
        return Team(self.rank, self.size, self.gather, workers)

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over processes, in place. Pass sums and counts: a mean of means is wrong for unequal shards."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def largest(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor

    def mean(self, tensor: Tensor) -> Tensor:
        return self.total(tensor).div_(self.size) if self.size > 1 else tensor

    def level(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite each tensor with its mean over processes, in one exchange."""
        if self.size > 1 and tensors:
            means = self.mean(torch.cat([each.reshape(-1) for each in tensors]))
            for tensor, mean in zip(tensors, means.split([each.numel() for each in tensors]), strict=True):
                tensor.copy_(mean.view_as(tensor))

    def share(self, tensor: Tensor) -> None:
        """Overwrite the tensor with the first process's."""
        if self.size > 1:
            distributed.broadcast(tensor.detach(), src=0)

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def by_first(self, compute: Callable[[], T]) -> T:
        """Let the first process compute a result for all, so that all take the same branch, or all raise."""
        if self.size == 1:
            return compute()
        message: list[Any] = [None, None]
        if self.rank == 0:
            try:
                message[0] = compute()
            except Exception as error:
                message[1] = error
        distributed.broadcast_object_list(message, src=0)
        if message[1] is not None:
            raise message[1]
        return message[0]
