"""What workers print, including torch's and NCCL's native code. Ray keeps it in files on their hosts."""

import os
from contextlib import suppress
from pathlib import Path

TAIL_BYTES = 16 << 10


def own_output_files() -> list[Path]:
    """The files that this process's standard output and standard error go to."""
    files = [Path(f"/proc/self/fd/{descriptor}").resolve() for descriptor in (1, 2)]
    return [file for file in dict.fromkeys(files) if file.is_file()]


def tail_of(files: list[Path]) -> str:
    """The last lines of each file. They outlast the process that wrote them."""
    lines = []
    for path in files:
        with suppress(OSError), path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - TAIL_BYTES))
            lines += file.read(TAIL_BYTES).decode(errors="replace").splitlines()
    rays_own = (":job_id:", ":actor_name:", ":task_name:")
    return "\n".join(line for line in lines if not line.startswith(rays_own))
