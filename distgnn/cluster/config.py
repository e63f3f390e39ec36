"""The `cluster` section of a config. None of it changes what a run computes."""

from dataclasses import dataclass

from distgnn.errors import require, require_choice

MOST_ACTORS = 1024
MOST_SECONDS = 1_000_000


@dataclass
class ClusterConfig:
    mode: str = "ray"
    """`ray`, or `local` for one partition and one trainer in this process."""
    address: str | None = None
    """A running Ray cluster. Default: this job's, one already connected to, or else a private one."""
    partitions: int | None = None
    """Partition actors. Default: one per GPU, or one."""
    trainers: int | None = None
    """Trainer actors. Default: one per GPU, or one on the CPU."""
    partition_cpus: float | None = None
    """CPUs that each partition reserves; it runs that many threads, rounded up. Default: a share of the host."""
    trainer_cpus: float | None = None
    """The same for each trainer. Default: threads for an equal share of all CPUs."""
    prefetch: int = 2
    """Batches sampled ahead of each trainer."""
    timeout: float = 300.0
    """Seconds to wait for a worker's answer before the run stops with an error; at least 120 while starting."""
    resource_timeout: float = 30.0
    """Seconds to wait for a running cluster to free or gain the CPUs asked for."""

    @property
    def start_timeout(self) -> float:
        return max(self.timeout, 120)

    def check(self) -> None:
        require_choice("cluster.mode", self.mode, ["ray", "local"])
        for key in ("partitions", "trainers", "prefetch"):
            value = getattr(self, key)
            require(value is None or 1 <= value <= MOST_ACTORS, f"cluster.{key}", value, f"from 1 to {MOST_ACTORS}")
        for key in ("partition_cpus", "trainer_cpus"):
            value = getattr(self, key)
            valid = value is None or 0.001 <= value < 1 or (1 <= value <= 4096 and value == int(value))
            require(valid, f"cluster.{key}", value, "a fraction of one CPU, or a whole number up to 4096")
        for key in ("timeout", "resource_timeout"):
            value = getattr(self, key)
            require(0 < value <= MOST_SECONDS, f"cluster.{key}", value, f"above 0 and at most {MOST_SECONDS}")
