"""PyG on the generated shop, for the benchmarks of time-aware sampling and of a step. It runs in PyG's Python."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HeteroConv, SAGEConv
from torch_geometric.sampler import NeighborSampler, NodeSamplerInput
from torch_geometric.utils import trim_to_layer

from benchmarks import harness
from benchmarks.shop_data import BATCH, COLUMNS, FANOUTS, LEARNING_RATE, SKEWS, WIDTH, key_of, questions_of


class HeteroSAGE(nn.Module):
    """A linear encoder for each table, GraphSAGE layers that add up each relation's mean, and a linear head."""

    def __init__(self, columns: dict[str, int], relations: list[tuple[str, str, str]], width: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict({kind: nn.Linear(count, width) for kind, count in columns.items()})
        self.layers = nn.ModuleList(HeteroConv({key: SAGEConv(width, width) for key in relations}) for _ in FANOUTS)
        self.head = nn.Linear(width, 2)

    def forward(self, batch: HeteroData, seed_kind: str) -> Tensor:
        rows, edges = {kind: self.encoders[kind](x) for kind, x in batch.x_dict.items()}, batch.edge_index_dict
        hop_sizes = batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict
        for depth, layer in enumerate(self.layers):
            rows, edges, _ = trim_to_layer(depth, *hop_sizes, rows, edges)
            rows = {kind: h.relu() for kind, h in layer(rows, edges).items()}
        return self.head(rows[seed_kind][: batch[seed_kind].batch_size])


class Shop:
    def __init__(self, folder: str) -> None:
        self._folder, self.data = Path(folder), HeteroData()
        for kind, count in COLUMNS.items():
            table = parquet.read_table(self._folder / f"{kind}.parquet", columns=[f"x{i}" for i in range(count)])
            self.data[kind].x = torch.from_numpy(np.stack([column.to_numpy() for column in table.columns], axis=1))
        orders = parquet.read_table(self._folder / "orders.parquet", columns=["time", *map(key_of, SKEWS)])
        self.data["orders"].time = _seconds(orders["time"])
        for kind in SKEWS:
            # Orders are in order of time, so a stable sort gives what PyG would take far longer to sort.
            parents = torch.tensor(orders[key_of(kind)].to_numpy())
            self.data["orders", "of", kind].edge_index = torch.stack(torch.sort(parents, stable=True)[::-1])
            self.data[kind, "has", "orders"].edge_index = torch.stack([parents, torch.arange(len(parents))])
        self.sampler = NeighborSampler(self.data, FANOUTS, time_attr="time", is_sorted=True)

    def questions(self, kind: str) -> tuple[Tensor, Tensor, Tensor]:
        """The training seeds, their times and their labels, shuffled."""
        table = parquet.read_table(self._folder / f"{questions_of(kind)}.parquet", filters=[("split", "=", "train")])
        table = table.take(np.random.default_rng(1).permutation(len(table)))
        times = _seconds(table["time"]) - 1  # PyG also sees what happens at a seed's own time
        return torch.tensor(table[key_of(kind)].to_numpy()), times, torch.tensor(table["label"].to_numpy())

    def loader(self, kind: str, seeds: Tensor, times: Tensor) -> NeighborLoader:
        timing = {"input_time": times, "time_attr": "time", "neighbor_sampler": self.sampler}
        return NeighborLoader(self.data, FANOUTS, input_nodes=(kind, seeds), batch_size=BATCH, **timing)


def _seconds(column: pa.ChunkedArray) -> Tensor:
    return torch.from_numpy(column.to_numpy().astype("datetime64[s]").astype(np.int64))


def sampling_times(folder: str, repeats: int) -> dict[str, Any]:
    shop = Shop(folder)

    def times_for(kind: str) -> dict[str, float]:
        seeds, times, _ = shop.questions(kind)
        batches, last_first = iter(shop.loader(kind, seeds, times)), torch.arange(len(seeds)).flip(0).split(BATCH)

        def sample(step: int) -> None:
            rows = last_first[step]
            shop.sampler.sample_from_nodes(NodeSamplerInput(rows, seeds[rows], times[rows], kind))

        return {
            "loader": harness.median_ms(lambda _: next(batches), repeats, warm_up=3),
            "sampler": harness.median_ms(sample, repeats, warm_up=3),
            "nodes": next(batches).num_nodes,
        }

    return {kind: times_for(kind) for kind in SKEWS}


def step_times(folder: str, repeats: int) -> dict[str, float]:
    shop = Shop(folder)

    def time_for(kind: str) -> float:
        seeds, times, labels = shop.questions(kind)
        batches, model = iter(shop.loader(kind, seeds, times)), HeteroSAGE(COLUMNS, shop.data.edge_types, WIDTH)
        optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)

        def step(_: int) -> None:
            batch = next(batches)
            loss = nn.functional.cross_entropy(model(batch, kind), labels[batch[kind].input_id])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        return harness.median_ms(step, repeats, warm_up=3)

    return {kind: time_for(kind) for kind in SKEWS}
