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
    gpus: int

    @classmethod
    def resolve(cls, config: ClusterConfig, host_cpus: float, host_gpus: int = 0) -> "Shape":
        """`host_gpus` is 0 to train on the CPU. Sampling is then a few percent of a step, and shares its cores."""

        def role(count: int, asked: float | None, reserved: float, used: float) -> Role:
            if asked is not None:
                return Role(count, asked, math.ceil(asked))
            share = max(1, host_cpus) * reserved / count
            cpus = math.floor(share) if share >= 1 else max(math.floor(share * 1000), 1) / 1000
            return Role(count, cpus, max(1, math.floor(host_cpus * used / count)))

        usual = host_gpus or 1
        partitions, trainers = (
            (1, 1) if config.mode == "local" else (config.partitions or usual, config.trainers or usual)
        )
        # Once either role names its CPUs, the other reserves next to none, so that defaults never cause a shortage.
        free = config.partition_cpus is None and config.trainer_cpus is None
        sampling, training = (0.75, 0.25) if host_gpus else (0.25, 1)
        return cls(
            role(partitions, config.partition_cpus, sampling * free, sampling),
            role(trainers, config.trainer_cpus, (1 - sampling) * free, training),
            trainers if host_gpus else 0,
        )

    @property
    def cpus(self) -> float:
        return sum(role.count * role.cpus for role in (self.partitions, self.trainers))

    def __str__(self) -> str:
        def counted(count: int, noun: str) -> str:
            return f"{count} {noun}{'s' * (count != 1)}"

        roles = (self.partitions, "partition"), (self.trainers, "trainer")
        threads = (f"{counted(role.count, noun)} with {counted(role.threads, 'thread')}" for role, noun in roles)
        return ", ".join(threads) + (f", on {counted(self.gpus, 'GPU')}" if self.gpus else "")
