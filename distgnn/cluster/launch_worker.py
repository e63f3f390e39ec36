"""A script through which a private Ray starts each worker. Its arguments are Ray's own launcher and that one's.

Ray's launcher imports all of Ray to apply a runtime environment, and then starts a fresh interpreter. Without such an
environment, the worker can start at once.
"""

import os
import sys


def command_for(launcher: str, arguments: list[str]) -> list[str]:
    if any(argument.startswith("--serialized-runtime-env-context") for argument in arguments):
        return [sys.executable, launcher, *arguments]
    return [sys.executable, *(argument for argument in arguments if not argument.startswith("--language="))]


if __name__ == "__main__":
    os.execv(sys.executable, command_for(sys.argv[1], sys.argv[2:]))
