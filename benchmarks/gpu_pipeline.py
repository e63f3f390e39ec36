"""The GPU's data path on a generated graph of ogbn-products' size: the UVA gather, LABOR over UVA, and an epoch of the
products_sage recipe in one process, beside PyG's if pyg-lib or torch-sparse is installed.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks import harness
from distgnn._system import usable_cores
from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.local import local_workers
from distgnn.data.generator import GeneratedSource, GeneratorConfig
from distgnn.data.store_writer import write_store
from distgnn.gpu import runtime as cuda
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
from distgnn.training.workers import TrainerSpec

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
        nodes = NeighborSampler(self._store.graph, FANOUTS).sample(self._seeds(1)).input_nodes
        table, ids = self._pin(self._store.features), torch.tensor(nodes, device=self._runtime.device)
        same_bytes = self._runtime.pinned_bytes(len(nodes) * table[0].nbytes)
        gather, copy = (
            self._ms(lambda _: gather_rows(table, ids)),
            self._ms(lambda _: self._runtime.start_upload(same_bytes)),
        )
        measured = f"{len(same_bytes) / gather / 1e6:.1f} GB/s, {copy / gather:.0%} of a pinned copy's"
        return [("UVA gather of a batch's rows", measured, "80%")]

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

    def _our_epoch(self, gpu: GpuConfig) -> float:
        train, steps = TrainConfig(device="cuda"), self._data.steps_per_epoch
        task = choose_task(Options(train), self._store)
        spec = TrainerSpec(self._data, ModelConfig(layers=3), train, OptimConfig(), gpu, task)
        with local_workers(ClusterConfig(mode="local"), spec) as workers:
            workers.load()
            workers.train(1, steps)
            started = time.perf_counter()
            workers.train(steps + 1, 2 * steps)  # returning the losses waits for the GPU
            return time.perf_counter() - started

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


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2_449_029)
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args(arguments)
    edges = min(61_859_140 * options.nodes // 2_449_029, options.nodes**2 // 8)
    size = GeneratorConfig(options.nodes, edges, features=100, classes=47, train=0.080283, valid=0.016057)
    with tempfile.TemporaryDirectory() as folder, closing(cuda.Runtime()) as runtime:
        write_store(GeneratedSource(size), Path(folder, "store"), undirected=True, stamp="")
        bench = Bench(Store.open(Path(folder, "store")), runtime, options.batch_size, options.repeats)
        harness.print_table(
            ["Work", "Measured", "Target on an H100"], [*bench.gather(), *bench.labor(), *bench.epochs()]
        )


if __name__ == "__main__":
    main()
