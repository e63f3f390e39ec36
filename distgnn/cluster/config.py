"""The `cluster` section of a config. None of it changes what a run computes."""

from dataclasses import dataclass

from distgnn.errors import require, require_choice
from distgnn.graph.partitioner import METHODS

MOST_ACTORS = 1024
MOST_SECONDS = 1_000_000


@dataclass
class ClusterConfig:
    mode: str = "ray"
    """`ray`, or `local` for one partition and one trainer in this process."""
    address: str | None = None
    """A running Ray cluster. Default: this job's, one already connected to, or else a private one."""
    partitions: int | None = None
    """Partitions, each with an actor. Default: one per GPU, or one per host."""
    trainers: int | None = None
    """Trainer actors. Default: one per GPU, or on the CPU one per host."""
    partition_cpus: float | None = None
    """CPUs that each partition reserves; it runs that many threads, rounded up. Default: a share of the host."""
    trainer_cpus: float | None = None
    """The same for each trainer. Default: threads for an equal share of all CPUs."""
    hosts: int | None = None
    """The most hosts to use. Default: all that have CPUs, or GPUs when training on them."""
    min_hosts: int = 1
    """With fewer hosts than this, the run waits for more."""
    partitioner: str = "auto"
    """How a graph is split over several hosts: `auto`, `metis`, `stream` or `range`."""
    replicate_graph: bool = False
    """Give every host all edges, so that only feature rows cross the network."""
    cache_gb: float | None = None
    """Size of each host's copy of other hosts' feature rows. Default: a third as many rows as it owns."""
    cache_by: str = "likelihood"
    """Which rows that copy holds: those that its batches will most likely read, or those of highest `degree`."""
    prefetch: int | None = None
    """Batches under way ahead of each trainer. Default: 2, or 3 on several hosts. In local mode on the CPU, the
    sampler takes turns with the trainer instead, unless `cluster.partition_cpus` is set."""
    heartbeat_timeout: float = 30.0
    """Seconds for which a worker may leave a ping unanswered before it counts as frozen or cut off."""
    timeout: float = 300.0
    """Seconds without progress before the workers regroup; at least 120 while starting. It is NCCL's timeout too."""
    max_retries: int = 3
    """How often in a row to regroup after losing workers. A further saved step starts the count again."""
    resource_timeout: float = 30.0
    """Seconds to wait for a running cluster to free or gain the CPUs and GPUs asked for."""
    host_timeout: float = 600.0
    """Seconds to wait for hosts while there are fewer than `cluster.min_hosts`."""

    def batches_ahead(self, hosts: int) -> int:
        return self.prefetch or (3 if hosts > 1 else 2)

    @property
    def start_timeout(self) -> float:
        return max(self.timeout, 120)

    def check(self) -> None:
        require_choice("cluster.mode", self.mode, ["ray", "local"])
        for key in ("partitions", "trainers", "prefetch", "hosts", "min_hosts"):
            value = getattr(self, key)
            require(value is None or 1 <= value <= MOST_ACTORS, f"cluster.{key}", value, f"from 1 to {MOST_ACTORS}")
        for key in ("partition_cpus", "trainer_cpus"):
            value = getattr(self, key)
            valid = value is None or 0.001 <= value < 1 or (1 <= value <= 4096 and value == int(value))
            require(valid, f"cluster.{key}", value, "a fraction of one CPU, or a whole number up to 4096")
        enough = self.hosts is None or self.min_hosts <= self.hosts
        require(enough, "cluster.min_hosts", self.min_hosts, f"at most cluster.hosts, {self.hosts}")
        require_choice("cluster.partitioner", self.partitioner, METHODS)
        require_choice("cluster.cache_by", self.cache_by, ["likelihood", "degree"])
        require(self.cache_gb is None or 0 <= self.cache_gb < 1e9, "cluster.cache_gb", self.cache_gb, "from 0 to 1e9")
        require(self.max_retries >= 0, "cluster.max_retries", self.max_retries, "at least 0")
        for key in ("timeout", "heartbeat_timeout", "resource_timeout", "host_timeout"):
            value = getattr(self, key)
            require(0 < value <= MOST_SECONDS, f"cluster.{key}", value, f"above 0 and at most {MOST_SECONDS}")
