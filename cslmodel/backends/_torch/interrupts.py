"""Ctrl-C, alone and in a job of several processes."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from .processes import Processes


class Interrupts:
    """A process that left a step on its own would hang the others, so in a job they all stop at the next `check`."""

    def __init__(self, processes: Processes) -> None:
        self._processes, self._pressed = processes, False

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """In a job, the first Ctrl-C is only noted. A second one, or one in a lone process, raises at once."""
        usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if (
            self._processes.size == 1
            or not usual
            or threading.current_thread() is not threading.main_thread()
        ):
            yield
            return
        signal.signal(signal.SIGINT, self._note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def check(self) -> None:
        """Raise in every process if Ctrl-C was pressed in any."""
        if any(self._processes.gather(self._pressed)):
            raise KeyboardInterrupt

    def _note(self, *_: object) -> None:
        if self._pressed:
            raise KeyboardInterrupt
        self._pressed = True
