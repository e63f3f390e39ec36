"""How many actors there are, and what each gets."""

import math
from dataclasses import dataclass

from distgnn.cluster.config import ClusterConfig


@dataclass(frozen=True)
class Role:
    count: int
    cpus: float  # reserved by each
    threads: int


@dataclass(frozen=True)
class Shape:
    partitions: Role
    trainers: Role

    @classmethod
    def resolve(cls, config: ClusterConfig, host_cpus: float) -> "Shape":
        """Sampling takes a few percent of a CPU step, so by default its threads share the trainers' cores."""

        def role(count: int, asked: float | None, reserved: float, used: float) -> Role:
            if asked is not None:
                return Role(count, asked, math.ceil(asked))
            share = max(1, host_cpus) * reserved / count
            cpus = math.floor(share) if share >= 1 else max(math.floor(share * 1000), 1) / 1000
            return Role(count, cpus, max(1, math.floor(host_cpus * used / count)))

        partitions, trainers = (1, 1) if config.mode == "local" else (config.partitions, config.trainers or 1)
        # Once either role names its CPUs, the other reserves next to none, so that defaults never cause a shortage.
        free = config.partition_cpus is None and config.trainer_cpus is None
        return cls(
            role(partitions, config.partition_cpus, 0.25 * free, 0.25),
            role(trainers, config.trainer_cpus, 0.75 * free, 1),
        )

    @property
    def cpus(self) -> float:
        return sum(role.count * role.cpus for role in (self.partitions, self.trainers))

    def __str__(self) -> str:
        def counted(count: int, noun: str) -> str:
            return f"{count} {noun}{'s' * (count != 1)}"

        roles = (self.partitions, "partition"), (self.trainers, "trainer")
        return ", ".join(f"{counted(role.count, noun)} with {counted(role.threads, 'thread')}" for role, noun in roles)
