"""Which columns a block needs in each node type's matrix, and which rows of a layer's weights each is multiplied by.

Products take most of a step, so a matrix has no column that is 0 throughout the block: none for padding, for a relation
without entries, or for ages that do not occur. Columns that are equal throughout, as a mean and a maximum are along a
foreign key, become one, whose weights are added up. ops/sparse/slots.h fills the matrices.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from distgnn.nn.edge_inputs import AGE_WIDTH
from distgnn.ops.pattern import Pattern


@dataclass(frozen=True, eq=False)
class WeightShape:
    """A layer's weights as rows: those for each slot's sources, then for each slot's edges, own rows and biases.

    Attributes:
        relations: For each, its slot among those of all types, its dst type, and how many columns its sources have.
        widths: How many of the `in_dim` columns each node type has.
        edge_width: Of the edges' inputs, where they are a tensor.
        age_width: Of the encoded ages, where those are all the edges' inputs.
    """

    relations: list[tuple[int, int, int]]
    widths: list[int]
    reductions: int
    in_dim: int
    edge_width: int
    age_width: int

    @property
    def rows_per_edge_slot(self) -> int:
        return self.reductions * (self.edge_width + self.age_width) + 2

    def first_source_row(self, slot: int) -> int:
        return slot * self.reductions * self.in_dim

    def first_edge_row(self, slot: int) -> int:
        return self.first_source_row(len(self.relations)) + slot * self.rows_per_edge_slot

    def first_own_row(self, kind: int) -> int:
        return self.first_edge_row(len(self.relations)) + kind * self.in_dim

    def bias_row(self, kind: int) -> int:
        return self.first_own_row(len(self.widths)) + kind


class Present(NamedTuple):
    """A relation that has entries. Its age columns before `ages` are 0, and those after it equal the last."""

    relation: int
    is_single: bool
    ages: range


class Layout(NamedTuple):
    """
    Attributes:
        slots: The fields of each relation's `Slot` in ops/sparse/slots.h.
        widths: Of each matrix, and then of the sources of each relation that is projected first.
        weight_rows: From the layer's rows of weights to all of those columns in turn.
    """

    slots: list[tuple[int, ...]]
    widths: list[int]
    weight_rows: Pattern


_NO_SLOT = (-1, 0, 0, 0, 0, 0)


@lru_cache(256)
def lay_out(
    shape: WeightShape, types: tuple[int, ...], present: tuple[Present, ...], projected: tuple[int, ...]
) -> Layout:
    """Each of `types` has a matrix. The sources of `projected` are left out."""
    slots: list[tuple[int, ...]] = [_NO_SLOT] * len(shape.relations)
    by_type: dict[int, list[Present]] = {kind: [] for kind in types}
    for each in present:
        by_type[shape.relations[each.relation][1]].append(each)

    columns, widths = _Columns(), []
    for matrix, kind in enumerate(types):
        start = columns.count
        columns.add(shape.first_own_row(kind) + np.arange(shape.widths[kind]))
        columns.add(np.array([shape.bias_row(kind)]))
        for each in by_type[kind]:
            slot, _, width = shape.relations[each.relation]
            if each.relation in projected:
                width = 0
            ages = each.ages
            slots[each.relation] = (matrix, columns.count - start, width, ages.start, len(ages), int(each.is_single))
            _add_slot(columns, shape, slot, width, each)
        widths.append(columns.count - start)
    for relation in projected:
        slot, _, width = shape.relations[relation]
        first_rows = shape.first_source_row(slot) + shape.in_dim * np.arange(shape.reductions)[:, None]
        columns.add(first_rows + np.arange(width), np.arange(width))
        widths.append(width)
    return Layout(slots, widths, columns.pattern(shape.bias_row(len(shape.widths))))


class _Columns:
    def __init__(self) -> None:
        self.count = 0
        self._columns: list[np.ndarray] = []
        self._rows: list[np.ndarray] = []

    def add(self, rows: np.ndarray, columns: np.ndarray | None = None) -> None:
        """New columns for these rows of weights: one each, or else as `columns` says, which counts from 0 and rises."""
        columns = np.arange(rows.size) if columns is None else np.broadcast_to(columns, rows.shape).ravel()
        self._rows.append(rows.ravel())
        self._columns.append(self.count + columns)
        self.count += int(columns[-1]) + 1 if rows.size else 0

    def pattern(self, num_rows: int) -> Pattern:
        columns, rows = (torch.from_numpy(np.concatenate(parts)) for parts in (self._columns, self._rows))
        return Pattern(columns, rows, False, self.count, num_rows)


def _add_slot(columns: _Columns, shape: WeightShape, slot: int, width: int, present: Present) -> None:
    reductions = np.arange(shape.reductions)[:, None]
    copies = np.zeros_like(reductions) if present.is_single else reductions

    def add_reductions(first_row: int, rows_apart: int, places: np.ndarray, count: int) -> None:
        columns.add(first_row + reductions * rows_apart + np.arange(len(places)), copies * count + places)

    first_edge_row, ages = shape.first_edge_row(slot), present.ages
    add_reductions(shape.first_source_row(slot), shape.in_dim, np.arange(width), width)
    add_reductions(first_edge_row, shape.edge_width, np.arange(shape.edge_width), shape.edge_width)
    if ages:
        places = np.arange(AGE_WIDTH - ages.start).clip(max=len(ages) - 1)
        add_reductions(first_edge_row + ages.start, AGE_WIDTH, places, len(ages))
    count_rows = first_edge_row + shape.rows_per_edge_slot - 2 + np.arange(2)
    columns.add(count_rows, np.array([0, 0 if present.is_single else 1]))
