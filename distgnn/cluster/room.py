"""Compares what a run needs on a host with that host's memory, disk and shared memory, before it starts."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from distgnn._system import available_memory
from distgnn._text import size
from distgnn.cluster.placement import Host, HostShare, Placement
from distgnn.errors import RunError
from distgnn.training.workers import TrainerSpec

# Anonymous memory of an idle process of each role, rounded down.
TRAINER_BYTES, PARTITION_BYTES = 150 << 20, 50 << 20


class NoRoom(RunError):
    """One host cannot take its share, though another might. `cpus` is how many it could give."""

    def __init__(self, message: str, host: Host, cpus: float = 0) -> None:
        super().__init__(message)
        self.host, self.cpus = host, cpus


@dataclass(frozen=True)
class Room:
    """Free bytes on one host. `folder` is on the disk that was measured."""

    memory: int
    disk: int
    shared_memory: int
    folder: Path

    @classmethod
    def here(cls, folder: Path) -> "Room":
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        shared = shutil.disk_usage("/dev/shm").free if Path("/dev/shm").exists() else 0
        return cls(available_memory(), shutil.disk_usage(existing).free, shared, folder)


@dataclass(frozen=True)
class Need:
    """Bytes on one host.

    Attributes:
        least_memory: What the processes take however small their batches are.
        memory: An estimate, with batches of the largest likely size and the mapped data.
        disk: What has yet to be shipped.
        scratch: At most this much more for final scoring.
        shared_memory: An estimate of the batches under way.
    """

    least_memory: int = 0
    memory: int = 0
    disk: int = 0
    scratch: int = 0
    shared_memory: int = 0

    @classmethod
    def of(
        cls, spec: TrainerSpec, placement: Placement, share: HostShare, prefetch: int, mapped: int, to_ship: int
    ) -> "Need":
        store = spec.data.store
        batch = _BatchSize.of(spec, trainers=len(placement.ranks))
        row_bytes = 4 * batch.nodes * spec.data.in_dim
        hidden_bytes = 4 * spec.model.hidden
        own_share = len(share.partitions) / len(placement.homes)

        batch_bytes = 4 * batch.edges + 8 * batch.nodes + row_bytes * (1 - own_share)
        under_way = share.trainers * (prefetch + 1) * batch_bytes
        least = share.trainers * TRAINER_BYTES + len(share.partitions) * PARTITION_BYTES
        activations = 0.0
        if spec.train.device == "cpu":
            activations = share.trainers * (row_bytes + 4 * batch.first_layer_nodes * hidden_bytes)
        layers_kept = min(2, len(spec.data.sampler.hops) - 1)
        return cls(
            least_memory=least,
            memory=round(least + activations + under_way + mapped),
            disk=to_ship,
            scratch=round(layers_kept * own_share * store.num_nodes * hidden_bytes),
            shared_memory=round(under_way),
        )


@dataclass(frozen=True)
class _BatchSize:
    """One trainer's batch, if few of its picks coincide. The first layer computes `first_layer_nodes`."""

    nodes: float
    edges: float
    first_layer_nodes: float

    @classmethod
    def of(cls, spec: TrainerSpec, trainers: int) -> "_BatchSize":
        store = spec.data.store
        num_nodes = store.num_nodes
        degree = store.num_edges / max(1, num_nodes)
        nodes = min(spec.train.batch_size, len(store.seeds["train"])) * spec.task.nodes_per_seed / trainers
        edges = targets = 0.0
        for fanout in spec.data.sampler.fanouts:
            targets = min(nodes, num_nodes)
            picked = targets * (degree if fanout < 0 else min(fanout, degree))
            nodes = min(targets + picked, num_nodes)
            edges += picked
        return cls(nodes, edges, first_layer_nodes=targets)


def check_room(host: Host, need: Need, room: Room) -> list[str]:
    """Raise where the run cannot work, and return warnings where it may be slow or fail later."""
    name = f"Host {host.address}"
    if need.least_memory > room.memory:
        raise NoRoom(
            f"{name} has {size(room.memory)} of memory free, within its container's limit, and its workers need at "
            f"least {size(need.least_memory)}. Give it more, or lower cluster.trainers and cluster.partitions.",
            host,
        )
    if need.disk > room.disk:
        raise NoRoom(
            f"{name} needs {size(need.disk)} for its partitions in {room.folder}, which has {size(room.disk)} free. "
            "Make room, set data.cache to a larger disk, add hosts, or set train.feature_precision=float16.",
            host,
        )
    warnings = []
    if need.memory > room.memory:
        warnings.append(
            f"{name} has {size(room.memory)} of memory free, and its data and batches take about {size(need.memory)}, "
            "so it will read from its disk while training. More hosts or train.feature_precision=float16 would help."
        )
    if need.disk + need.scratch > room.disk:
        warnings.append(
            f"Final scoring may need {size(need.scratch)} on {name}, whose disk will have "
            f"{size(room.disk - need.disk)} free."
        )
    shared = min(room.shared_memory, host.object_store or room.shared_memory)
    if need.shared_memory > shared:
        warnings.append(
            f"Batches under way take about {size(need.shared_memory)} on {name}, where /dev/shm and Ray's object store "
            f"offer {size(shared)}, so Ray will use the disk. Enlarge them (--shm-size), or lower cluster.prefetch."
        )
    return warnings
