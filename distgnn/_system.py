"""Cores and memory, as the operating system offers them."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = (CGROUP_ROOT / "cpu.max").read_text().split()
        return max(1, min(cores, math.ceil(int(quota) / int(period))))
    except (OSError, ValueError):  # no cgroup, or a quota of "max"
        return cores


def available_memory() -> int:
    """The bytes that can be taken without swapping, within the container's limit."""

    def numbers(path: str) -> dict[str, int]:
        return {line.split()[0]: int(line.split()[1]) for line in Path(path).read_text().splitlines()}

    available = 1024 * numbers("/proc/meminfo")["MemAvailable:"]
    for folder, limit_file, uses in _memory_cgroups():
        with suppress(OSError, ValueError, KeyError):  # no such cgroup, or a limit of "max"
            limit, used = int((folder / limit_file).read_text()), numbers(f"{folder}/memory.stat")
            available = min(available, limit - sum(used[name] for name in uses))
    return available


def _memory_cgroups() -> Iterator[tuple[Path, str, tuple[str, str]]]:
    """This process's groups and those above them, in either version: the folder, its limit, and what counts as used."""
    if not CGROUPS.exists():
        return
    for line in CGROUPS.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            if controllers == "":
                yield CGROUP_ROOT / group, "memory.max", ("anon", "shmem")
            elif "memory" in controllers.split(","):
                yield CGROUP_ROOT / "memory" / group, "memory.limit_in_bytes", ("total_rss", "total_shmem")


# For a process that calls `keep_freed_memory` off its main thread, whose arena is chosen by then.
ONE_ARENA = {"MALLOC_ARENA_MAX": "1"}


def keep_freed_memory(all_of_it: bool = False) -> None:
    """Make glibc reuse large blocks. Otherwise every large tensor of every step is faulted in afresh.

    It still hands back a free GB at the heap's end, unless `all_of_it`: a step on a whole graph frees several.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "gnu_get_libc_version"):
        m_trim_threshold, m_mmap_max, m_arena_max = -1, -4, -8
        libc.mallopt(m_trim_threshold, -1 if all_of_it else 1 << 30)
        libc.mallopt(m_mmap_max, 0)
        libc.mallopt(m_arena_max, 1)  # a thread's own arena sends blocks over 64 MB to mmap regardless


def release_freed_memory() -> None:
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
