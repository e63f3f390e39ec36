import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml

from distgnn import open_ray
from tests.support import ROOT, SMALL


class Command:
    """`scripts/train.py` in a session of its own, with a record of the processes seen below it."""

    def __init__(self, folder, *settings, env=None):
        self.run_dir, self._log, self.seen = folder / "run", folder / "output.txt", set()
        (folder / "small.yaml").write_text(yaml.dump(SMALL | {"cluster.mode": "ray", "run.dir": str(self.run_dir)}))
        self._shared_before = set(Path("/dev/shm").iterdir())
        with self._log.open("w") as log:
            command = [sys.executable, ROOT / "scripts" / "train.py", "config=small.yaml", *settings]
            self.process = psutil.Popen(
                command,
                cwd=folder,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
            )

    @property
    def output(self):
        return self._log.read_text()

    def until(self, done, seconds=120):
        deadline = time.monotonic() + seconds
        while not done():
            with contextlib.suppress(psutil.NoSuchProcess):
                self.seen.update(self.process.children(recursive=True))
            assert time.monotonic() < deadline, self.output
            time.sleep(0.05)

    def until_step(self, step):
        metrics = self.run_dir / "metrics.jsonl"
        self.until(
            lambda: self.process.poll() is not None or (metrics.exists() and f'"step": {step},' in metrics.read_text())
        )
        assert self.process.poll() is None, self.output

    def wait(self):
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def actors(self, name):
        return [process for process in self.alive() if f"ray::{name}" in " ".join(process.cmdline())]

    def alive(self):
        found = []
        for process in self.seen:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def leftovers(self):
        return self.alive() + sorted(set(Path("/dev/shm").iterdir()) - self._shared_before)


@pytest.fixture(scope="module")
def shared_ray():
    with open_ray():
        yield


@pytest.fixture
def command(tmp_path):
    started = []

    def start(*settings, **options):
        started.append(Command(tmp_path, *settings, **options))
        return started[-1]

    yield start
    for each in started:
        for process in [each.process, *each.alive()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
