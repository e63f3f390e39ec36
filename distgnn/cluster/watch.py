"""The driver's waits. Ray does not notice a frozen actor, so each is pinged for as long as the driver waits."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import ray

from distgnn._console import PLAIN_SECONDS, say
from distgnn.cluster.actors import Actor, Status
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.private_ray import check_daemons
from distgnn.cluster.remote import POLL_SECONDS, Remote, explain
from distgnn.errors import DistGNNError, WorkerLost

A = TypeVar("A", bound=Actor, covariant=True)
T = TypeVar("T")

PING_SECONDS = 1.0


@dataclass(eq=False)
class Watched(Generic[A]):
    """An actor, and what the driver knows of it.

    Attributes:
        vital: Whether its loss ends waits for other actors too.
        loss: Why it is gone, if it is.
        slow_call: Work that may hold its interpreter for long, during which pings may be late.
        silence: Seconds for which its latest ping has gone unanswered.
        reports: How often it has reported progress.
    """

    name: str
    remote: Remote[A]
    host_id: str
    vital: bool = True
    loss: DistGNNError | None = None
    has_answered: bool = False
    slow_call: Future[Any] | None = None
    ping: Future[Status] | None = None
    pinged_at: float = -math.inf
    silence: float = 0.0
    reports: int = 0
    output_files: list[Path] = field(default_factory=list)


class Watch:
    """A timeout is for a stretch without progress: it starts again whenever any actor reports some."""

    def __init__(self, config: ClusterConfig) -> None:
        self._config = config
        self._actors: list[Watched[Actor]] = []
        self._stalled_seconds = 0.0
        self._note_due = math.inf

    def add(self, actor: Watched[A]) -> Watched[A]:
        self._actors.append(actor)
        return actor

    def kill(self, actor: Watched[Actor]) -> None:
        self._actors.remove(actor)
        with contextlib.suppress(ray.exceptions.RayError):
            ray.kill(actor.remote.handle)

    def results(self, calls: Mapping[Watched[A], Future[T]], timeout: float = math.inf, slow: bool = False) -> list[T]:
        """Raise as soon as any call fails or a vital actor is lost: the other calls may wait for it forever.

        `slow` is for work that may hold an interpreter for long.
        """
        if slow:
            for actor, call in calls.items():
                actor.slow_call = call

        def all_succeeded() -> bool:
            done = {actor: call.exception() for actor, call in calls.items() if call.done()}
            errors = [explain(actor.name, error) for actor, error in done.items() if error is not None]
            errors += [actor.loss for actor in self._actors if actor.loss and (actor.vital or actor in calls)]
            if errors:
                check_daemons()
                # A user's error comes before the losses that it causes.
                causes = [error for error in errors if not isinstance(error, WorkerLost)]
                raise (causes or errors)[0]
            return len(done) == len(calls)

        if not self._wait(calls.values(), all_succeeded, timeout):
            late = ", ".join(actor.name for actor, call in calls.items() if not call.done())
            raise WorkerLost(
                f"No result or progress from {late} within {timeout:g} s: the link between two hosts is cut, or the "
                "work needs a longer cluster.timeout."
            )
        return [call.result() for call in calls.values()]

    def result(self, actor: Watched[A], call: Future[T], timeout: float = math.inf, slow: bool = False) -> T:
        return self.results({actor: call}, timeout, slow)[0]

    def survivors(self, calls: Mapping[Watched[A], Future[T]], timeout: float) -> dict[Watched[A], T]:
        """Return the results that come in time. The other actors count as lost."""
        self._wait(calls.values(), lambda: all(call.done() or actor.loss for actor, call in calls.items()), timeout)
        results = {}
        for actor, call in calls.items():
            if actor.loss is not None:
                continue
            if not call.done():
                actor.loss = WorkerLost(f"No answer from {actor.name}.")
            elif (error := call.exception()) is not None:
                actor.loss = explain(actor.name, error)
            else:
                results[actor] = call.result()
        return results

    def poll(self, seconds: float = 0.0) -> None:
        """Take in the pings' answers and send new ones. `seconds` have passed in waiting since the last poll."""
        check_daemons()
        for actor in self._actors:
            if actor.ping is not None and actor.ping.done():
                self._take_answer(actor, actor.ping)
            if actor.loss is not None:
                continue
            if actor.ping is not None:
                self._count_silence(actor, seconds)
            elif time.monotonic() - actor.pinged_at > PING_SECONDS:
                actor.ping = actor.remote.start(Actor.ping)
                actor.pinged_at = time.monotonic()

    def _take_answer(self, actor: Watched[Actor], ping: Future[Status]) -> None:
        actor.ping = None
        if (error := ping.exception()) is not None:
            actor.loss = actor.loss or explain(actor.name, error)
            return
        status = ping.result()
        actor.has_answered = True
        actor.silence = 0.0
        actor.output_files = status.output_files
        for line in status.lines:
            say(line)
        if status.progress.number != actor.reports:
            actor.reports = status.progress.number
            self._stalled_seconds = 0.0
            if time.monotonic() > self._note_due:
                say(f"{actor.name}: {status.progress.note}")
                self._note_due = time.monotonic() + PLAIN_SECONDS

    def _count_silence(self, actor: Watched[Actor], seconds: float) -> None:
        actor.silence += seconds
        if actor.slow_call is not None and actor.slow_call.done():
            actor.slow_call = None
            actor.silence = 0.0
        should_be_prompt = actor.has_answered and actor.slow_call is None
        limit = self._config.heartbeat_timeout if should_be_prompt else self._config.start_timeout
        if actor.silence > limit:
            actor.loss = WorkerLost(f"No answer from {actor.name} for {limit:g} s: it is frozen, or cut off.")

    def _wait(self, calls: Iterable[Future[Any]], is_over: Callable[[], bool], timeout: float) -> bool:
        """Return whether it was over in time."""
        self._stalled_seconds = 0.0
        self._note_due = time.monotonic() + PLAIN_SECONDS
        self.poll()
        while not is_over():
            if self._stalled_seconds > timeout:
                return False
            started = time.monotonic()
            futures.wait([call for call in calls if not call.done()], POLL_SECONDS, futures.FIRST_EXCEPTION)
            # Time for which this process was itself frozen counts against nobody.
            seconds = min(time.monotonic() - started, 5 * POLL_SECONDS)
            self._stalled_seconds += seconds
            self.poll(seconds)
        return True
