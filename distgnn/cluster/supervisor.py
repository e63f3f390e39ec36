"""A script that runs a private Ray, and prints its address. Its arguments are Ray's folder and its number of CPUs.

When its standard input closes, which happens however the driver ends, it kills all of Ray's processes and deletes
the folder. Left to itself, Ray lets two agents linger for a minute after a SIGKILL.
"""

import contextlib
import ctypes
import logging
import os
import select
import shutil
import signal
import sys
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36


def hold_ray(cpus: int, answer: int) -> None:
    import ray

    from distgnn.cluster.ray_internals import leave_out_services

    leave_out_services()
    ray.init(
        address="local",
        num_cpus=cpus,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.WARNING,
    )
    os.write(answer, f"{ray.get_runtime_context().gcs_address}\n".encode())
    while True:
        signal.pause()


def supervise(folder: Path, cpus: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay our descendants
    answer = os.dup(1)  # the driver reads this pipe, so all other output goes to standard error
    os.dup2(2, 1)
    if os.fork() == 0:
        hold_ray(cpus, answer)
    os.close(answer)
    try:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        # The driver writes a byte when it is done, since a process that it forked would keep the pipe open.
        driver = os.getppid()
        while not select.select([0], [], [], 1)[0] and os.getppid() == driver:
            pass
    finally:
        while descendants := psutil.Process().children(recursive=True):
            for process in descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(descendants, timeout=1)
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    supervise(Path(sys.argv[1]), int(sys.argv[2]))
