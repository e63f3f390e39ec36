"""Copies of one example's batch side by side, each with something changed, so that one pass scores them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distgnn.graph import Batch, Block, Seeds
from distgnn.graph.arrays import entries_of
from distgnn.sampling.weights import TOTALS

PER_ENTRY = ("edge_weights", "edge_ids", "values", "relations", "ages", "counts")


class Cells(NamedTuple):
    """Columns that get other values, which the rows take in turn."""

    places: np.ndarray
    values: np.ndarray

    def write(self, table: np.ndarray, rows: np.ndarray) -> None:
        table[rows[:, None], self.places] = self.values[np.arange(len(rows)) % len(self.values)]


@dataclass(frozen=True)
class Variant:
    """The default changes nothing. Nodes go by their place in the batch.

    Attributes:
        gone, relation: The nodes and the relation whose edges are taken away.
        of_nodes: New cells for the input rows of `nodes`.
        of_edges: New cells for the features of the edges, or only of those in `relations`.
        of_seed: New cells for an edge's own columns.
        forgets_pair: Whether the pair has no earlier edges.
    """

    gone: np.ndarray | None = None
    relation: int = -1
    nodes: np.ndarray | None = None
    of_nodes: Cells | None = None
    relations: Sequence[int] | None = None
    of_edges: Cells | None = None
    of_seed: Cells | None = None
    forgets_pair: bool = False


class Example(NamedTuple):
    """What a model and a head get for some seeds."""

    seeds: Seeds
    batch: Batch
    x: np.ndarray
    history: np.ndarray | None

    def varied(self, variants: Sequence[Variant]) -> "Example":
        """From one seed, one for each variant. Node i of variant v is node `i * len(variants) + v`."""
        count = len(variants)
        seeds, x = self.seeds[np.zeros(count, int)], np.repeat(self.x, count, axis=0)
        history = None if self.history is None else np.repeat(self.history, count, axis=0)
        is_gone = np.zeros((len(self.x), count), bool)
        for number, variant in enumerate(variants):
            if variant.gone is not None:
                is_gone[variant.gone, number] = True
            if variant.of_nodes is not None and variant.nodes is not None:
                variant.of_nodes.write(x, variant.nodes * count + number)
            if variant.of_seed is not None and seeds.features is not None:
                variant.of_seed.write(seeds.features, np.array([number]))
            if variant.forgets_pair and history is not None:
                history[number] = 0
        blocks = tuple(_varied(block, variants, is_gone) for block in self.batch.blocks)
        seed_index = (self.batch.seed_index * count + np.arange(count)[:, None]).ravel()
        return Example(seeds, Batch(blocks, seed_index), x, history)


def _varied(block: Block, variants: Sequence[Variant], is_gone: np.ndarray) -> Block:
    count = len(variants)
    sizes = np.repeat(np.diff(block.indptr), count)
    entries, rows = entries_of(np.repeat(block.indptr[:-1], count), sizes), np.repeat(np.arange(len(sizes)), sizes)
    numbers, sources = rows % count, block.indices[entries]
    per_node = {name: getattr(block, name) for name in (*TOTALS, "src_nodes", "src_times")}
    per_entry = {name: getattr(block, name) for name in PER_ENTRY}
    arrays = {name: np.repeat(array, count) for name, array in per_node.items() if array is not None}
    arrays |= {name: array[entries] for name, array in per_entry.items() if array is not None}
    data = {name: array[entries] for name, array in block.edge_data.items()}
    relations = arrays.get("relations", np.zeros(len(entries), np.int32))
    for number, variant in enumerate(variants):
        if variant.of_edges is not None:
            is_changed = (numbers == number) & (variant.relations is None or np.isin(relations, variant.relations))
            variant.of_edges.write(data["features"], np.flatnonzero(is_changed))

    of_relation = relations == np.array([variant.relation for variant in variants])[numbers]
    kept = ~of_relation & ~is_gone[sources, numbers]
    if not kept.all():
        _recount(arrays, rows, relations, kept, of_relation)
    fields: dict[str, Any] = {name: array[kept] if name in PER_ENTRY else array for name, array in arrays.items()}
    return replace(
        block,
        indptr=np.searchsorted(rows[kept], np.arange(len(sizes) + 1)),
        indices=(sources * count + numbers)[kept].astype(np.int32),
        edge_data={name: array[kept] for name, array in data.items()},
        **fields,
    )


def _recount(
    arrays: dict[str, np.ndarray], rows: np.ndarray, relations: np.ndarray, kept: np.ndarray, of_relation: np.ndarray
) -> None:
    """Take the entries that are not `kept` off the counts, degrees and weights. A relation goes with all its edges."""
    is_first = (np.diff(rows, prepend=-1) != 0) | (np.diff(relations, prepend=-1) != 0)
    groups, firsts = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
    counts = arrays["counts"][firsts] if "counts" in arrays else arrays["degrees"][rows[firsts]]
    lost = np.where(of_relation[firsts], counts, np.minimum(np.bincount(groups, ~kept), counts)).astype(np.int32)
    if "counts" in arrays:
        arrays["counts"] = np.maximum(arrays["counts"] - lost[groups], 1)
    if "degrees" in arrays:
        before = arrays["degrees"].copy()
        np.subtract.at(arrays["degrees"], rows[firsts], lost)
        if "weighted_degrees" in arrays:
            arrays["weighted_degrees"] = arrays["weighted_degrees"] * arrays["degrees"] / np.maximum(before, 1)
    if "edge_weights" in arrays:
        weights = arrays["edge_weights"]
        whole, left = np.bincount(groups, weights), np.bincount(groups, weights * kept)
        arrays["edge_weights"] = weights * (whole / np.where(left > 0, left, 1)).astype(weights.dtype)[groups]
