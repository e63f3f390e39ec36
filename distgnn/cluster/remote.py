"""Typed calls to Ray's actors, and telling a lost worker from an error in a living one."""

import math
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Event
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ray.exceptions import RayError, RaySystemError, RayTaskError, RuntimeEnvSetupError

from distgnn.errors import DistGNNError, RunError, WorkerLost

A = TypeVar("A", covariant=True)
P = ParamSpec("P")
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

# How often a wait looks whether it should give up.
POLL_SECONDS = 0.2

# Each actor's threads besides its main one. Pings and other hosts' requests never queue behind work that waits.
THREAD_POOLS = {"control": 2, "serve": 4, "sample": 16}

_pool_of: dict[Callable[..., Any], str] = {}


def in_pool(name: str) -> Callable[[Method], Method]:
    """Have an actor's method run in one of the THREAD_POOLS. Other methods run one at a time, in order."""

    def register(method: Method) -> Method:
        _pool_of[method] = name
        return method

    return register


class Remote(Generic[A]):
    """A handle on an `Actor` of class A. It can be sent to other actors."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def start(self, method: Callable[Concatenate[A, P], T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """As in `agent.start(HostAgent.look, store_spec)`."""
        run = self.handle.run
        if method in _pool_of:
            run = run.options(concurrency_group=_pool_of[method])
        return run.remote(method, args, kwargs).future()


class ForeignError(Exception):
    """Stands in for an exception that is not ours. Its text is that one's traceback."""


@contextmanager
def sendable_errors() -> Iterator[None]:
    """Let only our own exceptions leave an actor, and others as text.

    Ray reports one that it cannot pickle, or a SystemExit, as if the actor had died.
    """
    try:
        yield
    except BaseException as error:
        if isinstance(error, DistGNNError) and type(error).__module__.startswith("distgnn."):
            raise
        text = traceback.format_exc().rstrip()
        raise ForeignError(text.encode(errors="backslashreplace").decode()) from None


def explain(name: str, error: BaseException) -> DistGNNError:
    """The error to raise for one that a call to the actor `name` ended with."""
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, DistGNNError):
        return cause
    if isinstance(cause, ForeignError):
        return RunError(f"{name} failed:\n{cause}")
    if not isinstance(cause, RayError) or isinstance(cause, RaySystemError | RuntimeEnvSetupError):
        return RunError(f"{name} failed:\n{error}")
    if getattr(error, "actor_init_failed", False):
        return RunError(f"{name} could not start. Is distgnn installed on its host?\n{error}")
    return WorkerLost(
        f"The process of {name} died or cannot be reached: it was killed, ran out of memory, or lost its host."
    )


def result_of(call: Future[T], name: str, halted: Event, timeout: float = math.inf) -> T:
    """For a worker that waits for another. It needs no timeout where the driver has one, and then halts the worker."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            error = call.exception(POLL_SECONDS)
        except TimeoutError:
            if halted.is_set() or time.monotonic() > deadline:
                raise WorkerLost(f"The wait for {name} was given up.") from None
            continue
        if error is not None:
            raise explain(name, error) from None
        return call.result()
