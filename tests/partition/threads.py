"""Workers whose trainers are threads on `Hosts`, joined by real gloo, with faults at scripted points."""

import os
import uuid
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import replace
from threading import Event, Lock

import torch.distributed as dist

from distgnn.errors import WorkerLost
from distgnn.training.group import Group
from distgnn.training.trainer import Trainer
from distgnn.training.worker_group import Workers
from tests.partition.hosts import Hosts, Near


class ThreadWorkers(Workers):
    """`shapes` has, for each regrouping in turn, the partitions' hosts and the trainers'. The last one stays.

    `fault(rank, trainer)` is called after each reduction, and kills that trainer by raising WorkerLost.
    """

    def __init__(self, spec, folder, shapes, fault=None, **shipments):
        self._shipments = shipments  # options of `Hosts`
        self._spec, self._folder, self._shapes, self._fault = spec, folder, list(shapes), fault
        self._trainers, self._calls, self._halted, self.groups = [], [], Event(), 0

    def regroup(self):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        (homes, ranks), folder = self._shapes[min(self.groups, len(self._shapes) - 1)], self._folder / uuid.uuid4().hex
        self._hosts = Hosts(self._spec.data, folder, homes, hosts=max(*homes, *ranks) + 1, **self._shipments)
        self._halted, self._dead, self.groups = Event(), set(), self.groups + 1
        meeting, building = dist.HashStore(), Lock()

        def build(rank):
            group, host = Group(rank, ranks), ranks[rank]
            group.join(meeting, 60, False, self._halted)
            reduce = group._run

            def reduce_and_fail(*arguments):
                reduce(*arguments)
                try:
                    self._fault and self._fault(rank, self._trainers[rank])
                except WorkerLost:
                    self._dead.add(rank)
                    raise

            group._run = reduce_and_fail
            with building:  # threads share torch's generator
                spec = replace(self._spec, data=self._hosts.specs[host])
                return Trainer(spec, Near(self._hosts, host), group, 1, folder / f"host{host}")

        self._trainers = self._on_all(build, len(ranks))

    def on_trainers(self, call, loading=False):
        return self._on_all(lambda rank: call(self._trainers[rank]), len(self._trainers))

    def on_partitions(self, call, loading=False):
        return [call(partition) for partition in self._hosts.partitions.values()]

    def rescue(self):
        wait(self._calls, 0.3)  # so that the others get as far as they can
        self._halted.set()
        assert not wait(self._calls, 30).not_done
        states = [trainer.state(None) for rank, trainer in enumerate(self._trainers) if rank not in self._dead]
        self.steps_at_loss = [state.step for state in states]
        return max(states, key=lambda state: state.step, default=None)

    def can_grow(self):
        return self._fault is None and self.groups < len(self._shapes)

    def _on_all(self, call, count):
        threads = ThreadPoolExecutor(count)
        self._calls = [threads.submit(call, rank) for rank in range(count)]
        threads.shutdown(wait=False)
        for done in wait(self._calls, 120, FIRST_EXCEPTION).done:
            done.result()
        return [call.result(0) for call in self._calls]


def use_threads(monkeypatch, folder, shapes, fault=None):
    """Make `train` use these workers. The list that is returned gets them once they exist."""
    from distgnn.cluster.this_host import ThisHost  # late, as the GPU's tests run without the packages it needs

    made = []

    def workers(self, spec):
        made.append(ThreadWorkers(spec, folder, shapes, fault))
        return nullcontext(made[-1])

    monkeypatch.setattr(ThisHost, "workers", workers)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return made
