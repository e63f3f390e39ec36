"""What a sampler returns and a model receives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from distgnn.graph.seeds import Seeds

if TYPE_CHECKING:
    import torch

# A read-only NumPy array from a sampler, or a tensor after `to(device)`.
Array = Any

Scheme = Literal["distinct", "repeated", "independent"]


@dataclass(frozen=True, eq=False)
class Block:
    """One layer's bipartite graph: a `[num_dst, num_src]` CSR matrix with E entries.

    The dst nodes are the first `num_dst` src nodes, so an entry whose column equals its row is a self-loop.
    "The whole graph" below leaves out masked and zero-probability edges.

    With relations, a row's entries are grouped by relation, in rising order. Each group is sampled apart, and all that
    is said of a row below holds for each group. With times, a node is a (node, time), and its "whole graph" is the
    edges before that time and within the sampler's window.

    Attributes:
        indptr: `[num_dst + 1]` int64. Row i holds entries `indptr[i]:indptr[i + 1]`.
        indices: `[E]` int32. Each entry's source, as a position in `src_nodes`.
        src_nodes: `[num_src]` global ids, int32 where the graph's ids fit.
        degrees: `[num_src]` int32. Each node's in-edges in the whole graph, of all relations, self-loops included.
            None from a sampler with `degrees=False`, in a graph with times.
        key: The random key of this seed, step and layer, below 2**63. Dropout hashes it with node ids.
        edge_weights: `[E]` float32. Summing rows with these weights is an unbiased estimate of their mean over the
            whole neighbourhood, weighted by `prob`. None where each of a row's entries counts 1 / its entry count.
            `nn.neighbor_weights` covers both cases.
        edge_ids: `[E]` int64, with a sampler's `edge_ids=True`.
        edge_data: `[E, ...]` for each name in a sampler's `edge_data=`.
        values: `[E]` floats, the edge data named by a sampler's `values=`, which GCN uses as edge weights.
        weighted_degrees: `[num_src]` float64. The sum of `values` (1 each without them) over each node's in-edges
            from other nodes in the whole graph. None where that equals `degrees`.
        loop_values: `[num_src]` float64. The value of each node's self-loop, or 1 if it has none. None without
            `values`.
        scheme: How a row's entries were picked, which an estimate of variance must know: a fixed number that are
            "distinct" or may be "repeated", or each "independent" of the others. None from a sampler with
            `unbiased=False` or `by_time="latest"`, for which a sum or a variance is that of the entries as they are.
        fanout: What the rows were sampled with, or -1.
        src_times: `[num_src]` int64, in a graph with times. The time at which each node is seen, which is its seed's.
            A node may appear once per time, and an entry's two ends have the same.
        relations: `[E]` int32, in a graph with relations.
        ages: `[E]` int64, in a graph with times. The dst's time less the edge's own, always above 0.
        counts: `[E]` int32, in a graph with relations or times. How many edges of the entry's relation its dst has
            in the whole graph.
    """

    indptr: Array
    indices: Array
    src_nodes: Array
    degrees: Array
    key: int = 0
    edge_weights: Array | None = None
    edge_ids: Array | None = None
    edge_data: Mapping[str, Array] = field(default_factory=dict)
    values: Array | None = None
    weighted_degrees: Array | None = None
    loop_values: Array | None = None
    scheme: Scheme | None = "distinct"
    fanout: int = -1
    src_times: Array | None = None
    relations: Array | None = None
    ages: Array | None = None
    counts: Array | None = None

    @property
    def num_dst(self) -> int:
        return self.indptr.shape[0] - 1

    @property
    def num_src(self) -> int:
        return self.src_nodes.shape[0]

    @property
    def num_edges(self) -> int:
        return self.indices.shape[0]

    @property
    def dst_nodes(self) -> Array:
        return self.src_nodes[: self.num_dst]

    def to(self, device: torch.device | str) -> Block:
        """Return the same block with tensors on `device`. They are copies of NumPy arrays, so may be written to."""
        return self._map(lambda array: _to_tensor(array, device))

    def _map(self, convert: Callable[[Array], Array]) -> Block:
        return Block(**self._converted(convert))

    def _converted(self, convert: Callable[[Array], Array]) -> dict[str, Any]:
        """Its fields by name."""
        found = {name: getattr(self, name) for name in _OTHERS}
        found["edge_data"] = {name: convert(array) for name, array in self.edge_data.items()}
        return found | {name: None if (x := getattr(self, name)) is None else convert(x) for name in _ARRAYS}


_OTHERS = ("key", "edge_data", "scheme", "fanout")
_ARRAYS = tuple(each.name for each in fields(Block) if each.name not in _OTHERS)


@dataclass(frozen=True, eq=False)
class Batch:
    """The blocks that compute one set of seed nodes.

    Attributes:
        blocks: Input layer first. Each block's dst nodes are the next one's src nodes; the last ends at the seeds.
        seed_index: `[len(seeds)]` int64. Each given seed's row in the model's output; repeated seeds share one.
        examples: In a run, what the step learns from. `seeds` are their nodes, end to end.
        pair_history: `[m, 2, 2]` int64, where a run's task asks for it: `Sampler.pair_history` of the step's pairs.
    """

    blocks: tuple[Block, ...]
    seed_index: Array
    examples: Seeds | None = None
    pair_history: Array | None = None

    @property
    def input_nodes(self) -> Array:
        """Global ids whose features the first layer reads."""
        return self.blocks[0].src_nodes

    @property
    def seeds(self) -> Array:
        """The seeds as given."""
        return self.blocks[-1].src_nodes[self.seed_index]

    def to(self, device: torch.device | str) -> Batch:
        """Return the same batch with tensors on `device`."""
        return self._map(lambda array: _to_tensor(array, device))

    def _map(self, convert: Callable[[Array], Array]) -> Batch:
        return replace(
            self,
            blocks=tuple(block._map(convert) for block in self.blocks),
            seed_index=convert(self.seed_index),
            pair_history=None if self.pair_history is None else convert(self.pair_history),
        )


def _to_tensor(array: Array, device: torch.device | str) -> torch.Tensor:
    import torch

    # Tensors cannot be read-only, and a sampler's arrays may be shared with other processes.
    return (torch.from_numpy(array.copy()) if isinstance(array, np.ndarray) else array).to(device)
