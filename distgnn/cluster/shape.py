"""How many actors one host has, and what each gets."""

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
    def of(cls, config: ClusterConfig, partitions: int, trainers: int, host_cpus: float, cuda: bool) -> "Shape":
        # The fractions of the host's cores that each role's threads may use.
        if cuda or trainers == 0:
            sampling, training = 0.75, 0.25
        else:  # sampling is a few percent of a step on the CPU, and shares the trainers' cores
            sampling, training = 0.25, 1.0
        # Once either role names its CPUs, the other reserves next to none, so that defaults never cause a shortage.
        named = config.partition_cpus is not None or config.trainer_cpus is not None
        to_reserve = 0 if named else host_cpus
        return cls(
            partitions=_role(partitions, config.partition_cpus, to_reserve * sampling, host_cpus * sampling),
            trainers=_role(trainers, config.trainer_cpus, to_reserve * (1 - sampling), host_cpus * training),
            gpus=trainers if cuda else 0,
        )

    @property
    def cpus(self) -> float:
        """What the host must reserve, less the token amounts of a role that reserves next to none."""
        return round(sum(role.count * role.cpus for role in (self.partitions, self.trainers) if role.cpus > 0.001), 3)

    def __str__(self) -> str:
        parts = []
        for role, noun in ((self.partitions, "partition"), (self.trainers, "trainer")):
            if role.count:
                parts.append(f"{counted(role.count, noun)} with {counted(role.threads, 'thread')}")
        if self.gpus:
            parts.append(f"on {counted(self.gpus, 'GPU')}")
        return ", ".join(parts)


def _role(count: int, asked: float | None, reserved: float, used: float) -> Role:
    """Unless the user has `asked` for CPUs, the actors share out the `reserved` ones, and threads for the `used`."""
    if asked is not None:
        return Role(count, asked, threads=math.ceil(asked))
    each = reserved / max(1, count)
    # Ray takes whole numbers, or fractions of one.
    cpus = math.floor(each) if each >= 1 else max(math.floor(each * 1000), 1) / 1000
    return Role(count, cpus, threads=max(1, math.floor(used / max(1, count))))


def counted(count: float, noun: str) -> str:
    return f"{count:g} {noun}" if count == 1 else f"{count:g} {noun}s"
