"""When a run tries again after losing a worker, and how it puts off SIGTERM until it has a checkpoint.

Recovery is a resume. The surviving trainer with the highest step hands over its state, which becomes a checkpoint, and
a new group of workers starts from it in the surviving processes. Several GPUs go back to the last checkpoint instead,
because a GPU applies a step before its reduction is known to have ended. So do learned vectors, which are lost with
their trainer.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Retries:
    """Allows `limit` losses in a row. One that comes after a further step was saved starts the count again."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._step = -1

    def allow(self, saved_step: int) -> bool:
        if saved_step > self._step:
            self.used = 0
        self.used += 1
        self._step = saved_step
        return self.used <= self.limit


class Termination:
    """Holds back the first SIGTERM, and later hands it to the handler that was there before."""

    def __init__(self) -> None:
        self.requested = False
        self._usual: Any = None

    @contextmanager
    def deferred(self, can_wait: Callable[[], bool]) -> Iterator[None]:
        """A second SIGTERM goes through at once, and so does one that comes while `can_wait` is false."""

        def hold(*_: object) -> None:
            if self.requested or not can_wait():
                self.deliver()
            else:
                self.requested = True

        usual = signal.getsignal(signal.SIGTERM)
        if usual in (None, signal.SIG_IGN) or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._usual = usual
        signal.signal(signal.SIGTERM, hold)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, usual)

    def deliver(self) -> None:
        """This returns only if the program's own handler does."""
        self.requested = False
        signal.signal(signal.SIGTERM, self._usual)
        signal.raise_signal(signal.SIGTERM)
