"""Errors on their way from an actor, and the driver's deadlines. No Ray is started."""

import threading
import time
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
import torch.distributed as dist
from ray import cloudpickle
from ray.exceptions import ActorDiedError, RayTaskError

from distgnn._progress import latest_report, report_progress
from distgnn.cluster import watch
from distgnn.cluster.actors import Actor, DriverEnvironment, TrainerActor
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.output import TAIL_BYTES, tail_of
from distgnn.cluster.remote import explain
from distgnn.errors import DataError, RunError, WorkerLost
from distgnn.graph.derived import Derived

HERE = DriverEnvironment(home=None, path=[])


class HoldsALock(Exception):
    def __init__(self, what, step):
        super().__init__(f"{what} at step {step}")
        self.lock = threading.Lock()


class UsersDataError(DataError):
    def __init__(self, what, row):
        super().__init__(f"{what} in row {row}")


def as_the_driver_sees(error):
    def fail(trainer):
        raise error

    actor = TrainerActor(HERE)
    actor._trainer = object()
    try:
        actor.run(TrainerActor.call, (fail,), {})
    except Exception as sent:
        return explain("trainer 1", RayTaskError("run", "", cloudpickle.loads(cloudpickle.dumps(sent))))


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [
        (HoldsALock("a stale table", 7), RunError, "HoldsALock: a stale table at step 7"),
        (UsersDataError("no price", 3), RunError, "no price in row 3"),
        (SystemExit("nothing left to do"), RunError, "SystemExit: nothing left to do"),
        (ValueError("the file caf\udce9"), RunError, r"the file caf\udce9"),
        (ActorDiedError(), RunError, "ActorDiedError"),  # of an actor of the user's own
        (DataError("a damaged store"), DataError, "a damaged store"),
        (dist.DistBackendError("remote process exited"), WorkerLost, "remote process exited"),
        (dist.DistNetworkError("connection reset"), WorkerLost, "connection reset"),
        (RuntimeError("NCCL Error 2: unhandled system error"), WorkerLost, "unhandled system error"),
        (dist.DistBackendError("Cuda failure 2 'out of memory'"), RunError, "out of memory"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_workers_exception_keeps_its_message_and_only_a_peers_is_a_loss(error, kind, text):
    seen = as_the_driver_sees(error)
    assert type(seen) is kind
    assert text in str(seen)


class InThisProcess:
    def __init__(self):
        self._actor = Actor(HERE)

    def start(self, method, *arguments):
        call = Future()
        call.set_result(method(self._actor, *arguments))
        return call


def load_for_1000_seconds(monkeypatch, reports_until):
    """On a clock that moves only when the driver waits. Progress is reported every 100 s."""
    call, clock = Future(), SimpleNamespace(seconds=0)

    def wait_a_second(*_):
        clock.seconds += 1
        if clock.seconds % 100 == 0 and clock.seconds <= reports_until:
            report_progress(f"pinning features, {clock.seconds // 10}%")
        if clock.seconds == 1000:
            call.set_result("loaded")

    monkeypatch.setattr(watch, "futures", SimpleNamespace(wait=wait_a_second, FIRST_EXCEPTION=None))
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    driver = watch.Watch(ClusterConfig())
    actor = driver.add(watch.Watched("trainer 0", InThisProcess(), "host"))
    try:
        return driver.result(actor, call, timeout=300), clock.seconds
    except WorkerLost as loss:
        return str(loss), clock.seconds


def test_a_deadline_counts_from_the_latest_progress(monkeypatch, capsys):
    assert load_for_1000_seconds(monkeypatch, reports_until=1000) == ("loaded", 1000)
    assert "trainer 0: pinning features, 40%" in capsys.readouterr().err
    message, seconds = load_for_1000_seconds(monkeypatch, reports_until=400)
    assert "No result or progress from trainer 0 within 300 s" in message
    assert 700 < seconds < 710


@pytest.mark.parametrize("on_disk", [False, True])
def test_building_an_index_makes_progress_only_while_its_thread_computes(tmp_path, on_disk):
    is_stuck, goes_on, numbers = threading.Event(), threading.Event(), []

    def build():
        for _ in range(3):
            busy_until = time.thread_time() + 0.02
            while time.thread_time() < busy_until:
                pass
            numbers.append(latest_report().number)
        is_stuck.set()
        goes_on.wait()
        return {"words": np.arange(3)}

    thread = threading.Thread(target=Derived(tmp_path if on_disk else None).get, args=(("index-v2",), build))
    thread.start()
    try:
        is_stuck.wait()
        assert numbers[0] < numbers[1] < numbers[2]
        assert "index-v2" in latest_report().note
        assert any(is_quiet() for _ in range(100))  # once the thread has gone to sleep
    finally:
        goes_on.set()
        thread.join()
    assert is_quiet()


def is_quiet():
    before = latest_report()
    time.sleep(0.01)
    return latest_report() == before


def test_an_actor_that_fails_where_others_may_go_on_is_dropped_with_its_message():
    driver, call = watch.Watch(ClusterConfig()), Future()
    agent = driver.add(watch.Watched("the agent", InThisProcess(), "host"))
    call.set_exception(RayTaskError("run", "", DataError("the bucket is not yours")))
    assert driver.survivors({agent: call}, timeout=1) == {}
    assert str(agent.loss) == "the bucket is not yours"


def test_the_tail_of_a_workers_output_is_bounded_and_takes_any_bytes(tmp_path):
    (tmp_path / "out").write_bytes(b"chatter\n" * TAIL_BYTES + b":actor_name:TrainerActor\nlast \xff words\n")
    tail = tail_of([tmp_path / "gone", tmp_path / "out"])
    assert tail.endswith("chatter\nlast \ufffd words")
    assert len(tail) <= TAIL_BYTES
