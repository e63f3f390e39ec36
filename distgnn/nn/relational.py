"""GraphSAGE, GCN and GAT with weights for each relation and node type (after Schlichtkrull et al. 2018).

There is a linear encoder for each node type, then the layers, and a linear output. For node v of type t, a layer is

    sum over r of W_r [aggregate([h_u, e_uv]), 1, log2(1 + count)] + W_t h_v + b_t

over the relations r in which v has earlier edges, `count` of them. e holds the edge's features, its age on a
logarithmic scale, and a learned mix of the two. GCN sums h_u / sqrt(d_u d_v), with degrees over all relations as of
v's time, and takes the mean of e. GAT attends by h_v, h_u and e, with a softmax within the relation.

For timed links, the output also holds a sketch of the node's neighbourhood, by which the decoder sees common
neighbours. It weighs the more, the more often the training edges close triangles.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from distgnn.graph.batch import Block
from distgnn.nn.activation import NAME_MULTIPLIER, node_names
from distgnn.nn.aggregate import Features, dst_rows, gathered, reduce_rows, table_of
from distgnn.nn.arrangement import ArrangedBlock, Slots, TypeOrder
from distgnn.nn.config import split_aggregator
from distgnn.nn.description import Description
from distgnn.nn.edge_inputs import EdgeInputs
from distgnn.nn.estimates import estimate_reductions, neighbor_weights
from distgnn.nn.slot_layout import WeightShape
from distgnn.nn.slot_products import REDUCTIONS, Operands, SlotProducts, has_kernel, laid_out_weights
from distgnn.ops import direct
from distgnn.ops.arguments import pattern_of
from distgnn.ops.attention import SLOPE
from distgnn.ops.pattern import Pattern
from distgnn.ops.primitives import accumulator

_COUNT_WIDTH = 2
_KEPT_BYTES = 16 << 20  # for each layer


class RelationalLayer(nn.Module):
    """`out[v] = Σ_r W_r [aggregate([h[u], e[u → v]] for u → v in r), 1, log2(1 + count)] + W_t h[v] + b_t`.

    r runs over the relations of which v has edges, t is v's type, and e is from `EdgeInputs`. Where more relations
    end at a type than there are bases, `W_r = Σ_b coefficients[r, b] V_b`. Maps `[num_src, dim]` to `[num_dst, dim]`.
    With `in_dim`, h is the nodes' features, padded with zeros to that width. Subclasses say how to aggregate.
    """

    is_linear = False  # whether `aggregate` commutes with a linear map of h

    def __init__(
        self, description: Description, slots: Slots, dim: int, reductions: int = 1, in_dim: int | None = None
    ) -> None:
        super().__init__()
        in_dim = dim if in_dim is None else in_dim
        self.slots, self.edge_inputs = slots, EdgeInputs(description)
        num_slots, num_types = sum(slots.per_type), len(slots.per_type)
        edge_width = reductions * self.edge_inputs.width + _COUNT_WIDTH
        self.src_weight = uniform((num_slots, reductions, in_dim, dim), fan_in=reductions * in_dim)
        self.edge_weight = uniform((num_slots, edge_width, dim), fan_in=edge_width)
        self.own_weight = uniform((num_types, in_dim, dim), fan_in=in_dim)
        self.bias = uniform((num_types, dim), fan_in=in_dim)
        self.coefficients = None
        if slots.src_types is None:
            self.coefficients = nn.Parameter(torch.randn(slots.num_relations, slots.bases) / slots.bases**0.5)
        else:
            self.src_types: Tensor
            self.register_buffer("src_types", torch.tensor(slots.src_types, dtype=torch.int64), persistent=False)

    @property
    def takes_encoders(self) -> bool:
        return self.is_linear and self.coefficients is None

    def zero_count_weights(self) -> None:
        nn.init.zeros_(self.edge_weight[:, -_COUNT_WIDTH:])

    def aggregate(self, block: ArrangedBlock, groups: Block, h: Features, edges: Tensor | None) -> list[Tensor]:
        """For each row of `groups`, each reduction of h and then each reduction of `edges`."""
        raise NotImplementedError

    def forward(self, block: ArrangedBlock, x: Features, encoders: Tensor | None = None) -> Tensor:
        """With `encoders` of `[types, in_dim, dim]`, h is x times its type's encoder.

        They are then multiplied into the weights, so that only narrow rows are read, and h never exists.
        """
        src_weight: Tensor = self.src_weight
        own_weight: Tensor = self.own_weight
        if encoders is not None:
            src_weight = encoders.index_select(0, self.src_types).unsqueeze(1) @ src_weight
            own_weight = encoders @ own_weight
        self.edge_inputs.check(block)
        edges = None if self.edge_inputs.learned is None else self.edge_inputs(block, accumulator(table_of(x).dtype))
        operands = Operands((src_weight, self.edge_weight, own_weight, self.bias), x, edges)
        return self._products(block, operands, is_encoded=encoders is not None)

    def _products(self, block: ArrangedBlock, operands: Operands, is_encoded: bool = False) -> Tensor:
        (src_weight, edge_weight, own_weight, bias), x, edges = operands
        slot_weights = torch.cat([src_weight.flatten(1, 2), edge_weight], dim=1).split(self.slots.per_type)
        own_weights, biases, order = own_weight.unbind(), bias.unbind(), block.dst_order

        slots = self.fill_slots(block, self._messages(block, x, edges))
        outputs = []
        for kind, neighbours, own in zip(order.types, slots, split_by_type(dst_rows(block, x), order), strict=True):
            weight = torch.cat([slot_weights[kind].flatten(0, 1), own_weights[kind]])
            outputs.append(torch.addmm(biases[kind], torch.cat([neighbours, own], dim=1), weight))
        return join_types(outputs, order)

    def _messages(self, block: ArrangedBlock, x: Features, edges: Tensor | None) -> Tensor:
        """A row for each group."""
        dtype = accumulator(table_of(x).dtype)
        groups = block.by_group()
        parts = self.aggregate(block, groups, x, self.edge_inputs(block, dtype) if edges is None else edges)
        log_counts = (groups.degrees.to(dtype) + 1).log2()
        counts = torch.stack([torch.ones_like(log_counts), log_counts], dim=1)
        if block.scheme == "independent" and block.edge_weights is not None:
            # Such picks may miss a whole group. The sum of their weights is 1 on average, which makes up for that.
            counts = counts * pattern_of(groups).segments().multiply(block.edge_weights.to(dtype).unsqueeze(1))
        return torch.cat([*parts, counts], dim=1)

    def fill_slots(self, block: ArrangedBlock, messages: Tensor) -> list[Tensor]:
        """For each type among the dst nodes, `[nodes, slots * width]`."""
        groups, order, (num_groups, width) = block.groups, block.dst_order, messages.shape
        shapes = [(size, self.slots.per_type[kind]) for kind, size in zip(order.types, order.sizes, strict=True)]
        sizes = [nodes * slots for nodes, slots in shapes]
        shares = None
        if self.coefficients is not None and groups.share_coefficients is not None:
            with_one = functional.pad(self.coefficients.flatten(), (0, 1), value=1)
            shares = with_one.index_select(0, groups.share_coefficients).unsqueeze(1)
        to_slots = Pattern(groups.share_slots, groups.share_groups, False, sum(sizes), num_groups)
        parts = to_slots.multiply(messages, shares).split(sizes)
        return [part.view(nodes, slots * width) for part, (nodes, slots) in zip(parts, shapes, strict=True)]


class RelationalSAGE(RelationalLayer):
    """Aggregates as `SAGEConv` does. "pool" transforms only h, and takes the maximum of both h and e."""

    def __init__(
        self, description: Description, slots: Slots, dim: int, aggregator: str, in_dim: int | None = None
    ) -> None:
        reductions = split_aggregator("aggregator", aggregator)
        super().__init__(description, slots, dim, len(reductions), in_dim)
        self.reductions, self.is_linear = reductions, set(reductions) <= {"mean", "sum"}
        width = self.src_weight.shape[2]
        self.pool = nn.Linear(width, width) if aggregator == "pool" else None
        self._description, self._reads_features = description, in_dim is not None
        self._may_fuse = self.pool is None and self.coefficients is None and set(reductions) <= REDUCTIONS
        self._fused: dict[tuple[int, bool], SlotProducts] = {}
        self._kept: Callable[[Pattern], Tensor] | None = None

    def keep_weights(self) -> None:
        """For a layer that will never change again: each layout's weights are then put together only once."""
        weights = [weight.detach() for weight in (self.src_weight, self.edge_weight, self.own_weight, self.bias)]
        layouts = _KEPT_BYTES // sum(weight.nbytes for weight in weights)
        self._kept, self._fused = lru_cache(layouts)(partial(laid_out_weights, weights)), {}

    def _products(self, block: ArrangedBlock, operands: Operands, is_encoded: bool = False) -> Tensor:
        composed = partial(super()._products, block)
        if not (self._may_fuse and has_kernel(block, operands)):
            return composed(operands)
        in_dim = table_of(operands.x).shape[1]
        if (in_dim, is_encoded) not in self._fused:
            fused = self._fuse(in_dim, is_padded=is_encoded or self._reads_features)
            self._fused[in_dim, is_encoded] = fused if is_encoded else replace(fused, kept=self._kept)
        return self._fused[in_dim, is_encoded](block, operands, composed)

    def _fuse(self, in_dim: int, is_padded: bool) -> SlotProducts:
        types, relations, edges = self._description.node_types, self._description.relations, self.edge_inputs
        widths = [min(kind.num_features, in_dim) if is_padded else in_dim for kind in types]
        slots = [(slot, r.dst, widths[r.src]) for slot, r in zip(self.slots.of_relations, relations, strict=True)]
        if edges.learned is None:
            shape = WeightShape(slots, widths, len(self.reductions), in_dim, edge_width=0, age_width=edges.width)
            return SlotProducts(shape, self.reductions, edges.ticks_per_unit)
        shape = WeightShape(slots, widths, len(self.reductions), in_dim, edge_width=edges.width, age_width=0)
        return SlotProducts(shape, self.reductions, ticks_per_unit=None)

    def aggregate(self, block: ArrangedBlock, groups: Block, h: Features, edges: Tensor | None) -> list[Tensor]:
        if self.pool is not None:
            h = self.pool(gathered(h)).relu()
        return estimate_reductions(groups, h, self.reductions) + _reduce_edges(groups, edges, self.reductions)


class RelationalGCN(RelationalLayer):
    """Adds up `value * h[u] / √(d[u] d[v])`, with `GCNConv`'s degrees over all relations, and takes the mean of e."""

    is_linear = True

    def aggregate(self, block: ArrangedBlock, groups: Block, h: Features, edges: Tensor | None) -> list[Tensor]:
        dtype = accumulator(table_of(h).dtype)
        degrees = (block.degrees if block.weighted_degrees is None else block.weighted_degrees).to(dtype)
        degrees = degrees + (1 if block.loop_values is None else block.loop_values.to(dtype))
        norm = degrees.rsqrt().masked_fill(degrees == 0, 0)
        weights = neighbor_weights(groups, "sum", dtype) * norm.index_select(0, block.indices)
        weights = weights * norm.index_select(0, pattern_of(block).entry_rows())
        if block.values is not None:
            weights = weights * block.values.to(dtype)
        return [reduce_rows(pattern_of(groups), h, ("sum",), weights), *_reduce_edges(groups, edges, ("mean",))]


class RelationalGAT(RelationalLayer):
    """Within a group, each head weighs its share of h's columns by `softmax(LeakyReLU(a_r · [h[v], h[u]] + a · e))`.

    The heads' mean weighs e.
    """

    def __init__(self, description: Description, slots: Slots, dim: int, heads: int, dropout: float, site: int) -> None:
        super().__init__(description, slots, dim)
        self.heads, self.dropout, self.site = heads, dropout, site
        shape, edge_width = (slots.num_relations, heads, dim // heads), self.edge_inputs.width
        self.attention_src = uniform(shape, fan_in=dim // heads)
        self.attention_dst = uniform(shape, fan_in=dim // heads)
        self.attention_edge = uniform((heads, edge_width), fan_in=edge_width) if edge_width > 0 else None

    def aggregate(self, block: ArrangedBlock, groups: Block, h: Features, edges: Tensor | None) -> list[Tensor]:
        pattern, by_head = pattern_of(groups), gathered(h).unflatten(1, (self.heads, -1))
        entry_groups = pattern.entry_rows()
        relations = block.groups.relations.index_select(0, entry_groups)

        def terms(vectors: Tensor, of_relations: Tensor, nodes: Tensor) -> Tensor:
            pairs = Pattern(of_relations, nodes, False, len(vectors), block.num_src)
            return pairs.dots(vectors.to(by_head.dtype), by_head)

        scores = terms(self.attention_dst, block.groups.relations, block.groups.dst).index_select(0, entry_groups)
        scores = scores + terms(self.attention_src, relations, block.indices)
        if edges is not None and self.attention_edge is not None:
            scores = scores + functional.linear(edges, self.attention_edge)
        scores = functional.leaky_relu(scores, SLOPE)
        if block.edge_weights is not None:
            scores = scores + block.edge_weights.to(scores.dtype).log().unsqueeze(1)
        shares = pattern.softmax(scores)
        if self.training and self.dropout > 0:
            shares = direct.dropout(shares, None, _edge_names(block), block.key, self.site, self.dropout)
        parts = [pattern.multiply(by_head, shares).flatten(1)]
        if edges is not None:
            parts.append(pattern.segments().multiply(edges, shares.mean(1, keepdim=True)))
        return parts


def uniform(shape: tuple[int, ...], fan_in: int) -> nn.Parameter:
    """As `nn.Linear` starts."""
    bound = max(fan_in, 1) ** -0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def split_by_type(rows: Tensor, order: TypeOrder) -> tuple[Tensor, ...]:
    return (rows if order.order is None else rows.index_select(0, order.order)).split(order.sizes)


def join_types(parts: list[Tensor], order: TypeOrder) -> Tensor:
    rows = parts[0] if len(parts) == 1 else torch.cat(parts)
    return rows if order.places is None else rows.index_select(0, order.places)


def _edge_names(block: Block) -> Tensor:
    names = node_names(block).long().index_select(0, pattern_of(block).entry_rows())
    for part in (block.src_nodes.index_select(0, block.indices), block.relations, block.ages):
        if part is not None:
            names = names * NAME_MULTIPLIER + part
    return names


def _reduce_edges(groups: Block, edges: Tensor | None, reductions: tuple[str, ...]) -> list[Tensor]:
    """`edges` has a row for each entry, so each entry becomes a src node of its own."""
    if edges is None:
        return []
    entries = torch.arange(groups.num_edges, dtype=groups.indices.dtype, device=edges.device)
    return estimate_reductions(replace(groups, indices=entries, src_nodes=entries), edges, reductions)
