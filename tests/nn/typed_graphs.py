"""A small graph with types, relations and times, its blocks built the slow way, and a slow twin of the model."""

import math
from dataclasses import dataclass, replace

import torch
from torch.nn import functional

from distgnn.graph.batch import Block
from distgnn.graph.outline import NodeType
from distgnn.nn.description import Description, Relation

# Shops have no feature and no in-edge, items have a second range, and "returned" has no edges.
SHOP = Description(
    node_types=(
        NodeType("user", [(0, 6)], 3),
        NodeType("item", [(6, 10), (13, 15)], 2),
        NodeType("shop", [(10, 13)], 0),
    ),
    relations=(
        Relation("bought", 0, 1),
        Relation("bought_by", 1, 0),
        Relation("follows", 0, 0),
        Relation("sells", 2, 1),
        Relation("mails", 2, 0),
        Relation("returned", 1, 0),
    ),
    num_edge_features=2,
    ticks_per_unit=10,
)
SEEDS = [(0, 9000), (7, 9000), (0, 4000), (11, 9000), (3, 0), (14, 6000), (2, 9000)]


@dataclass
class TypedGraph:
    description: Description
    edges: list  # of (relation, time, src, dst), sorted
    x: torch.Tensor
    features: torch.Tensor

    def in_edges(self, node, time):
        return [e for e, (_, at, _, dst) in enumerate(self.edges) if dst == node and at < time]

    def block(self, seeds, pick=lambda edges: edges):
        """`seeds` are (node, time). `pick` chooses among the edges of one node and relation."""
        nodes, indptr, entries = list(seeds), [0], []
        for node, time in seeds:
            for relation in range(len(self.description.relations)):
                group = [e for e in self.in_edges(node, time) if self.edges[e][0] == relation]
                for e in pick(group) if group else ():
                    _, at, src, _ = self.edges[e]
                    if (src, time) not in nodes:
                        nodes.append((src, time))
                    entries.append((nodes.index((src, time)), relation, time - at, len(group), e))
            indptr.append(len(entries))
        indices, relations, ages, counts, ids = torch.tensor(entries, dtype=torch.int64).view(-1, 5).T.contiguous()
        return Block(
            indptr=torch.tensor(indptr),
            indices=indices.int(),
            src_nodes=torch.tensor([node for node, _ in nodes], dtype=torch.int32),
            degrees=torch.tensor([len(self.in_edges(*node)) for node in nodes], dtype=torch.int32),
            key=5,
            edge_data={"features": self.features[ids]},
            src_times=torch.tensor([time for _, time in nodes]),
            relations=relations.int(),
            ages=ages,
            counts=counts.int(),
        )

    def inputs(self, seeds, layers=2):
        blocks = []
        for _ in range(layers):
            blocks.insert(0, self.block(seeds))
            seeds = list(zip(blocks[0].src_nodes.tolist(), blocks[0].src_times.tolist(), strict=True))
        return blocks, self.x[blocks[0].src_nodes]


def shop(description=SHOP, edges_per_relation=14):
    generator = torch.Generator().manual_seed(0)

    def draw(kind):
        nodes = description.node_types[kind].nodes()
        return int(nodes[torch.randint(len(nodes), (), generator=generator)])

    edges = sorted(
        (r, int(torch.randint(9000, (), generator=generator)), draw(relation.src), draw(relation.dst))
        for r, relation in enumerate(description.relations)
        for _ in range(edges_per_relation if relation.name != "returned" else 0)
    )
    x = torch.randn(15, 3, generator=generator, dtype=torch.float64)
    for kind in description.node_types:
        x[kind.nodes(), kind.num_features :] = 0
    return TypedGraph(description, edges, x, torch.randn(len(edges), 2, generator=generator, dtype=torch.float64))


def bare_shop():
    """With no times and no edge features."""
    return shop(replace(SHOP, num_edge_features=0, ticks_per_unit=None))


def twin(model, kind, description, blocks, x):
    """`RelationalNet` without dropout, on blocks of all edges: one node and one relation at a time."""
    type_of = {node: t for t, node_type in enumerate(description.node_types) for node in node_type.nodes()}
    h = [row @ model.encoders[type_of[node]] for node, row in zip(blocks[0].src_nodes.tolist(), x, strict=True)]
    for i, (layer, block) in enumerate(zip(model.layers, blocks, strict=True)):
        edges, rows = _edge_inputs(layer, description, block), []
        for v, node in enumerate(block.dst_nodes.tolist()):
            out = h[v] @ layer.own_weight[type_of[node]] + layer.bias[type_of[node]]
            for r in range(len(description.relations)):
                mine = [e for e in range(*block.indptr[v : v + 2]) if block.relations[e] == r]
                if mine:
                    parts = _aggregate(layer, kind, block, v, r, mine, torch.stack(h), edges[mine])
                    message = torch.cat([*parts, x.new_tensor([1, math.log2(1 + len(mine))])])
                    out = out + message @ _relation_weight(layer, description, model.slots.bases, r)
            out = out + h[v] if model.residual and i > 0 else out
            out = model.norms[i](out) if model.norms else out
            rows.append(functional.elu(out) if kind == "gat" else out.relu())
        h = rows
    return model.output(torch.stack(h))


def _edge_inputs(layer, description, block):
    if not description.timed:
        return torch.zeros(block.num_edges, 0, dtype=torch.float64)
    doublings = (block.ages.double() / description.ticks_per_unit).log2()
    ages = torch.stack([((-8 + 2.5 * (k + 1) - doublings) / 2.5).clamp(0, 1) for k in range(16)], dim=1)
    given = torch.cat([block.edge_data["features"], 2 * ages], dim=1)
    return torch.cat([given, layer.edge_inputs.learned(given).relu()], dim=1)


def _relation_weight(layer, description, bases, r):
    def incoming(t):
        return [number for number, relation in enumerate(description.relations) if relation.dst == t]

    dst = description.relations[r].dst
    first = sum(min(len(incoming(t)), bases) for t in range(dst))
    weights = torch.cat([layer.src_weight.flatten(1, 2), layer.edge_weight], dim=1)
    if len(incoming(dst)) <= bases:
        return weights[first + incoming(dst).index(r)]
    return sum(layer.coefficients[r, b] * weights[first + b] for b in range(bases))


def _aggregate(layer, kind, block, v, r, entries, h, edges):
    sources = block.indices[entries]
    if kind == "gcn":
        norm = (block.degrees.double() + 1).rsqrt()
        return [(norm[v] * norm[sources]) @ h[sources], edges.mean(0)]
    if kind == "gat":
        h = h.unflatten(1, (layer.heads, -1))
        scores = (h[sources] * layer.attention_src[r] + h[v] * layer.attention_dst[r]).sum(2)
        if edges.shape[1]:
            scores = scores + edges @ layer.attention_edge.T
        shares = functional.leaky_relu(scores, 0.2).softmax(0)
        return [(shares.unsqueeze(2) * h[sources]).sum(0).flatten(), shares.mean(1) @ edges]
    neighbours = h[sources] if layer.pool is None else layer.pool(h[sources]).relu()
    return [_reduce(name, rows) for rows in (neighbours, edges) if rows.shape[1] for name in layer.reductions]


def _reduce(name, rows):
    variance = (rows - rows.mean(0)).square().mean(0)
    if name == "var":
        return variance
    if name == "std":
        return torch.where(variance > 1e-5, variance.clamp(min=1e-5).sqrt(), 0)
    return getattr(rows, name)(0).values if name in ("max", "min") else getattr(rows, name)(0)
