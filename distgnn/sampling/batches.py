"""Builds a batch hop after hop, wherever the graph's rows are."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from distgnn import _native
from distgnn.graph import Batch, Block
from distgnn.graph.batch import Array, Scheme
from distgnn.sampling.engine import Engine
from distgnn.sampling.exclusion import Exclusion
from distgnn.sampling.recount import recount_by_estimate, recount_exactly
from distgnn.sampling.request import HopRequest

EDGE_DATA = "edge_data/"


class Picked(NamedTuple):
    """The in-edges picked for some nodes, as a CSR over global ids, with all that a block needs of them.

    `entries` has Block's per-entry arrays by field name, and its edge data as "edge_data/NAME".
    """

    indptr: Array
    sources: Array
    entries: Mapping[str, Array]
    scheme: Scheme | None


class GraphRows(Protocol):
    """The graph's rows under one step's weights, on this host or spread over several. `nodes` are distinct."""

    @property
    def unbiased(self) -> bool:
        """The sampler's argument of that name."""

    def pick(self, nodes: Array, request: HopRequest) -> Picked: ...

    def totals(self, nodes: Array, excluded: Exclusion | None = None) -> Mapping[str, Array]:
        """Block's per-node arrays by field name. With `excluded`, what `Weights.tally_without` gives."""


def build_batch(
    engine: Engine,
    rows: GraphRows,
    seeds: np.ndarray,
    requests: Sequence[HopRequest],
    excluded: Exclusion | None = None,
) -> Batch:
    """`excluded` needs an engine of NumPy arrays."""
    nodes, seed_index = engine.number_seeds(seeds)
    hops, indptrs_as_picked = [], []
    for request in requests:
        picked = rows.pick(nodes, request)
        if excluded is not None:
            indptrs_as_picked.append(picked.indptr)
            indptr, sources, entries = excluded.drop(nodes, picked.indptr, picked.sources, picked.entries)
            picked = Picked(indptr, sources, entries, picked.scheme)
        nodes, indices = engine.relabel(nodes, picked.sources)
        hops.append(_Relabelled(request, picked, indices, num_src=len(nodes)))

    totals = rows.totals(nodes)  # each hop's nodes start with those of the hop before, so all blocks share these
    blocks = [_block(hop, nodes, totals) for hop in reversed(hops)]
    if excluded is not None and rows.unbiased:
        blocks = recount_exactly(blocks, excluded.nodes, rows.totals(excluded.nodes, excluded))
    elif excluded is not None:
        blocks = recount_by_estimate(blocks, indptrs_as_picked[::-1], excluded)
    return Batch(tuple(blocks), seed_index)


class _Relabelled(NamedTuple):
    request: HopRequest
    picked: Picked
    indices: Array
    num_src: int


def _block(hop: _Relabelled, nodes: Array, totals: Mapping[str, Array]) -> Block:
    fields: dict[str, Any] = {name: array[: hop.num_src] for name, array in totals.items()}
    edge_data = {}
    for name, array in hop.picked.entries.items():
        if name.startswith(EDGE_DATA):
            edge_data[name.removeprefix(EDGE_DATA)] = array
        else:
            fields[name] = array
    return Block(
        indptr=hop.picked.indptr,
        indices=hop.indices,
        src_nodes=nodes[: hop.num_src],
        key=hop.request.key(_native.Stream.dropout) >> 1,
        edge_data=edge_data,
        scheme=hop.picked.scheme,
        fanout=hop.request.fanout,
        **fields,
    )
