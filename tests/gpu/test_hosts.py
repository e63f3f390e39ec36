"""GPU trainers on several hosts, which are threads here. On a GPU they share it, and reduce through gloo."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from distgnn.features import source as source_module
from distgnn.features import table as table_module
from distgnn.features.table import SpreadTable, WholeTable
from distgnn.gpu.config import GpuConfig
from distgnn.gpu.placement import RowPlacer
from distgnn.nn.aggregate import gathered
from distgnn.training.group import Group
from tests.gpu.runs import A_THIRD, LABOR, NODES, WIDTH, drive, run, spec_of
from tests.partition.hosts import Hosts
from tests.partition.threads import ThreadWorkers

pytestmark = pytest.mark.cuda

# Each with the share of the table that fits on the GPU.
PATHS = {
    "resident": (1, {}),
    "static": (1 / 3, {"features": "uva"}),
    "dynamic": (1 / 3, {"features": "uva", "cache": "dynamic"}),
    "uncached": (0, {"features": "uva"}),
    "staged": (1 / 3, {"features": "staged"}),
    "staged, uncached": (0, {"features": "staged"}),
}
HOST_CACHE = (40 * WIDTH * 4, "likelihood")


@pytest.mark.parametrize("width", [6, 7, 1433])
@pytest.mark.parametrize("stored", [np.float16, np.float32])
def test_every_feature_type_goes_through_every_data_path(store, runtime, tmp_path, stored, width):
    rng = np.random.default_rng(0)
    array = rng.normal(size=(NODES, width)).astype(stored)
    hosts = Hosts(spec_of(store).data, tmp_path, (0, 1, 0), "range", hosts=3)
    owners, places = hosts.specs[0].spread.owners, hosts.specs[0].spread.rows
    parts = {part: array[owners == part] for part in range(3)}
    slots = np.where(np.arange(NODES) % 5 == 0, np.arange(NODES) // 5, -1).astype(np.int32)

    def spread_table(host, cache):
        def read_remote(_, requests):
            return lambda: {part: parts[part][rows] for part, rows in requests.items()}

        spread = hosts.specs[host].spread
        return SpreadTable(spread, array[:0], {part: parts[part] for part in spread.parts}, places, read_remote, cache)

    tables = {
        "one host": WholeTable(array),
        "two partitions and copies": spread_table(0, {"features": array[::5].copy(), "slots": slots}),
        "no rows of its own": spread_table(2, None),
    }
    for placement, table in tables.items():
        for path, (share, keys) in PATHS.items():
            for dtype in (torch.float32, torch.float64):
                placer = RowPlacer(GpuConfig(cache_gb=share * array.nbytes / 1e9, **keys), runtime, Group(), dtype)
                source, _ = placer.features(table, NODES, lambda: rng.permutation(NODES), batches_overlap=False)
                for _ in range(2 if path == "dynamic" else 1):
                    nodes = rng.permutation(NODES)[:30].astype(np.int32)
                    rows = gathered(source.fetch(nodes).read(torch.tensor(nodes, device=runtime.device)))
                    assert rows.dtype == dtype
                    assert np.array_equal(rows.cpu(), array[nodes]), (placement, path)
                runtime.close()


def on_threads(spec, folder, homes, ranks, **shipments):
    workers = ThreadWorkers(spec, folder, [(homes, ranks)], method="range", **shipments)  # needs no METIS
    workers.regroup()
    for backends in workers.on_trainers(lambda trainer: trainer._group._backends):
        backends["cuda"] = backends["cpu"]  # NCCL refuses two trainers on one GPU
    return workers


@pytest.mark.parametrize(
    ("run_options", "gpu", "shipments", "note"),
    [
        ({}, {}, {}, "all feature rows"),
        ({"half": True}, {"cache_gb": A_THIRD / 2, "features": "uva"}, {"cache": HOST_CACHE}, "fetched ahead"),
        ({"sampler": LABOR}, {"cache_gb": A_THIRD, "cache": "dynamic", "sampling": "pinned"}, {}, "partitions sample"),
        ({"kind": "gcn"}, {"cache_gb": A_THIRD, "features": "staged"}, {"cache": HOST_CACHE}, "staged copies"),
        ({}, {"cache_gb": 0, "features": "uva", "sampling": "pinned"}, {"replicate": True}, "fetched ahead"),
    ],
    ids=["resident", "static", "dynamic", "staged", "sampled on the GPU"],
)
def test_two_hosts_give_one_processs_losses_and_predictions(
    store, new_runtime, tmp_path, run_options, gpu, shipments, note
):
    workers = on_threads(spec_of(store, **run_options, **gpu), tmp_path, (0, 1, 1), (0, 1, 1), **shipments)
    numbers, notes, _ = drive(workers, tmp_path)
    workers.on_trainers(lambda trainer: trainer.close())
    assert note in notes
    assert ("partitions sample" in notes) == (note == "partitions sample")
    np.testing.assert_allclose(numbers, run(spec_of(store, "cpu", **run_options), tmp_path)[0], rtol=0, atol=1e-9)


@pytest.mark.parametrize("gpu", [None, {"features": "uva"}, {"features": "staged"}], ids=["cpu", "uva", "staged"])
def test_the_trainers_thread_copies_no_feature_row(store, new_runtime, monkeypatch, tmp_path, gpu):
    spec = spec_of(store, "cpu" if gpu is None else "cuda", half=True, cache_gb=A_THIRD / 2, **gpu or {})
    workers = on_threads(spec, tmp_path, (0, 1), (0, 1))
    workers.load()
    copies = []  # all that can move rows: reading a table, filling a batch's table, and filling pinned memory

    def watch(owner, name):
        copy = getattr(owner, name)

        def watched(arrays, *arguments, **keywords):
            for array in arrays if isinstance(arrays, list) else [arrays]:
                if np.shape(array)[1:] == (WIDTH,):
                    copies.append((threading.get_ident(), name, array.dtype))
            return copy(arrays, *arguments, **keywords)

        monkeypatch.setattr(owner, name, watched)

    watch(table_module, "take")
    watch(source_module, "copy_pieces")
    watch(np, "concatenate")

    def train(trainer):
        trainer.train(1, 4)
        return threading.get_ident()

    trainers_threads = workers.on_trainers(train)
    workers.on_trainers(lambda trainer: trainer.close())
    assert ("copy_pieces" if gpu is None else "concatenate") in {name for _, name, _ in copies}
    assert {dtype for _, _, dtype in copies} == {np.dtype(np.float16)}
    assert not {thread for thread, _, _ in copies} & set(trainers_threads)


def test_each_tier_spares_the_network(store, new_runtime, tmp_path):
    def moved(cache_gb, host_cache):
        spec = spec_of(store, cache_gb=cache_gb, features="uva")
        spec = replace(spec, data=replace(spec.data, batch_size=6))
        workers = on_threads(spec, tmp_path, (0, 1), (0, 1), replicate=True, cache=host_cache)
        workers.load()
        spans = workers.train(1, 6)
        workers.on_trainers(lambda trainer: trainer.close())
        return sum(span.costs["bytes"] for span in spans)

    assert moved(0, None) > moved(0, HOST_CACHE) > moved(2.4 * A_THIRD, HOST_CACHE) > moved(1, None) == 0
