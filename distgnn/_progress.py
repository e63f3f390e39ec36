"""Signs of life from long work. On Ray the driver reads them with each ping, and each restarts its deadline."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple


class Report(NamedTuple):
    """How many reports this process has made, and the text of the latest."""

    number: int
    note: str


@dataclass(eq=False)
class _BusyThread:
    """`clock` counts the thread's processor time, which was `seconds` when last looked at."""

    note: str
    clock: int
    seconds: float = 0.0


_latest = Report(0, "")
_busy_threads: list[_BusyThread] = []
_busy_lock = threading.Lock()  # a thread's clock cannot be read once it has ended


def report_progress(note: str) -> None:
    """Call this from any thread after each piece of work that grows with the data, such as "pinning features, 40%"."""
    global _latest
    _latest = Report(_latest.number + 1, note)


@contextmanager
def reporting_while_busy(note: str) -> Iterator[None]:
    """For long work that is not done in pieces, such as a native call. It makes progress while its thread computes."""
    thread = _BusyThread(note, time.pthread_getcpuclockid(threading.get_ident()))
    with _busy_lock:
        _busy_threads.append(thread)
    try:
        yield
    finally:
        with _busy_lock:
            _busy_threads.remove(thread)


def latest_report() -> Report:
    with _busy_lock:
        for thread in _busy_threads:
            seconds = time.clock_gettime(thread.clock)
            if seconds > thread.seconds:
                thread.seconds = seconds
                report_progress(thread.note)
    return _latest
