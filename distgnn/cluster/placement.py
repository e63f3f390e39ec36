"""Decides which host runs what, at the start and whenever hosts come or go. Nothing here asks Ray."""

from collections.abc import Sequence
from dataclasses import dataclass

from distgnn.cluster.config import MOST_ACTORS, ClusterConfig
from distgnn.cluster.shape import Shape, counted


@dataclass(frozen=True)
class Host:
    id: str
    address: str
    cpus: float
    gpus: int = 0
    object_store: int = 0  # bytes


@dataclass(frozen=True)
class HostShare:
    """One host's share of a run: the indices of its partitions, and its numbers of actors and threads."""

    host: Host
    partitions: tuple[int, ...]
    shape: Shape

    @property
    def trainers(self) -> int:
        return self.shape.trainers.count


@dataclass(frozen=True)
class Placement:
    """Hosts are numbered, and trainers ranked, in the order of `shares`.

    `most_per_host` is the most trainers that one host had when the run began.
    """

    shares: tuple[HostShare, ...]
    most_per_host: int

    @property
    def homes(self) -> tuple[int, ...]:
        """Each partition's host."""
        homes = {index: number for number, share in enumerate(self.shares) for index in share.partitions}
        return tuple(homes[index] for index in sorted(homes))

    @property
    def ranks(self) -> tuple[int, ...]:
        """Each trainer's host."""
        return tuple(number for number, share in enumerate(self.shares) for _ in range(share.trainers))

    def __str__(self) -> str:
        if len(self.shares) == 1:
            return str(self.shares[0].shape)
        totals = [
            counted(len(self.shares), "host"),
            counted(len(self.homes), "partition"),
            counted(len(self.ranks), "trainer"),
        ]
        return ", ".join(totals) + "".join(f"\n  {share.host.address}: {share.shape}" for share in self.shares)


@dataclass(frozen=True)
class Shortage:
    """Why there is no placement, and the resources to ask an autoscaler for: with `of_hosts`, one host each."""

    problem: str
    remedy: str
    wanted: list[dict[str, float]]
    of_hosts: bool = False


def place(
    config: ClusterConfig, hosts: Sequence[Host], cuda: bool, before: Placement | None = None
) -> Placement | Shortage:
    """Of equal hosts, the first are taken. After a loss, partitions stay where they can and no host gains trainers."""
    usable = [host for host in hosts if host.cpus > 0 and (host.gpus > 0 or not cuda)]
    if len(usable) < config.min_hosts:
        return _too_few_hosts(config, hosts, len(usable), cuda, before)
    chosen = _choose_hosts(config, usable, cuda, before)
    counts = _partition_counts(config, chosen, cuda, before)
    for count in counts:
        placement = _share_out(config, chosen, cuda, count, before)
        if placement is not None:
            return placement
    return _too_few_resources(config, chosen, cuda, counts[-1], before)


def _choose_hosts(config: ClusterConfig, usable: list[Host], cuda: bool, before: Placement | None) -> list[Host]:
    """Those in use come first, and then those with room for the most trainers."""
    in_use = set() if before is None else {share.host.id for share in before.shares}
    room = {host.id: _room_for_trainers(config, host, cuda) for host in usable}
    ranked = sorted(usable, key=lambda host: (host.id not in in_use, -min(room[host.id], config.trainers or 1)))
    roomy = [host for host in ranked if room[host.id] > 0]
    if len(roomy) >= config.min_hosts:
        ranked = roomy

    if config.trainers is None:
        needed = len(ranked)
    elif cuda:  # as few as will do, since the GPUs of one host share its features and its fast links
        needed, placed = 0, 0
        for host in ranked:
            if placed < config.trainers:
                needed += 1
                placed += min(room[host.id], before.most_per_host if before else host.gpus)
    else:
        needed = max(config.trainers, config.partitions or 0)
    return ranked[: max(needed, config.min_hosts)][: config.hosts]


def _room_for_trainers(config: ClusterConfig, host: Host, cuda: bool) -> int:
    """How many fit beside one partition."""
    spare_cpus = host.cpus - (config.partition_cpus or 0)
    if spare_cpus < 0:
        return 0
    most = host.gpus if cuda else MOST_ACTORS
    if config.trainer_cpus is None:
        return most
    return min(most, int(spare_cpus / config.trainer_cpus + 1e-6))


def _partition_counts(config: ClusterConfig, hosts: list[Host], cuda: bool, before: Placement | None) -> list[int]:
    """The numbers of partitions to try, best first."""
    if config.partitions:
        return [config.partitions]
    usual = len(hosts)
    if cuda:
        gpus = sum(host.gpus for host in hosts)
        usual = max(usual, min(gpus, config.trainers or gpus))
    if before is not None and len(before.homes) >= len(hosts):
        return [len(before.homes), usual]  # another number would need a new split of the graph
    return [usual]


def _share_out(
    config: ClusterConfig, hosts: list[Host], cuda: bool, num_partitions: int, before: Placement | None
) -> Placement | None:
    """Deal out the partitions, and then each trainer to the host with the fewest. Return None if they do not fit."""
    usual_trainers = [host.gpus if cuda else 1 for host in hosts]
    partitions = _deal_partitions(num_partitions, hosts, usual_trainers, before)

    def shape(i: int, trainers: int) -> Shape:
        return Shape.of(config, len(partitions[i]), trainers, hosts[i].cpus, cuda)

    def fits(i: int, trainers: int) -> bool:
        return shape(i, trainers).cpus <= hosts[i].cpus + 1e-6 and shape(i, trainers).gpus <= hosts[i].gpus

    if config.trainers is None:
        limits = usual_trainers
    else:
        limits = [before.most_per_host if before else config.trainers] * len(hosts)
    trainers = [0] * len(hosts)
    for _ in range(config.trainers or sum(usual_trainers)):
        with_room = [i for i in range(len(hosts)) if trainers[i] < limits[i] and fits(i, trainers[i] + 1)]
        if with_room:
            emptiest = min(with_room, key=lambda i: trainers[i])
            trainers[emptiest] += 1

    # A run starts with all the trainers that it names, but goes on with any number.
    least = config.trainers if config.trainers and before is None else 1
    if sum(trainers) < least or not all(fits(i, count) for i, count in enumerate(trainers)):
        return None
    shares = [HostShare(host, partitions[i], shape(i, trainers[i])) for i, host in enumerate(hosts)]
    used = tuple(share for share in shares if share.trainers or share.partitions)
    return Placement(used, most_per_host=before.most_per_host if before else max(trainers))


def _deal_partitions(
    count: int, hosts: Sequence[Host], weights: list[int], before: Placement | None
) -> list[tuple[int, ...]]:
    """In proportion to `weights`, moving as few as possible."""
    earlier = {}
    if before is not None and len(before.homes) == count:
        earlier = {share.host.id: share.partitions for share in before.shares}
    had = [earlier.get(host.id, ()) for host in hosts]

    quotas = [0] * len(hosts)
    for _ in range(count):
        neediest = min(range(len(hosts)), key=lambda i: (quotas[i] / weights[i], -len(had[i])))
        quotas[neediest] += 1

    dealt = [list(indices[:quota]) for indices, quota in zip(had, quotas, strict=True)]
    for index in sorted(set(range(count)).difference(*dealt)):
        below_quota = [indices for indices, quota in zip(dealt, quotas, strict=True) if len(indices) < quota]
        min(below_quota, key=len).append(index)
    return [tuple(sorted(indices)) for indices in dealt]


def _too_few_hosts(
    config: ClusterConfig, hosts: Sequence[Host], usable: int, cuda: bool, before: Placement | None
) -> Shortage:
    remedy = "Add hosts, or lower cluster.min_hosts." if config.min_hosts > 1 else "Add hosts."
    if cuda:
        remedy += " train.device=cpu needs no GPU."
    # Before the start, the hosts that are there take their part of the request. Later our own workers fill them.
    wanted = config.min_hosts if before is None else config.min_hosts - usable
    needs = f"{counted(config.min_hosts, 'host')} with {'GPUs' if cuda else 'CPUs'}"
    return Shortage(
        problem=f"The run needs {needs}, and Ray has {usable}",
        remedy=remedy,
        wanted=[_one_trainer(config, cuda)] * wanted,
        of_hosts=before is not None or config.min_hosts > 1 or not any(host.cpus for host in hosts),
    )


def _too_few_resources(
    config: ClusterConfig, hosts: list[Host], cuda: bool, num_partitions: int, before: Placement | None
) -> Shortage:
    cpus = sum(host.cpus for host in hosts)
    gpus = sum(host.gpus for host in hosts)
    trainers = config.trainers if config.trainers and before is None else 1
    asked = Shape.of(config, num_partitions, trainers, cpus, cuda)
    return Shortage(
        problem=f"The run asks for {asked.cpus:g} CPUs and {asked.gpus} GPUs, which do not fit on Ray's "
        f"{counted(len(hosts), 'host')} with {cpus:g} CPUs and {gpus} GPUs",
        remedy="Lower cluster.trainers, cluster.trainer_cpus or cluster.partition_cpus.",
        wanted=[_one_trainer(config, cuda)] * trainers,
        of_hosts=before is not None,
    )


def _one_trainer(config: ClusterConfig, cuda: bool) -> dict[str, float]:
    resources = {"CPU": config.trainer_cpus or 1}
    if cuda:
        resources["GPU"] = 1
    return resources
