"""One of two trainers of a host, as a process that sees all GPUs: FOLDER STORE RANK DEVICE

It saves four steps' losses. Then the second dies, and the first trains on, to exit with LOST.
On "cpu", the stand-in for CUDA takes the GPU's place.
"""

import json
import os
import sys
from pathlib import Path
from threading import Event

import torch
import torch.distributed as dist

from distgnn.cluster.local import LocalPartitions
from distgnn.errors import WorkerLost
from distgnn.gpu import runtime
from distgnn.graph import Store
from distgnn.ops.cuda import kernel
from distgnn.partition import Partition
from distgnn.training.group import Group
from distgnn.training.trainer import Trainer
from tests.cuda.emulator import Emulator
from tests.gpu.host_runtime import HostRuntime
from tests.gpu.runs import A_THIRD, spec_of

LOST, NCCL_SECONDS = 75, 30


def train(folder, store, rank, device):
    if device.type == "cuda":
        torch.cuda.set_device(device)
    else:
        emulator = Emulator()
        runtime.Runtime, kernel.backend = HostRuntime, lambda: emulator
    spec, group = spec_of(store, cache_gb=A_THIRD, features="uva"), Group(rank, (0, 0))
    group.join(dist.FileStore(str(folder / "meeting"), 2), NCCL_SECONDS, device.type == "cuda", Event())
    trainer = Trainer(spec, LocalPartitions(Partition(spec.data, 0, 1, 1), None), group, 1)
    trainer.load()
    (folder / f"losses{rank}").write_text(json.dumps(trainer.train(1, 4).losses))
    group.barrier()
    if rank == 1:
        os._exit(0)
    trainer.train(5, 6)


if __name__ == "__main__":
    folder, store, rank, device = sys.argv[1:]
    try:
        train(Path(folder), Store.open(store, 0), int(rank), torch.device(device))
    except WorkerLost as loss:
        print(loss, flush=True)
        os._exit(LOST)
