"""A small graph, and blocks of it built the slow way."""

from dataclasses import dataclass

import torch

from distgnn.graph.batch import Block


@dataclass
class SmallGraph:
    src: torch.Tensor
    dst: torch.Tensor
    n: int
    weights: torch.Tensor | None = None

    @property
    def edge_index(self):
        return torch.stack([self.src, self.dst])

    def adj(self):
        values = torch.ones(len(self.src), dtype=torch.float64) if self.weights is None else self.weights
        return torch.sparse_coo_tensor(self.edge_index.flip(0), values, (self.n, self.n), check_invariants=True)

    def block(self, seeds, key=0, pick=lambda edges: edges):
        """The seeds' in-edges, or those of each seed that `pick` returns."""
        picked = [pick((self.dst == seed).nonzero().flatten()).tolist() for seed in seeds]
        edges = torch.tensor([e for row in picked for e in row], dtype=torch.int64)
        nodes = list(dict.fromkeys([*seeds, *self.src[edges].tolist()]))
        loops = self.src == self.dst
        weights = torch.ones(len(self.src), dtype=torch.float64) if self.weights is None else self.weights
        from_others = torch.zeros(self.n, dtype=torch.float64).index_add(0, self.dst[~loops], weights[~loops])
        own = torch.ones(self.n, dtype=torch.float64).index_copy(0, self.dst[loops], weights[loops])
        return Block(
            indptr=torch.tensor([0, *map(len, picked)]).cumsum(0),
            indices=torch.tensor([nodes.index(u) for u in self.src[edges].tolist()], dtype=torch.int32),
            src_nodes=torch.tensor(nodes, dtype=torch.int32),
            degrees=self.dst.bincount(minlength=self.n)[nodes].int(),
            key=key,
            edge_ids=edges,
            values=None if self.weights is None else weights[edges],
            weighted_degrees=from_others[nodes] if self.weights is not None or loops.any() else None,
            loop_values=None if self.weights is None else own[nodes],
        )

    def blocks(self, seeds, layers, key=0):
        blocks = []
        for layer in range(layers):
            blocks.insert(0, self.block(seeds, key=key * layers + layer))
            seeds = blocks[0].src_nodes.tolist()
        return blocks


def random_graph(n=30, edges=120, weighted=False, seed=0):
    """Directed, with a few self-loops; the last two nodes have no in-edges."""
    generator = torch.Generator().manual_seed(seed)
    pairs = torch.randperm(n * (n - 2), generator=generator)[:edges]
    pairs = pairs[pairs % n != pairs // n]
    loops = torch.tensor([0, 3, 4])
    src, dst = torch.cat([pairs % n, loops]), torch.cat([pairs // n, loops])
    weights = torch.rand(len(src), generator=generator, dtype=torch.float64) + 0.1 if weighted else None
    return SmallGraph(src, dst, n, weights)
