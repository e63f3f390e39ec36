"""Every use of a name that Ray does not publish. pyproject.toml caps Ray at the version that these were tested with.

Each function imports what it needs, so that a name which has moved breaks only the work that uses it.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from subprocess import list2cmdline
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient


def in_job() -> bool:
    """Whether Ray's job server started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def job_client(address: str, adjust: Callable[[dict[str, Any]], None]) -> "JobSubmissionClient":
    """A quiet client, which first lets `adjust` change the keyword arguments of each call to `requests`."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            adjust(options)
            return super()._do_request(*arguments, **options)

    client = Client(address)
    for module in ("dashboard.modules.dashboard_sdk", "_private.runtime_env.packaging"):
        logging.getLogger(f"ray.{module}").setLevel(logging.WARNING)
    return client


def free_cpus(node_id: str) -> float:
    """The public state API has this too, but needs the dashboard."""
    from ray._private.state import available_resources_per_node

    return available_resources_per_node().get(node_id, {}).get("CPU", 0)


def leave_out_services() -> None:
    """Make `ray.init` start no autoscaler, log relay, dashboard or dashboard agent. They take most of its time."""
    from ray._private import node, services

    def do_nothing(*args: object, **kwargs: object) -> None:
        pass

    for name in ("start_monitor", "start_api_server", "start_log_monitor"):
        setattr(node.Node, name, do_nothing)

    start_process = services.start_ray_process

    def start(command: list[str], process_type: str, *args: Any, **kwargs: Any) -> Any:
        if process_type == "raylet":
            command = _lean_raylet(command)
        return start_process(command, process_type, *args, **kwargs)

    services.start_ray_process = start


def _lean_raylet(command: list[str]) -> list[str]:
    """The raylet's command, with a stand-in for its dashboard agent and with our launchers for its other children."""
    raylet: Any = import_module("ray._raylet")
    options = dict(word.split("=", 1) for word in command if word.startswith("--") and "=" in word)
    folder, node_id = options["--session_dir"], options["--node_id"]

    # The raylet waits for its agents' ports, of which -1 says that there is none, and ends if an agent does.
    for name in (
        raylet.METRICS_AGENT_PORT_NAME,
        raylet.METRICS_EXPORT_PORT_NAME,
        raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    ):
        raylet.persist_port(folder, node_id, name, -1)
    port_file = Path(folder, raylet.get_port_filename(node_id, raylet.RUNTIME_ENV_AGENT_PORT_NAME))
    agent_launcher = _script("launch_agent.py", str(port_file), options["--node_ip_address"])
    changed = {
        "--dashboard_agent_command": 'sh -c "read line"',  # from a pipe that closes with the raylet
        "--runtime_env_agent_command": f"{agent_launcher} {options['--runtime_env_agent_command']}",
        "--python_worker_command": f"{_script('launch_worker.py')} {options['--python_worker_command']}",
    }
    kept = [word for word in command if word.partition("=")[0] not in changed]
    return [*kept, *(f"{name}={value}" for name, value in changed.items())]


def _script(name: str, *arguments: str) -> str:
    """The command for a script of this folder that needs only the standard library, quoted as Ray quotes."""
    return list2cmdline([sys.executable, "-I", "-S", str(Path(__file__).with_name(name)), *arguments])


def keep_replica_on_loopback() -> None:
    """Call this in the constructor of a Ray Serve deployment. Its replica otherwise opens a port on every interface.

    That port is for calls between deployments by gRPC, which are off by default.
    """
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))


def forget_token() -> None:
    """Make Ray read its token from the environment again."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def notices_diverted(take: Callable[[str], None]) -> Iterator[None]:
    """Ray prints a notice on each process that dies to standard output, with pages of its log. Hand those to `take`."""
    from ray._private import worker

    def divert(data: dict[str, Any], ignore_prefix: bool) -> None:
        take("\n".join(data["lines"]))

    usual = worker.print_to_stdstream
    worker.print_to_stdstream = divert
    try:
        yield
    finally:
        worker.print_to_stdstream = usual


@contextmanager
def loopback_only() -> Iterator[None]:
    """What RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 does, for a process that has imported Ray already."""
    from ray._private import ray_constants

    usual = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = usual
