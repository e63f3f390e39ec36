"""A script that puts off a private Ray's agent for runtime environments, which a run never calls.

Its arguments are the file in which the raylet expects the agent's port, the host's address, and the agent's command.
"""

import os
import select
import socket
import sys
from pathlib import Path


def start_when_called(port_file: Path, host: str, command: list[str]) -> None:
    """The first call is dropped unread, and the raylet repeats it until the agent answers."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # This one never listens. It keeps the port from other processes while the agent starts.
    reservation = socket.socket(family)
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((host, 0))
    reservation.set_inheritable(True)
    port = reservation.getsockname()[1]

    with socket.create_server((host, port), family=family) as listener:
        partial = port_file.with_suffix(".partial")
        partial.write_text(str(port))
        partial.replace(port_file)
        select.select([listener, sys.stdin], [], [])  # the raylet's death closes the latter, and the agent reports it
    os.execv(command[0], [*command, f"--runtime-env-agent-port={port}"])


if __name__ == "__main__":
    start_when_called(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
