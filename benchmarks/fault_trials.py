"""One run that faults are aimed at: on a private Ray, or on the hosts of a lab."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmarks.lab import SHARING_CORES, Lab, Node, until

ROOT = Path(__file__).parent.parent
SETTINGS = {
    "data.generate.nodes": 3000,
    "data.generate.edges": 30000,
    "data.generate.features": 12,
    "data.random_edge_seed": 0,
    "model.hidden": 16,
    "sampler.fanouts": "4,3",
    "train.batch_size": 20,
    "train.precision": "float64",
    "train.device": "cpu",
    "optim.lr": 0.001,
    "run.checkpoint_every": 7,
}
STEPS_PER_EPOCH = 30
HANG_SECONDS = 300


class Trial(ABC):
    """`placing` has the settings that the undisturbed run does without. `folder` is the run's, as we can reach it."""

    _trainers: int

    def __init__(
        self, scratch: Path, folder: Path, settings: dict[str, Any], placing: dict[str, Any], seed: int
    ) -> None:
        self.random = random.Random(seed)
        self._folder = folder
        self._settings = SETTINGS | {"train.loss": "benchmarks.failing_reductions:loss"} | settings
        self._placing = {"train.epochs": 10**6} | placing
        self._log = scratch / f"{folder.name}.log"
        self._saved_step = 0
        self._start()

    @abstractmethod
    def _launch(self, command: list[str]) -> psutil.Popen: ...

    @abstractmethod
    def _driver(self) -> psutil.Process: ...

    @abstractmethod
    def _processes(self, title: str) -> list[psutil.Process]:
        """Those of the run's processes that have this in their command line."""

    @abstractmethod
    def _leftovers(self) -> list[Any]:
        """What must be gone once the driver has ended."""

    @abstractmethod
    def restore(self, kind: str) -> None:
        """Undo what the fault has left of the hosts, once the run goes on."""

    def strike(self, kind: str) -> None:
        """Cause one fault, and do what an operator would: make room, run the command again."""
        if kind == "kill trainer":
            self._signal_one("ray::TrainerActor", signal.SIGKILL)
        elif kind == "kill partition":
            self._signal_one("ray::PartitionActor", signal.SIGKILL)
        elif kind == "freeze":
            self._signal_one(self.random.choice(["ray::TrainerActor", "ray::PartitionActor"]), signal.SIGSTOP)
        elif kind == "NCCL error":
            rank = self.random.randrange(self._trainers)
            (self._log.parent / str(rank)).touch()  # see failing_reductions.py
        elif kind in ("kill driver", "kill in checkpoint"):
            driver = self._driver() if kind == "kill driver" else self._driver_stopped_in_checkpoint()
            driver.kill()
            assert self._exit_code() == -signal.SIGKILL, self.output
            self._start()
        else:
            raise ValueError(f"{type(self).__name__} knows no fault {kind!r}")

    @property
    def output(self) -> str:
        return re.sub(r"(?m)^(epoch |training).*\n", "", self._log.read_text())

    @property
    def recoveries(self) -> int:
        return self._log.read_text().count("going on from step")

    def await_recovery(self, count: int) -> None:
        self._until(lambda: self.recoveries >= count)

    def await_progress(self) -> None:
        reached = self._step()
        self._until(lambda: self._step() > reached)
        saved = max(int(path.stem.removeprefix("step-")) for path in self._folder.glob("checkpoints/step-*"))
        assert saved >= self._saved_step, f"a checkpoint was lost\n{self.output}"
        self._saved_step = saved

    def finish(self) -> int:
        """Stop with SIGTERM, run to the end of the next epoch, and compare. Return the number of steps."""
        from distgnn import train

        self._driver().terminate()
        assert self._exit_code() == 143, self.output
        steps = self._step()
        assert (self._folder / f"checkpoints/step-{steps:08}.safetensors").exists(), self.output
        epochs = steps // STEPS_PER_EPOCH + 2
        self._placing["train.epochs"] = epochs
        self._start()
        assert self._exit_code() == 0, self.output
        until(lambda: not self._leftovers(), 60, lambda: f"left behind: {self._leftovers()}")

        with tempfile.TemporaryDirectory() as calm, contextlib.redirect_stderr(None), contextlib.redirect_stdout(None):
            local = {"cluster.mode": "local", "run.dir": f"{calm}/run", "data.cache": f"{calm}/cache"}
            expected = train(None, self._settings | local | {"train.epochs": epochs}).run_dir
            assert_same_records(self._folder, expected)
        return epochs * STEPS_PER_EPOCH

    def _start(self) -> None:
        words = [f"{key}={value}" for key, value in (self._settings | self._placing).items()]
        self._process = self._launch([sys.executable, "-m", "distgnn", "train", *words])

    def _signal_one(self, title: str, number: int) -> None:
        # One that was frozen earlier may linger, though the run has dropped it.
        victims = self._until(lambda: [process for process in self._processes(title) if _is_at_work(process)])
        with contextlib.suppress(psutil.NoSuchProcess):
            self.random.choice(victims).send_signal(number)

    def _until(self, done: Callable[[], Any]) -> Any:
        def check() -> Any:
            assert self._process.poll() is None, f"the run ended\n{self.output[-6000:]}"
            return done()

        return until(check, HANG_SECONDS, lambda: f"a hang\n{self.output[-6000:]}")

    def _exit_code(self) -> int:
        def ended() -> bool:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process.resume()  # nsenter stops when its child does, and does not go on with it
            return self._process.poll() is not None

        until(ended, HANG_SECONDS, lambda: f"a hang\n{self.output[-6000:]}")
        return self._process.returncode

    def _step(self) -> int:
        """The latest that is recorded."""
        try:
            text = (self._folder / "metrics.jsonl").read_text()
        except FileNotFoundError:
            return 0
        return max(map(int, re.findall(r'"step": (\d+),', text[-400:])), default=0)

    def _driver_stopped_in_checkpoint(self) -> psutil.Process:
        driver = self._driver()
        deadline = time.monotonic() + HANG_SECONDS

        def is_writing() -> bool:
            names = os.listdir(self._folder / "checkpoints")  # noqa: PTH208 - which is quicker
            return any(name.endswith(".partial") for name in names)

        while time.monotonic() < deadline:
            if is_writing():
                os.kill(driver.pid, signal.SIGSTOP)
                self._until(lambda: driver.status() == psutil.STATUS_STOPPED)
                if is_writing():
                    return driver
                driver.resume()
        raise TimeoutError("no checkpoint was caught in writing")


class PrivateTrial(Trial):
    """Two trainers and two partitions on the Ray that the command starts. It recovers quickly, and needs no root."""

    def __init__(self, scratch: Path, settings: dict[str, Any], heartbeat: float, seed: int) -> None:
        self._trainers = 2
        self._seen: set[psutil.Process] = set()
        placing = {"run.dir": scratch / "run", "data.cache": scratch / "cache", "cluster.heartbeat_timeout": heartbeat}
        placing |= {"cluster.trainers": self._trainers, "cluster.partitions": 2}
        super().__init__(scratch, scratch / "run", settings, placing, seed)

    def strike(self, kind: str) -> None:
        if kind not in ("kill raylet", "kill GCS"):
            super().strike(kind)
            return
        daemon = kind.removeprefix("kill ")
        self._signal_one("/raylet/raylet " if daemon == "raylet" else "/gcs_server ", signal.SIGKILL)
        assert self._exit_code() == 75, self.output
        assert f"The {daemon} of the private Ray has died" in self.output.rpartition("error: ")[2], self.output
        self._start()

    def restore(self, kind: str) -> None:
        """There is only this host."""

    def close(self) -> None:
        """The private Ray ends with its driver."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.kill()

    def _launch(self, command: list[str]) -> psutil.Popen:
        env = os.environ | SHARING_CORES | {"FAULT_FOLDER": str(self._log.parent)}
        with self._log.open("ab") as log:
            return psutil.Popen(command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _driver(self) -> psutil.Process:
        return self._process

    def _processes(self, title: str) -> list[psutil.Process]:
        found = []
        for process in self._process.children(recursive=True):
            self._seen.add(process)
            with contextlib.suppress(psutil.NoSuchProcess):
                if title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def _leftovers(self) -> list[Any]:
        return [process for process in self._seen if process.is_running()]


class LabTrial(Trial):
    """The driver runs on the lab's head, and every host has a trainer and a partition."""

    def __init__(
        self,
        lab: Lab,
        name: str,
        settings: dict[str, Any],
        heartbeat: float,
        seed: int,
        placing: dict[str, Any] | None = None,
    ) -> None:
        self._lab = lab
        self._hosts = len(lab.nodes)
        self._trainers = len(lab.nodes)
        self._struck: Node | None = None  # a host that is out of service, until `restore` replaces it
        usual = {
            "run.dir": lab.private / name,
            "cluster.address": f"{lab.head.address}:6379",
            "cluster.heartbeat_timeout": heartbeat,
        }
        super().__init__(lab.folder, lab.head.path(lab.private / name), settings, usual | (placing or {}), seed)

    def strike(self, kind: str) -> None:
        worker = self.random.choice(self._lab.nodes[1:])
        if kind == "kill node":
            self._lab.remove(worker)
        elif kind == "cut link":
            self._lab.cut(worker)
            self._struck = worker
        elif kind == "kill raylet":
            (raylet,) = worker.processes("/raylet/raylet ")
            raylet.kill()
            self._struck = worker
        elif kind == "fill disk":
            self._fill_disk(self.random.choice([self._lab.head, worker]))
        else:
            super().strike(kind)

    def restore(self, kind: str) -> None:
        """Bring the cluster back to its size, and see the run grow."""
        if self._struck is not None:
            self._lab.remove(self._struck)
            self._struck = None
        if len(self._lab.nodes) < self._hosts:
            self._lab.add(1)
            self._until(lambda: re.findall(r"cluster: Ray; (\d+ \w+)", self.output)[-1] == f"{self._hosts} hosts")
            self.await_progress()

    def _launch(self, command: list[str]) -> psutil.Popen:
        return self._lab.head.start(command, self._log, cwd=ROOT)

    def _driver(self) -> psutil.Process:
        return self._until(self._process.children)[0]  # of nsenter

    def _processes(self, title: str) -> list[psutil.Process]:
        return [process for node in self._lab.nodes if node is not self._struck for process in node.processes(title)]

    def _leftovers(self) -> list[Any]:
        titles = ("ray::TrainerActor", "ray::PartitionActor", "ray::HostAgent")
        processes = [process for title in titles for process in self._processes(title)]
        return processes + [path for node in self._lab.nodes for path in node.path("/dev/shm").iterdir()]

    def _fill_disk(self, node: Node) -> None:
        filler = node.path(self._lab.private / "filler")
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))
        assert self._exit_code() == 1, self.output
        assert "No space left on device" in self.output.rpartition("error: ")[2], self.output
        filler.unlink()
        self._start()


def _is_at_work(process: psutil.Process) -> bool:
    try:
        return process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def assert_same_records(folder: Path, expected: Path) -> float:
    """Each step once and in order, with losses within 1e-9, and the same scores. Return the largest difference."""
    got, wanted = _records(folder), _records(expected)
    assert [record | {"loss": 0} for record in got] == [record | {"loss": 0} for record in wanted]
    error = max(abs(a["loss"] - b["loss"]) for a, b in zip(got, wanted, strict=True) if "loss" in a)
    assert error <= 1e-9
    assert (folder / "result.json").read_text() == (expected / "result.json").read_text()
    return error


def _records(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
