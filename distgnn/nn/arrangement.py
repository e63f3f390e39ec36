"""Arranges a block so that a relational layer takes one matrix product per node type. This does not import torch.

A *group* is the entries of one dst node and one relation. Each dst node has a *slot* for each relation that can end at
its type, and none for the others. Laid side by side, the slots of a type's nodes are one dense matrix. A type with more
relations than `bases` has that many slots instead, and each of its groups is mixed into all of them.

The sizes of those matrices depend on the block's values, so the host finds them before the block goes to a GPU.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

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
        indptr: `[G + 1]`. Group g has the block's entries `indptr[g]:indptr[g + 1]`.
        dst: `[G]`, as a row of the block.
        relations: `[G]`.
        counts: `[G]`, the edges that each has in the whole graph.
        share_groups: `[P]`.
        share_slots: `[P]`. Slots are numbered through the dst nodes in their `TypeOrder`.
        share_coefficients: `[P]` places in the flattened `[relations, bases]` coefficients, or one past their end for
            a group that has a slot to itself. None if all have.
    """

    indptr: Array
    dst: Array
    relations: Array
    counts: Array
    share_groups: Array
    share_slots: Array
    share_coefficients: Array | None

    def _map(self, convert: Callable[[Array], Array]) -> Groups:
        return replace(self, **{name: convert(array) for name, array in vars(self).items() if array is not None})


@dataclass(frozen=True, eq=False, kw_only=True)
class ArrangedBlock(Block):
    groups: Groups
    src_order: TypeOrder
    dst_order: TypeOrder

    def _map(self, convert: Callable[[Array], Array]) -> ArrangedBlock:
        return ArrangedBlock(
            **_fields_of(Block(**_fields_of(self))._map(convert)),
            groups=self.groups._map(convert),
            src_order=self.src_order._map(convert),
            dst_order=self.dst_order._map(convert),
        )


def _fields_of(block: Block) -> dict[str, Array]:
    return {field.name: getattr(block, field.name) for field in fields(Block)}


class Slots:
    """The slots of each node type.

    Attributes:
        per_type: How many a node of each type has.
        src_types: For the slots of all types in turn, the type that their messages come from. None if any are mixed.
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

        ranges = [(*ends, number) for number, kind in enumerate(description.node_types) for ends in kind.ranges]
        self._starts, _, self._range_types = np.array(sorted(ranges)).T

    def arrange(self, block: Block) -> ArrangedBlock:
        """`block` holds NumPy arrays, as does the result."""
        types = self._range_types[np.searchsorted(self._starts, block.src_nodes, side="right") - 1]
        dst_order = _by_type(types[: block.num_dst])
        groups = self._groups(block, types, dst_order)
        return ArrangedBlock(**_fields_of(block), groups=groups, src_order=_by_type(types), dst_order=dst_order)

    def _groups(self, block: Block, types: np.ndarray, dst_order: TypeOrder) -> Groups:
        entry_rows = np.repeat(np.arange(block.num_dst, dtype=np.int32), np.diff(block.indptr))
        entry_relations = np.zeros(block.num_edges, np.int32) if block.relations is None else block.relations
        is_first = np.ones(block.num_edges, bool)
        is_first[1:] = (entry_rows[1:] != entry_rows[:-1]) | (entry_relations[1:] != entry_relations[:-1])
        firsts = np.flatnonzero(is_first)
        dst, relations = entry_rows[firsts], entry_relations[firsts]
        if (relations >= self.num_relations).any() or (self._dst_types[relations] != types[dst]).any():
            raise ValueError(
                "The block has a relation or a type that does not fit the model's description of the graph."
            )

        slot_counts = np.repeat(np.take(self.per_type, dst_order.types), dst_order.sizes)
        node_slots = np.cumsum(slot_counts) - slot_counts
        if dst_order.places is not None:
            node_slots = node_slots[dst_order.places]
        share_groups, share_slots = np.arange(len(firsts)), node_slots[dst] + self._first_slots[relations]
        coefficients = None
        if self.src_types is None:
            shares = np.where(self._is_mixed[relations], self.bases, 1)
            share_groups = np.repeat(share_groups, shares)
            basis = np.arange(len(share_groups)) - (np.cumsum(shares) - shares)[share_groups]
            share_slots = share_slots[share_groups] + basis
            first_coefficients = np.where(self._is_mixed[relations], relations, self.num_relations) * self.bases
            coefficients = first_coefficients[share_groups] + basis
        return Groups(
            indptr=np.append(firsts, block.num_edges),
            dst=dst,
            relations=relations,
            counts=block.degrees[dst] if block.counts is None else block.counts[firsts],
            share_groups=share_groups,
            share_slots=share_slots,
            share_coefficients=coefficients,
        )


def _by_type(types: np.ndarray) -> TypeOrder:
    if len(types) == 0:
        return TypeOrder([0], [0])
    sizes = np.bincount(types)
    present = np.flatnonzero(sizes)
    run_starts = np.append(0, np.flatnonzero(types[1:] != types[:-1]) + 1)
    if len(run_starts) == len(present):  # as when each hop reaches one type, and then no row has to move
        return TypeOrder(types[run_starts].tolist(), sizes[types[run_starts]].tolist())
    order = np.argsort(types.astype(np.min_scalar_type(len(sizes))), kind="stable")  # narrow numbers sort faster
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return TypeOrder(present.tolist(), sizes[present].tolist(), order, places)
