"""Arranges a block so that a relational layer takes one matrix product per node type. This does not import torch.

A *group* is the entries of one dst node and one relation. Each dst node has a *slot* for each relation that can end at
its type, and none for the others. Laid side by side, the slots of a type's nodes are one dense matrix. A type with more
relations than `bases` has that many slots instead, and each of its groups is mixed into all of them.

The sizes of those matrices depend on the block's values, so the host finds them before the block goes to a GPU.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from distgnn import _native
from distgnn.graph.batch import Array, Block
from distgnn.nn.description import Description


@dataclass(frozen=True, eq=False)
class TypeOrder:
    """Some nodes, with those of one type brought together.

    Attributes:
        types: Those that occur, in the new order.
        sizes: How many nodes each of them has.
        order: The nodes' places, in the new order. None if that is the old one.
        places: The inverse of `order`.
    """

    types: list[int]
    sizes: list[int]
    order: Array | None = None
    places: Array | None = None

    def _map(self, convert: Callable[[Array], Array]) -> TypeOrder:
        return self if self.order is None else replace(self, order=convert(self.order), places=convert(self.places))


@dataclass(frozen=True, eq=False)
class Groups:
    """A block's G groups, and the P shares by which they reach the slots.

    Attributes:
        row_groups: `[num_dst + 1]`. Row i has the groups `row_groups[i]:row_groups[i + 1]`.
        indptr: `[G + 1]`. Group g has the block's entries `indptr[g]:indptr[g + 1]`.
        dst: `[G]`, as a row of the block.
        relations: `[G]`.
        counts: `[G]`, the edges that each has in the whole graph.
        share_groups: `[P]`.
        share_slots: `[P]`. Slots are numbered through the dst nodes in their `TypeOrder`.
        share_coefficients: `[P]` places in the flattened `[relations, bases]` coefficients, or one past their end for
            a group that has a slot to itself. None if all have.
        spans: For each relation that has entries: its number, the most entries or edges of any group, and the least
            and the greatest age. They stay on the host.
    """

    row_groups: Array
    indptr: Array
    dst: Array
    relations: Array
    counts: Array
    share_groups: Array
    share_slots: Array
    share_coefficients: Array | None
    spans: list[tuple[int, int, int, int]]

    def _map(self, convert: Callable[[Array], Array]) -> Groups:
        return Groups(**{name: x if x is None or name == "spans" else convert(x) for name, x in vars(self).items()})


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrangedBlock(Block):
    groups: Groups
    src_order: TypeOrder
    dst_order: TypeOrder

    def by_group(self) -> Block:
        """The same entries, with a row for each group."""
        return replace(self, indptr=self.groups.indptr, degrees=self.groups.counts, relations=None)

    def _map(self, convert: Callable[[Array], Array]) -> ArrangedBlock:
        return ArrangedBlock(
            **self._converted(convert),
            groups=self.groups._map(convert),
            src_order=self.src_order._map(convert),
            dst_order=self.dst_order._map(convert),
        )


class Slots:
    """The slots of each node type.

    Attributes:
        per_type: How many a node of each type has.
        src_types: For the slots of all types in turn, the type that their messages come from. None if any are mixed.
        of_relations: Each relation's first slot among those of all types.
    """

    def __init__(self, description: Description, bases: int) -> None:
        relations, self.bases = description.relations, bases
        self.num_relations = len(relations)
        self._dst_types = np.array([relation.dst for relation in relations], np.int64)
        incoming = [np.flatnonzero(self._dst_types == number) for number in range(len(description.node_types))]
        self.per_type = [min(len(numbers), bases) for numbers in incoming]
        self._is_mixed, self._first_slots = np.zeros(len(relations), bool), np.zeros(len(relations), np.int64)
        for numbers in incoming:
            if len(numbers) > bases:
                self._is_mixed[numbers] = True
            else:
                self._first_slots[numbers] = np.arange(len(numbers))
        self.src_types = None if self._is_mixed.any() else [relations[r].src for r in np.concatenate(incoming)]
        self.of_relations = ((np.cumsum(self.per_type) - self.per_type)[self._dst_types] + self._first_slots).tolist()

        ranges = [(*ends, number) for number, kind in enumerate(description.node_types) for ends in kind.ranges]
        self._starts, _, self._range_types = np.array(sorted(ranges), np.int64).T.copy()

    def arrange(self, block: Block) -> ArrangedBlock:
        """`block` holds NumPy arrays, as does the result."""
        dst_types, dst_order = self._by_type(block.dst_nodes)
        _, src_order = self._by_type(block.src_nodes)
        groups = self._groups(block, dst_types, dst_order)
        return ArrangedBlock(
            **block._converted(lambda array: array), groups=groups, src_order=src_order, dst_order=dst_order
        )

    def _by_type(self, nodes: np.ndarray) -> tuple[np.ndarray, TypeOrder]:
        types, *order = _native.slots.order_by_type(nodes, self._starts, self._range_types, len(self.per_type))
        return types, TypeOrder(*order) if len(nodes) > 0 else TypeOrder([0], [0])

    def _groups(self, block: Block, dst_types: np.ndarray, dst_order: TypeOrder) -> Groups:
        degrees = None if block.degrees is None else block.degrees[: block.num_dst]
        row_groups, indptr, dst, relations, counts, spans = _native.slots.find_groups(
            block.indptr,
            block.num_edges,
            block.relations,
            block.counts,
            block.ages,
            degrees,
            dst_types,
            self._dst_types,
        )
        slot_counts = np.array([self.per_type[kind] for kind in dst_order.types]).repeat(dst_order.sizes)
        node_slots = slot_counts.cumsum() - slot_counts
        if dst_order.places is not None:
            node_slots = node_slots[dst_order.places]
        share_groups, share_slots = np.arange(len(dst)), node_slots.take(dst) + self._first_slots.take(relations)
        coefficients = None
        if self.src_types is None:
            shares = np.where(self._is_mixed[relations], self.bases, 1)
            share_groups = np.repeat(share_groups, shares)
            basis = np.arange(len(share_groups)) - (np.cumsum(shares) - shares)[share_groups]
            share_slots = share_slots[share_groups] + basis
            first_coefficients = np.where(self._is_mixed[relations], relations, self.num_relations) * self.bases
            coefficients = first_coefficients[share_groups] + basis
        return Groups(row_groups, indptr, dst, relations, counts, share_groups, share_slots, coefficients, spans)
