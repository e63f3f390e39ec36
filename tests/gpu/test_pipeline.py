"""Uploads, the caches, pinning and the gather."""

import mmap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from distgnn.features.table import WholeTable
from distgnn.gpu import gather, pinning, upload
from distgnn.gpu.cache import Cache, DynamicCache
from distgnn.gpu.precision import matmul_precision
from distgnn.gpu.rows import TieredRows
from distgnn.gpu.runtime import PinRefused
from distgnn.sampling import LaborSampler
from distgnn.training.group import Group
from tests.gpu.host_runtime import HostRuntime
from tests.support import random_graph

pytestmark = pytest.mark.cuda


def some_arrays(seed):
    rng = np.random.default_rng(seed)
    size = 300 + int(rng.integers(50)) + 5000 * (seed == 7)
    halves = rng.random((3, 7)).astype(np.float16)
    return [rng.integers(0, 99, size), halves, np.empty(0, np.int32), rng.random(7) < 0.5, np.empty((0, 3))]


def test_pinned_arrays_arrive_intact_though_each_is_dropped_before_its_copy_ends(runtime):
    if runtime.device.type == "cuda":
        torch.cuda._sleep(10**8)  # keeps the copies waiting while later ones ask for pinned memory
    uploaded = [upload.PinnedArrays(runtime, some_arrays(seed)).upload() for seed in range(12)]
    for seed, tensors in enumerate(uploaded):
        for tensor, array in zip(tensors, some_arrays(seed), strict=True):
            np.testing.assert_array_equal(tensor.cpu().numpy(), array, strict=True)


def dynamic_cache(table, capacity, device):
    return DynamicCache(WholeTable(table), len(table), np.arange(capacity), device)


@pytest.mark.parametrize("capacity", [0, 1, 20, 45, 250])
def test_the_dynamic_cache_holds_true_rows_and_the_latest_batch(runtime, capacity):
    rng, device = np.random.default_rng(0), runtime.device
    table = rng.random((400, 3), np.float32)
    cache = dynamic_cache(table, capacity, device)
    for _ in range(60):
        nodes = rng.permutation(400)[: rng.integers(0, 30)]
        ids = torch.tensor(nodes, dtype=torch.int32, device=device)
        cache.used(ids, torch.tensor(table[nodes], device=device), None)
        slots = cache.slots[:-1].cpu().numpy()
        assert np.array_equal(cache.rows.cpu().numpy()[slots[slots >= 0]], table[slots >= 0])
        assert (slots >= 0).sum() == capacity
        assert (slots[nodes] >= 0).sum() == min(capacity, len(nodes))


def test_the_dynamic_cache_keeps_rows_in_use_and_gives_up_all_others_but_takes_no_fetched_row():
    cache, hot = dynamic_cache(np.zeros((3000, 1), np.float32), 200, "cpu"), torch.arange(100, 200, 20)
    for first in range(200, 3000, 10):
        nodes = torch.cat([hot, torch.arange(first, first + 10)])
        assert (cache.slots[hot] >= 0).all()
        cache.used(nodes, torch.zeros(15, 1), places=torch.where(nodes % 10 == 9, -1, nodes))
    held = torch.nonzero(cache.slots[:-1] >= 0).flatten()
    assert held[held < 2000].equal(hot)
    assert not (held % 10 == 9).any()


class ItemsTouched(TorchDispatchMode):
    """Counts what ops read and write. One that indexes its first argument touches only the indexed items of it."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view:
            touched = args[1:] if op.__name__.startswith("index_") else args
            self.count += sum(argument.numel() for argument in touched if isinstance(argument, torch.Tensor))
        return op(*args, **kwargs or {})


def test_the_dynamic_caches_work_follows_the_batch():
    def work(capacity):
        cache = dynamic_cache(np.zeros((200_000, 1), np.float32), capacity, "cpu")
        with ItemsTouched() as touched:
            cache.used(torch.arange(0, 200_000, 4000), torch.zeros(50, 1), None)
        return touched.count

    assert 0 < work(100_000) < 1.1 * work(1000)


def test_kappa_makes_the_dynamic_cache_miss_less():
    graph, table = random_graph(4000, 400_000)[0], np.zeros((4000, 1), np.float32)

    def miss_rate(kappa):
        sampler, cache = LaborSampler(graph, [4, 4], kappa=kappa), dynamic_cache(table, 800, "cpu")
        rates = []
        for step in range(60):
            nodes = torch.tensor(sampler.sample(np.arange(40) + 40 * step, step).input_nodes)
            rates.append((cache.slots[nodes] < 0).float().mean())
            cache.used(nodes, torch.zeros(len(nodes), 1), None)
        return np.mean(rates[10:])

    assert miss_rate(32) < 0.6 * miss_rate(1)


@pytest.mark.parametrize("ids", [np.int32, np.int64])
@pytest.mark.parametrize("stored", [np.float16, np.float32, np.float64])
def test_rows_of_any_width_come_from_the_cache_or_else_through_uva_or_staged_copies(runtime, monkeypatch, stored, ids):
    monkeypatch.setattr(gather, "MOST_COPYING_WARPS", 16)
    for width in (0, 1, 7, 32, 100, 171, 1433):
        rng = np.random.default_rng(width)
        array, nodes = rng.integers(0, 999, (70, width)).astype(stored), rng.permutation(70)[:41].astype(ids)
        cache = Cache(WholeTable(array), 70, np.arange(0, 70, 3), runtime.device)
        cache.rows += 1  # tells which rows came from the cache
        expected = array[nodes] + (nodes % 3 == 0)[:, None]
        for pinned in (pinning.pin_shared(array, runtime=runtime, trainers=Group()), None):
            source = TieredRows(WholeTable(array), cache, pinned, torch.float64, runtime)
            for count in (41, 0):
                rows = source.fetch(nodes[:count]).read(torch.tensor(nodes[:count], device=runtime.device))
                np.testing.assert_array_equal(rows.cpu().numpy(), expected[:count].astype(np.float64), strict=True)


def test_ids_out_of_range_read_nothing(device):
    table, ids = torch.ones(5, 2, device=device), torch.tensor([-1, 4, 5], device=device)
    assert gather.gather_rows(table, ids).tolist() == [[0, 0], [1, 1], [0, 0]]
    slots = torch.tensor([9, -1, -1, -1, -1], dtype=torch.int32, device=device)
    nodes, places = torch.tensor([[0, 1, 5, -1], [5, -6, -5, -(2**63)]], device=device)
    assert gather.gather_rows(table, nodes, table, slots, places, 2 * table)[:, 0].tolist() == [0, 0, 2, 0]
    assert gather.take(table.flatten()[:5], ids).tolist() == [0, 1, 0]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.int64])
def test_extraction_copies_rows_of_any_length_and_alignment(device, dtype):
    array = (torch.arange(700) % 251).to(device, dtype)
    begins, sizes = torch.tensor([0, 33, 5, 699, 700, 31, 370]), torch.tensor([1, 0, 32, 1, 0, 161, 330])
    offsets = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    copied = gather.extract_rows(array, begins.to(device), offsets.to(device), int(offsets[-1]))
    assert copied.equal(torch.cat([array[begin : begin + size] for begin, size in zip(begins, sizes, strict=True)]))


def pin_together(arrays_by_host, hosts, runtimes):
    """Each thread is a trainer."""
    barrier, offered = threading.Barrier(len(runtimes), timeout=30), {}

    class Trainers:
        def __init__(self, rank):
            self.rank, self.hosts = rank, hosts

        def max(self, tensor):
            offered[self.rank] = tensor.clone()
            barrier.wait()
            tensor.copy_(torch.stack(list(offered.values())).amax(0))
            barrier.wait()

    def pin(rank):
        return pinning.pin_shared(*arrays_by_host[hosts[rank]], runtime=runtimes[rank], trainers=Trainers(rank))

    with ThreadPoolExecutor(len(runtimes)) as pool:
        return [pool.submit(pin, rank) for rank in range(len(runtimes))]


def test_each_hosts_trainers_share_one_pinned_copy_of_its_own_arrays(monkeypatch):
    monkeypatch.setattr(pinning, "PIECE_BYTES", mmap.PAGESIZE)
    rows, hosts = np.arange(7000, dtype=np.float32).reshape(-1, 5), (0, 0, 0, 2, 3)
    arrays = {0: [rows[:0], rows[:901], rows[1000:]], 2: [rows[3:9]], 3: [rows[:0]]}
    copies = [future.result() for future in pin_together(arrays, hosts, [HostRuntime() for _ in hosts])]
    for copy, host in zip(copies, hosts, strict=True):
        assert np.array_equal(copy, np.concatenate(arrays[host]))
    copies[0][5, 4] = -1
    assert copies[2][5, 4] == -1
    assert copies[3][5, 4] > 0


def test_one_refusal_or_too_little_memory_makes_all_trainers_fall_back(monkeypatch):
    runtimes, arrays = [HostRuntime(), HostRuntime(refuse=True)], [[np.ones(9)], [np.ones(9)]]
    assert [type(future.exception()) for future in pin_together(arrays, (0, 1), runtimes)] == [PinRefused] * 2
    assert runtimes[0].registered == []
    monkeypatch.setattr(pinning, "available_memory", lambda: 50)
    first, second = pin_together(arrays, (0, 0), [HostRuntime(), HostRuntime()])
    assert "too much to pin" in str(first.exception())
    assert isinstance(second.exception(), PinRefused)


def test_a_large_table_is_loaded_and_pinned_in_pieces_that_each_report(runtime, monkeypatch):
    notes = []
    for module in (pinning, upload):
        monkeypatch.setattr(module, "PIECE_BYTES", mmap.PAGESIZE)
        monkeypatch.setattr(module, "report_progress", notes.append)
    array = np.random.default_rng(0).random((4 * mmap.PAGESIZE // 400, 100), np.float32)  # rows straddle the pieces
    nodes = torch.arange(len(array), device=runtime.device)
    pinned = pinning.pin_shared(array, runtime=runtime, trainers=Group())
    assert np.array_equal(gather.gather_rows(pinned, nodes).cpu(), array)
    assert np.array_equal(upload.upload_whole(array, runtime.device, "features").cpu(), array)
    assert [note.split()[0] for note in notes] == ["loading"] * 4 + ["pinning"] * 4 + ["copying"] * 4
    assert notes[-1] == "copying features to the GPU, 100%"


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("callers", ["nothing", "medium", "per backend"])
def test_tf32_can_be_read_in_either_of_torchs_ways_and_the_callers_setting_returns(device, callers, tf32):
    cuda, mkldnn = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    with matmul_precision(False):  # undoes what this test sets
        if callers == "medium":
            torch.set_float32_matmul_precision("medium")
        if callers == "per backend":
            cuda.fp32_precision = "tf32"
        before = cuda.fp32_precision, mkldnn.fp32_precision
        with matmul_precision(tf32):
            read = torch.get_float32_matmul_precision(), cuda.allow_tf32, cuda.fp32_precision
        assert read == (("high", True, "tf32") if tf32 else ("highest", False, "ieee"))
        assert (cuda.fp32_precision, mkldnn.fp32_precision) == before
        if callers == "medium":
            assert torch.get_float32_matmul_precision() == "medium"
