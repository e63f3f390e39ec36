"""What a model needs to know of a graph. This module does not import torch."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from distgnn.graph.outline import NodeType, Outline
from distgnn.graph.triangles import closed_share


class Relation(NamedTuple):
    """A kind of edge. `src` and `dst` are places in the list of node types."""

    name: str
    src: int
    dst: int


@dataclass(frozen=True)
class Description:
    """A graph's kinds of node and edge. It tells nothing of the edges that are held out.

    Attributes:
        node_types: Each with its `name`, its `ranges` of node ids, and its `num_features`, the first columns of x.
        relations: By the numbers in `block.relations`.
        num_edge_features: The width of `block.edge_data["features"]`, or 0.
        ticks_per_unit: How many of the ticks in `block.ages` make a second or, where times are plain numbers, 1 of
            those. None in a graph without times.
        closed_share: For timed links, how often the training edges close triangles. Otherwise None.
        embeddings: How many of the last columns of x are learned vectors. A type that has them takes all of x.
        own_widths: For each node type, how many of its first features are not made from edges or ids, if known.
        bins: For each node type, the quantiles of its features in training. None unless from tables or memory.
    """

    node_types: tuple[NodeType, ...]
    relations: tuple[Relation, ...]
    num_edge_features: int = 0
    ticks_per_unit: int | None = None
    closed_share: float | None = None
    embeddings: int = 0
    own_widths: list[int] | None = field(default=None, compare=False)
    bins: list[dict[str, list]] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, store: Outline) -> Description:
        named = zip(store.relation_names, store.relation_types, strict=True)
        clock = store.clock
        has_timed_links = store.task == "link" and clock is not None
        return cls(
            node_types=tuple(store.node_types),
            relations=tuple(Relation(name, src, dst) for name, (src, dst) in named),
            num_edge_features=store.num_edge_features,
            ticks_per_unit=None if clock is None else clock.ticks_per_second or clock.ticks_per_unit,
            closed_share=closed_share(store.splits["train"], store.num_nodes) if has_timed_links else None,
            own_widths=store.own_widths or [kind.num_features for kind in store.node_types],
            bins=store.encoding.get("bins"),
        )

    @classmethod
    def of_plain(cls, num_features: int) -> Description:
        return cls((NodeType("node", [], num_features),), (Relation("edge", 0, 0),))

    def with_embeddings(self, width: int, types: Collection[str], in_dim: int) -> Description:
        if width == 0:
            return self
        kinds = (kind._replace(num_features=in_dim) if kind.name in types else kind for kind in self.node_types)
        return replace(self, node_types=tuple(kinds), embeddings=width)

    @property
    def timed(self) -> bool:
        return self.ticks_per_unit is not None

    @property
    def plain(self) -> bool:
        """Whether there is one kind of node, one kind of edge, and no time."""
        return len(self.node_types) == 1 and len(self.relations) == 1 and not self.timed
