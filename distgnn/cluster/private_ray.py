"""A Ray for this process alone, which uses loopback only. `supervisor.py` starts it and ends it."""

import os
import secrets
import select
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from distgnn._console import say
from distgnn._system import ONE_ARENA, usable_cores
from distgnn.cluster import ray_internals
from distgnn.errors import RunError, Unrecovered

# Ray's sockets lie about 70 characters below its folder, and a socket's path may have 107.
LONGEST_TEMP_PATH = 16

# The processes that Ray cannot do without, by their programs' names.
DAEMON_NAMES = {"gcs_server": "GCS", "raylet": "raylet"}

# Calls to a dead GCS block for a minute, after which Ray ends this process with exit code 1. We end it sooner.
STUCK_SECONDS = 15

# Those of this process's private Ray, while it has one.
_daemons: dict[str, psutil.Process] = {}
_notices: deque[str] = deque(maxlen=8)


@contextmanager
def private_ray(timeout: float, meanwhile: Callable[[], None] = lambda: None) -> Iterator[str]:
    """Call `meanwhile` as it starts, and yield its address.

    On a busy machine Ray may give up on its own agents while they start, so it gets two tries.
    """
    with ExitStack() as stack:
        try:
            address = stack.enter_context(_supervised_ray(timeout, meanwhile))
        except RunError:
            say("Ray failed to start; trying once more")
            address = stack.enter_context(_supervised_ray(timeout, meanwhile))
        yield address


def check_daemons() -> None:
    """Raise if this process has a private Ray that has lost a daemon. No worker can be started or reached then."""
    for name, process in _daemons.items():
        if _has_ended(process):
            raise Unrecovered(_loss_of(name))


def latest_notices() -> list[str]:
    """What the private Ray has said about processes that died, such as that it killed one for lack of memory."""
    return list(_notices)


def _loss_of(name: str) -> str:
    return f"The {name} of the private Ray has died: it was killed, or ran out of memory. Run the command again."


def _has_ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def _supervised_ray(timeout: float, meanwhile: Callable[[], None]) -> Iterator[str]:
    temp = tempfile.gettempdir()
    folder = Path(tempfile.mkdtemp(prefix="distgnn-", dir=temp if len(temp) <= LONGEST_TEMP_PATH else "/tmp"))
    # Without this file in their home, Ray's daemons probe cloud metadata addresses.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray to loopback
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    for_daemons = {
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or str(Path.home() / ".local"),  # `pip install --user`
        "GLOO_SOCKET_IFNAME": "lo",
        "RAY_enable_worker_prestart": "1",  # with the raylet, and not only once a driver connects
        # The raylet often connects to its own object store too early, and would then sleep for a second.
        "RAY_raylet_client_connect_timeout_milliseconds": "50",
        "RAY_raylet_client_num_connect_attempts": "200",
    }
    command = [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py")), str(folder), str(usable_cores())]
    with (folder / "start.log").open("w+") as log:
        supervisor = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | settings | for_daemons | ONE_ARENA,
            start_new_session=True,  # so that Ctrl-C reaches the driver alone, which then shuts down in order
        )
        try:
            meanwhile()
            address = _read_address(supervisor, timeout)
            if not address:
                log.seek(0)
                raise RunError(
                    f"Ray failed to start, or took over {timeout:g} s. "
                    f"cluster.mode=local needs no Ray.\n{log.read()[-2000:]}"
                )
            with _driver_settings(settings), _watching_daemons(psutil.Process(supervisor.pid)):
                yield address
        finally:
            supervisor.communicate(b"\n")


def _read_address(supervisor: subprocess.Popen[bytes], timeout: float) -> str:
    assert supervisor.stdout is not None
    readable, _, _ = select.select([supervisor.stdout], [], [], timeout)
    return supervisor.stdout.readline().decode().strip() if readable else ""


@contextmanager
def _watching_daemons(supervisor: psutil.Process) -> Iterator[None]:
    descendants = supervisor.children(recursive=True)
    for program, name in DAEMON_NAMES.items():
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                if process.name() == program:
                    _daemons[name] = process
    closed = threading.Event()
    if "GCS" in _daemons:
        threading.Thread(target=_exit_if_stuck, args=(_daemons["GCS"], closed), daemon=True).start()
    try:
        with ray_internals.notices_diverted(_notices.append):
            yield
    finally:
        closed.set()
        _daemons.clear()
        _notices.clear()


def _exit_if_stuck(gcs: psutil.Process, closed: threading.Event) -> None:
    """For a main thread that is inside a call to Ray when the GCS dies, and so never reaches `check_daemons`."""
    while not _has_ended(gcs):
        if closed.wait(1):
            return
    if not closed.wait(STUCK_SECONDS):
        say(f"error: {_loss_of('GCS')}")
        os._exit(os.EX_TEMPFAIL)


@contextmanager
def _driver_settings(settings: Mapping[str, str]) -> Iterator[None]:
    """Apply the settings to this process for a while."""
    before = {name: os.environ.get(name) for name in settings}
    with ray_internals.loopback_only():
        os.environ.update(settings)
        ray_internals.forget_token()
        try:
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value
            ray_internals.forget_token()
