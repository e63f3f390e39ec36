"""The GPU's data path on a generated graph of ogbn-products' size: feature rows, LABOR over UVA, the host's time for a
step, and an epoch of the products_sage recipe in one process, beside PyG's if pyg-lib or torch-sparse is installed.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks import harness
from distgnn._system import usable_cores
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.local import local_workers
from distgnn.data.config import DataConfig
from distgnn.data.generator import GeneratorConfig
from distgnn.data.prepare import prepare_store
from distgnn.features.table import WholeTable
from distgnn.gpu import runtime as cuda
from distgnn.gpu.cache import DynamicCache
from distgnn.gpu.config import GpuConfig
from distgnn.gpu.engine import GpuEngine
from distgnn.gpu.gather import gather_rows
from distgnn.gpu.pinning import pin_shared
from distgnn.graph import Store
from distgnn.nn.config import ModelConfig
from distgnn.partition import PartitionSpec
from distgnn.sampling import LaborSampler, NeighborSampler
from distgnn.sampling.config import SamplerConfig
from distgnn.training.config import OptimConfig, TrainConfig
from distgnn.training.group import Group
from distgnn.training.tasks.choice import choose_task
from distgnn.training.tasks.task import Options
from distgnn.training.trainer import Trainer
from distgnn.training.workers import TrainerSpec
from tests.partition.hosts import Hosts, Near

FANOUTS = [15, 10, 5]
Row = tuple[str, str, str]


class Bench:
    def __init__(self, store: Store, runtime: cuda.Runtime, batch_size: int, repeats: int) -> None:
        self._store, self._runtime, self._repeats = store, runtime, repeats
        self._data = PartitionSpec(store, SamplerConfig(fanouts=FANOUTS), None, batch_size, seed=0)
        self._schedule = self._data.schedule()
        self._pin = partial(pin_shared, runtime=runtime, trainers=Group())  # raises rather than fall back

    def _seeds(self, step: int) -> np.ndarray:
        return self._schedule.seeds(step).nodes.ravel()

    def _ms(self, work: Callable[[int], object]) -> float:
        def finished(i: int) -> None:
            work(i + 1)
            self._runtime.mark().synchronize()

        return harness.median_ms(finished, self._repeats)

    def gather(self) -> list[Row]:
        features = self._store.features
        nodes = NeighborSampler(self._store.graph, FANOUTS).sample(self._seeds(1)).input_nodes
        tables = {
            "100 float32": features,
            "100 float16": features.astype(np.float16),
            "99 float16": features[:, :99].astype(np.float16),
        }
        return [row for name, table in tables.items() for row in self._gather(name, table, nodes)]

    def _gather(self, name: str, array: np.ndarray, nodes: np.ndarray) -> list[Row]:
        started = time.perf_counter()
        table = self._pin(array)
        pinning = array.nbytes / (time.perf_counter() - started) / 1e9
        ids = torch.tensor(nodes, device=self._runtime.device)
        same_bytes = self._runtime.pinned_bytes(len(nodes) * table[0].nbytes)
        gather = self._ms(lambda _: gather_rows(table, ids))
        copy = self._ms(lambda _: self._runtime.start_upload(same_bytes))
        measured = f"{len(same_bytes) / gather / 1e6:.1f} GB/s, {copy / gather:.0%} of a pinned copy's"
        return [
            (f"Loading and pinning rows of {name}", f"{pinning:.1f} GB/s", ""),
            (f"UVA gather of a batch's rows of {name}", measured, "80%"),
        ]

    def dynamic_cache(self) -> list[Row]:
        """Batches of a hundredth of the nodes, on caches of a twentieth and of a half."""
        table, count, device = WholeTable(self._store.features), self._store.graph.num_nodes, self._runtime.device
        batches = torch.randperm(count, device=device).split(max(1, count // 100))
        rows = torch.zeros(len(batches[0]), self._store.features.shape[1], device=device)

        def ms(capacity: int) -> float:
            cache = DynamicCache(table, count, np.arange(capacity), device)
            return self._ms(lambda step: cache.used(batches[step], rows, None))

        small, large = ms(count // 20), ms(count // 2)
        return [("Updating a dynamic cache, and one 10 times as large", f"{small:.2f} ms, {large:.2f} ms", "alike")]

    def small_steps(self) -> list[Row]:
        """With one seed the GPU has next to nothing to do, so this is the host's time."""
        rows = []
        for kind in ("sage", "gcn", "gat"):
            spec = self._spec(GpuConfig(), replace(self._data, batch_size=1), kind)
            with local_workers(ClusterConfig(mode="local"), spec) as workers:
                workers.load()
                ms = 1e3 * _seconds(workers.train, self._repeats) / self._repeats
            rows.append((f"Step of {kind} for one seed", f"{ms:.2f} ms", ""))
        return rows

    def two_hosts(self, folder: Path) -> list[Row]:
        """One host's trainer, with half of the rows. The other host's come by a call in this process: no network."""
        hosts, rows = Hosts(self._data, folder, (0, 1), "range", replicate=True), []
        for share in (0, 0.5, 1):
            gpu = GpuConfig(cache_gb=share * self._store.features.nbytes / 1e9, features="uva", sampling="resident")
            with closing(Trainer(self._spec(gpu, hosts.specs[0]), Near(hosts, 0), Group(), prefetch=3)) as trainer:
                trainer.load()
                ms = 1e3 * _seconds(trainer.train, self._repeats) / self._repeats
            rows.append((f"Step on one of two hosts, {share:.0%} of the rows cached", f"{ms:.2f} ms", "2.6 ms"))
        return rows

    def labor(self) -> list[Row]:
        sampler = LaborSampler(self._store.graph, [10, 10, 10])

        def ms(pinned: bool, extract: bool) -> float:
            engine = GpuEngine(sampler, self._runtime.device, self._pin if pinned else None, extract)
            return self._ms(lambda step: engine.sample(self._seeds(step), step))

        aligned, direct, resident = ms(True, True), ms(True, False), ms(False, True)
        return [
            (
                "LABOR over UVA, with aligned extraction",
                f"{aligned:.2f} ms, {direct / aligned:.2f}x as fast as without",
                "1.3x",
            ),
            ("LABOR on a graph held on the GPU, which never extracts", f"{resident:.2f} ms", ""),
        ]

    def epochs(self) -> list[Row]:
        variants = {
            "features cached, sampled on the CPU": GpuConfig(),
            "features cached, sampled on the GPU": GpuConfig(sampling="resident"),
            "features through UVA, sampled on the CPU": GpuConfig(cache_gb=0, features="uva"),
        }
        seconds = {name: self._our_epoch(config) for name, config in variants.items()}
        peer = self._pyg_epoch() if find_spec("pyg_lib") or find_spec("torch_sparse") else None
        rows = [
            ("PyG's epoch, features on the GPU", f"{peer:.2f} s" if peer else "not run: PyG has no sampler here", "")
        ]
        for name, ours in seconds.items():
            against = f", {peer / ours:.1f}x as fast as PyG's" if peer else ""
            rows.append((f"Epoch, {name}", f"{ours:.2f} s{against}", "0.5 s, 3x" if "cached" in name else ""))
        return rows

    def _spec(self, gpu: GpuConfig, data: PartitionSpec, kind: str = "sage") -> TrainerSpec:
        train = TrainConfig(device="cuda")
        task = choose_task(Options(train), self._store)
        return TrainerSpec(data, ModelConfig(kind, layers=3), train, OptimConfig(), gpu, task)

    def _our_epoch(self, gpu: GpuConfig) -> float:
        with local_workers(ClusterConfig(mode="local"), self._spec(gpu, self._data)) as workers:
            workers.load()
            return _seconds(workers.train, self._data.steps_per_epoch)

    def _pyg_epoch(self) -> float:
        """With workers on all other cores, and layers trimmed to the nodes that the next one reads."""
        from torch_geometric.data import Data
        from torch_geometric.loader import NeighborLoader
        from torch_geometric.nn import GraphSAGE

        store, device, graph = self._store, self._runtime.device, self._store.graph
        edges = np.stack([graph.indices, np.repeat(np.arange(graph.num_nodes), np.diff(graph.indptr))])
        x, y = torch.tensor(store.features, device=device), torch.tensor(store.labels, device=device)
        loader = NeighborLoader(
            Data(edge_index=torch.from_numpy(edges), num_nodes=graph.num_nodes),
            FANOUTS,
            torch.tensor(store.splits["train"]).long(),
            is_sorted=True,
            batch_size=self._data.batch_size,
            shuffle=True,
            num_workers=max(1, usable_cores() - 2),
            persistent_workers=True,
            pin_memory=device.type == "cuda",
        )
        model = GraphSAGE(x.shape[1], 256, 3, store.num_classes, dropout=0.5).to(device)
        optimizer = torch.optim.Adam(model.parameters(), 0.003, fused=True)

        def epoch(_: int) -> None:
            for batch in loader:
                nodes, edge_index = (t.to(device, non_blocking=True) for t in (batch.n_id, batch.edge_index))
                hops = {f"num_sampled_{k}_per_hop": batch.get(f"num_sampled_{k}") for k in ("nodes", "edges")}
                logits = model(x[nodes], edge_index, **hops)[: batch.batch_size]
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(logits, y[nodes[: batch.batch_size]]).backward()
                optimizer.step()
            self._runtime.mark().synchronize()

        return harness.median_ms(epoch, 1) / 1e3


def _seconds(train: Callable[[int, int], object], steps: int) -> float:
    """The time for some steps, after as many others. Returning their losses waits for the GPU."""
    train(1, steps)
    started = time.perf_counter()
    train(steps + 1, 2 * steps)
    return time.perf_counter() - started


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2_449_029)
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args(arguments)
    edges = min(61_859_140 * options.nodes // 2_449_029, options.nodes**2 // 8)
    size = GeneratorConfig(options.nodes, edges, features=100, classes=47, train=0.080283, valid=0.016057)
    with tempfile.TemporaryDirectory() as folder, closing(cuda.Runtime()) as runtime:
        store = prepare_store(DataConfig(generate=size, cache=folder))
        bench = Bench(store, runtime, options.batch_size, options.repeats)
        rows = [*bench.gather(), *bench.dynamic_cache(), *bench.labor(), *bench.small_steps()]
        rows += [*bench.two_hosts(Path(folder)), *bench.epochs()]
        harness.print_table(["Work", "Measured", "Target on an H100"], rows)


if __name__ == "__main__":
    main()
