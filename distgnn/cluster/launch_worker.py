"""A script through which a private Ray starts each worker. Its arguments are Ray's own command for that.

That command runs a launcher, which imports all of Ray to apply a runtime environment, and then starts a fresh
interpreter. Without such an environment, the worker can start at once.
"""

import os
import sys


def shortened(command: list[str]) -> list[str]:
    python, _launcher, *arguments = command
    if any(argument.startswith("--serialized-runtime-env-context") for argument in arguments):
        return command
    return [python, *(argument for argument in arguments if not argument.startswith("--language="))]


if __name__ == "__main__":
    os.execv(sys.argv[1], shortened(sys.argv[1:]))
