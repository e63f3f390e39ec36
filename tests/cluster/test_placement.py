from dataclasses import replace
from pathlib import Path

import pytest

from distgnn import _system, prepare
from distgnn.api.resolve import resolve_config, resolve_spec
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.placement import Host, Shortage, place
from distgnn.cluster.room import Need, Room, check_room
from distgnn.errors import RunError
from tests.support import SMALL

HEAD = Host("head", "head", 0)
A, B, C = (Host(name, name, 8, 2) for name in "abc")


def shares(placement):
    return {share.host.id: (share.partitions, share.trainers) for share in placement.shares}


def test_by_default_each_host_or_gpu_gets_a_partition_and_a_trainer():
    assert shares(place(ClusterConfig(), [HEAD, A, B], cuda=False)) == {"a": ((0,), 1), "b": ((1,), 1)}
    on_gpus = place(ClusterConfig(), [A, replace(B, gpus=0), C], cuda=True)
    assert shares(on_gpus) == {"a": ((0, 2), 2), "c": ((1, 3), 2)}
    assert (on_gpus.homes, on_gpus.ranks) == ((0, 1, 0, 1), (0, 0, 1, 1))


def test_no_more_hosts_are_used_than_there_is_work_for():
    assert shares(place(ClusterConfig(trainers=1), [A, B, C], False)) == {"a": ((0,), 1)}
    assert shares(place(ClusterConfig(trainers=1, partitions=2), [A, B, C], False)) == {"a": ((0,), 1), "b": ((1,), 0)}
    assert list(shares(place(ClusterConfig(hosts=2), [A, B, C], False))) == ["a", "b"]


def test_after_a_loss_partitions_stay_put_and_no_host_gains_trainers_until_it_is_made_good():
    config = ClusterConfig(partitions=6, trainers=6)
    whole = place(config, [A, B, C], False)
    smaller = place(config, [A, C], False, whole)
    assert shares(smaller) == {"a": ((0, 1, 3), 2), "c": ((2, 4, 5), 2)}
    grown = shares(place(config, [B, A, C], False, smaller))
    assert grown == {"a": ((0, 1), 2), "c": ((2, 4), 2), "b": ((3, 5), 2)}


def test_a_default_number_of_partitions_is_kept_on_fewer_hosts_and_raised_for_more():
    two = place(ClusterConfig(), [A, B], False)
    assert shares(place(ClusterConfig(), [B], False, two)) == {"b": ((0, 1), 1)}
    assert place(ClusterConfig(), [A, B, C], False, two).homes == (0, 1, 2)


@pytest.mark.parametrize(
    ("config", "cuda", "problem"),
    [
        (ClusterConfig(trainers=5), True, "5 GPUs, which do not fit on Ray's 2 hosts with 16 CPUs and 4 GPUs"),
        (ClusterConfig(trainers=3, trainer_cpus=5), False, "asks for 15 CPUs"),
        (ClusterConfig(partitions=4, partition_cpus=5), False, "asks for 20 CPUs"),
        (ClusterConfig(min_hosts=3), False, "needs 3 hosts with CPUs, and Ray has 2"),
    ],
)
def test_what_does_not_fit_is_named(config, cuda, problem):
    found = place(config, [HEAD, A, B], cuda)
    assert isinstance(found, Shortage)
    assert problem in found.problem


def test_hosts_are_chosen_by_what_fits_and_gpus_are_kept_together():
    small, large = Host("small", "", 4, 1), Host("large", "", 32, 8)
    assert shares(place(ClusterConfig(trainers=1, trainer_cpus=8), [small, large], False)) == {"large": ((0,), 1)}
    assert shares(place(ClusterConfig(trainer_cpus=8), [small, large], False)) == {"large": ((0,), 1)}
    four = place(ClusterConfig(trainers=4), [small, A, large], cuda=True)
    assert shares(four) == {"large": ((0, 1, 2, 3), 4)}
    assert shares(place(ClusterConfig(trainers=4), [replace(large, id="new"), large], True, four)) == shares(four)
    assert [len(share.partitions) for share in place(ClusterConfig(), [large, small], True).shares] == [8, 1]


def test_fewer_partitions_are_made_where_the_survivors_have_no_room_for_all():
    config = ClusterConfig(partition_cpus=4, trainer_cpus=4)
    assert shares(place(config, [A], False, place(config, [A, B], False))) == {"a": ((0,), 1)}


def test_an_autoscaler_is_asked_for_what_is_missing():
    assert place(ClusterConfig(trainers=8), [A], True).wanted == [{"CPU": 1, "GPU": 1}] * 8
    config = ClusterConfig(min_hosts=3)
    assert len(place(config, [A, B], False, place(config, [A, B, C], False)).wanted) == 1


def test_below_the_minimum_a_run_waits_for_hosts():
    config = ClusterConfig(min_hosts=2)
    assert place(config, [A], False, place(config, [A, B], False)).of_hosts


def test_too_little_room_is_an_error_where_it_is_certain_and_otherwise_a_warning():
    spec = resolve_spec(resolve_config(None, SMALL)[0], prepare(None, SMALL), "cpu")
    placement = place(ClusterConfig(), [A, B], False)
    need = Need.of(spec, placement, placement.shares[0], prefetch=3, mapped=5 * 10**9, to_ship=3 * 10**9)
    plenty = Room(10**10, 10**10, 10**9, Path("/cache"))
    assert check_room(A, need, plenty) == []
    with pytest.raises(RunError, match=r"Host a has 100.0 MB of memory free"):
        check_room(A, need, replace(plenty, memory=10**8))
    with pytest.raises(RunError, match=r"needs 3.0 GB for its partitions in /cache, which has 1.0 GB free"):
        check_room(A, need, replace(plenty, disk=10**9))
    tight = Room(10**9, 3 * 10**9, 1000, Path("/cache"))
    warnings = " ".join(check_room(A, need, tight))
    assert all(word in warnings for word in ("read from its disk", "Final scoring", "/dev/shm"))


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "0::/pod/box",
            {"pod/memory.max": "5000", "pod/memory.stat": "anon 900\nshmem 100", "pod/box/memory.max": "max"},
        ),
        (
            "4:memory:/box",
            {"memory/memory.limit_in_bytes": "5000", "memory/memory.stat": "total_rss 900\ntotal_shmem 100"},
        ),
    ],
)
def test_a_containers_memory_limit_counts(monkeypatch, tmp_path, line, files):
    for name, text in (files | {"cgroup": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_system, "CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(_system, "CGROUP_ROOT", tmp_path)
    assert Room.here(tmp_path / "not/yet").memory == 4000
