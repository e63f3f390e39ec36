"""Ray hosts on one machine, each in network, mount and process namespaces of its own. This needs root and iproute2.

The hosts are joined by a bridge in a further namespace, and have no route out. Each sees its own files at `Lab.private`
and its own /dev/shm. All of it ends with this process.
"""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import psutil

MTU = 65000  # few, large frames keep a delayed link cheap
SHARING_CORES = {"RAY_worker_niceness": "0", "OMP_WAIT_POLICY": "passive"}  # for more processes than cores
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin", "/sbin"])


def unavailable() -> str | None:
    """Why no lab can be built here."""
    if not all(shutil.which(program, path=PATH) for program in ("ip", "unshare", "nsenter")):
        return "several hosts need iproute2 and util-linux"
    trial = subprocess.run(
        ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"], capture_output=True
    )
    return "several hosts need the right to make namespaces" if trial.returncode else None


def until(done: Callable[[], Any], seconds: float, what: Callable[[], str]) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := done()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"after {seconds:g} s: {what()}")
        time.sleep(0.05)
    return result


class Box:
    """A set of namespaces. Killing its first process kills all others in it at once."""

    def __init__(self, env: Mapping[str, str]) -> None:
        flags = "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"
        command = ["unshare", *flags, "bash", "-c", "echo; read"]
        self._holder = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self._holder.stdout.readline()
        (self._first,) = self._holder.children()
        self.pid, self.env = self._first.pid, dict(env)
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--pid", "--wd=."]
        self._started: list[psutil.Popen] = []
        self.run("ip link set lo up")

    def run(self, script: str) -> None:
        subprocess.run([*self.prefix, "sh", "-ec", script], env=self.env, check=True, timeout=60)

    def start(self, command: list[Any], log: Path, **options: Any) -> psutil.Popen:
        with log.open("ab") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            self._started.append(psutil.Popen([*self.prefix, *map(str, command)], env=self.env, **streams | options))
        return self._started[-1]

    def path(self, inside: Path | str) -> Path:
        """How this process reaches a file as the box sees it."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def processes(self, title: str) -> list[psutil.Process]:
        found = []
        for parent in (self._first, *self._started):
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in parent.children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        if title in " ".join(process.cmdline()):
                            found.append(process)
        return found

    def kill(self) -> None:
        for process in (self._first, *self._started):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for process in (*self._started, self._holder):
            process.wait(60)


class Node(Box):
    address: str
    link: str  # its port on the bridge


class Lab:
    """`delay_ms` is added to each direction of each host's link. With `disk_mb`, private folders are that large."""

    SWITCH = "10.77.0.254"

    def __init__(self, delay_ms: float = 0, disk_mb: int | None = None, store_mb: int = 200) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="lab", dir="/tmp"))  # short, for Ray's sockets
        self.private, self._ray = self.folder / "private", self.folder / "ray"
        for path in (self.private, self._ray):
            path.mkdir()
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}\n")  # or Ray probes cloud metadata addresses
        self.env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | {
            "PATH": PATH,
            "HOME": str(self.folder),
            "XDG_CACHE_HOME": str(self.private),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "AWS_EC2_METADATA_DISABLED": "true",
            "PYTHONUNBUFFERED": "1",
            "FAULT_FOLDER": str(self.folder),  # see failing_reductions.py
            **SHARING_CORES,
        }
        self.nodes: list[Node] = []
        self._delay_ms, self._disk_mb, self._store_mb, self._made = delay_ms, disk_mb, store_mb, 0
        self.switch = Box(self.env)
        self.switch.run(
            f"ip link add bridge mtu {MTU} type bridge; ip addr add {self.SWITCH}/24 dev bridge; ip link set bridge up"
        )

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *_: object) -> None:
        for box in (*self.nodes, self.switch):
            box.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def head(self) -> Node:
        return self.nodes[0]

    def add(self, cpus: int, dashboard: bool = False) -> Node:
        """Start a host with an empty disk, and return once it has joined. The first is the head."""
        self._made += 1
        node, own, log = Node(self.env), self.folder / f"host{self._made}", self.folder / f"host{self._made}.log"
        node.address, node.link = f"10.77.0.{self._made}", f"port{self._made}"
        self.nodes.append(node)
        disk = f"-t tmpfs -o size={self._disk_mb}m disk" if self._disk_mb else f"--bind {own}/private"
        node.run(
            f"mkdir -p {own}/private {own}/ray; mount {disk} {self.private}; mount --bind {own}/ray {self._ray}; "
            "mount -t tmpfs shm /dev/shm"
        )
        self._connect(node)
        role = [
            "--head",
            f"--temp-dir={self._ray}",
            f"--include-dashboard={dashboard}",
            f"--dashboard-host={node.address}",
        ]
        options = [
            f"--node-ip-address={node.address}",
            f"--num-cpus={cpus}",
            f"--object-store-memory={self._store_mb << 20}",
        ]
        joining = [f"--address={self.head.address}:6379"]
        ray = node.start(["ray", "start", "--block", *options, *(role if node is self.head else joining)], log)
        until(lambda: "Ray runtime started" in log.read_text() or ray.poll() is not None, 180, log.read_text)
        assert ray.poll() is None, log.read_text()
        return node

    def remove(self, node: Node) -> None:
        """As a power cut would."""
        self.cut(node)
        node.kill()
        self.nodes.remove(node)

    def cut(self, node: Node) -> None:
        """Packets to and from the host vanish, with no error to either side."""
        self.switch.run(f"ip link set {node.link} nomaster")

    def mend(self, node: Node) -> None:
        self.switch.run(f"ip link set {node.link} master bridge")

    def _connect(self, node: Node) -> None:
        far = f"far{self._made}"
        if self._delay_ms:
            log = self.folder / f"{far}.log"
            self.switch.start(
                [sys.executable, Path(__file__).with_name("delay_line.py"), node.link, far, self._delay_ms], log
            )
            until(lambda: "ready" in log.read_text(), 60, log.read_text)
        else:
            self.switch.run(f"ip link add {node.link} type veth peer name {far}")
        # Without the switch's own process namespace, in which the host's pid means nothing.
        moving = ["nsenter", f"--target={self.switch.pid}", "--net", "ip", "link", "set", far, "netns", str(node.pid)]
        subprocess.run(moving, env=self.env, check=True)
        self.switch.run(f"ip link set {node.link} mtu {MTU} master bridge up")
        node.run(f"ip addr add {node.address}/24 dev {far}; ip link set {far} mtu {MTU} txqueuelen 10000 up")
