"""The in-edges of the nodes that added edges touch, in the order that the writer would give them."""

from collections.abc import Mapping

import numpy as np

from distgnn.data.edge_sorter import SORTED_BY, are_listed, edge_hashes, sum_repeats
from distgnn.data.edge_streams import EDGE_ID, ENCODED, MIRRORED, RELATION, TIME, Edges
from distgnn.errors import DataError
from distgnn.graph import Graph, Store
from distgnn.graph.arrays import entries_of
from distgnn.graph.column_names import AnyCase

PROB = "\0prob"  # the sampler's weight, where the run has changed the stored ones


def stored_columns(store: Store) -> dict[str, np.ndarray]:
    """The store's arrays by position, named as in `Edges`."""
    graph, columns = store.graph, dict(store.graph.edge_data)
    if store.num_edge_features > 0:
        columns[ENCODED] = columns.pop("features")
    others = {EDGE_ID: graph.edge_ids, TIME: graph.times, RELATION: graph.relations}
    return columns | {name: array for name, array in others.items() if array is not None}


def changed_rows(store: Store, nodes: np.ndarray, added: Edges, prob: np.ndarray | None) -> Edges:
    """`nodes` are sorted, and include both ends of the `added` edges. `prob` is by position."""
    old = nodes[nodes < store.num_nodes]
    starts = store.indptr[old]
    sizes = store.indptr[old + 1] - starts
    positions, columns = entries_of(starts, sizes), stored_columns(store)
    if prob is not None:
        columns[PROB] = prob
    data = {EDGE_ID: positions} | {name: column[positions] for name, column in columns.items()}
    stored = Edges(store.graph.indices[positions], np.repeat(old, sizes), data)
    if len(added.src) == 0:
        return stored
    is_summed = store.encoding.get("repeats") == "sum"
    if is_summed and ENCODED in data:  # a mean over the repeats, which becomes a sum again
        data[ENCODED] = data[ENCODED] * np.maximum(data["count"], 1)[:, None]

    if not is_mirrored(store):
        edges, ties = joined([stored, added]), []
    else:
        flags = store._arrays.get("mirrored")
        stored = _marked(stored, False if flags is None else flags[positions])
        added, ties = _marked(added, False), [MIRRORED] if flags is None else [EDGE_ID, MIRRORED]
        if is_summed:
            _refuse_twins(stored, added, nodes)
        if flags is None or is_summed:  # the stored edges' rows of the input are not known, so they stay as they are
            edges = joined([stored, _mirrored(added, nodes)])
        else:
            edges = _mirrored(joined([stored, added]), nodes)
    keys = [edges.data[name] for name in (*ties, *SORTED_BY) if name in edges.data]
    edges = edges.where(np.lexsort([*keys, edges.dst]))
    if not is_summed:
        return edges
    counted, count = edges._replace(data={"count": edges.data["count"], **edges.data}), len(edges.src)
    return sum_repeats(np.array([count]), counted, np.ones(count, bool))[1]


def is_mirrored(store: Store) -> bool:
    """Whether each edge's reverse was added within its own relation."""
    return store.undirected and num_given_relations(store) == store.num_relations


def num_given_relations(store: Store) -> int:
    return int(store.encoding.get("schema", {}).get("num_given_relations", 1))


def as_graph(store: Store, nodes: np.ndarray, edges: Edges) -> Graph:
    """A graph with a row for each of `nodes`, whose sources are the store's numbers."""
    data = {name: np.ascontiguousarray(edges.data[name]) for name in store.graph.edge_data if name in edges.data}
    if ENCODED in edges.data:
        data["features"] = edges.data[ENCODED]
    return Graph(
        np.append(np.searchsorted(edges.dst, nodes), len(edges.dst)),
        edges.src,
        edge_data=AnyCase(data),
        edge_ids=edges.data[EDGE_ID],
        times=edges.data.get(TIME),
        relations=edges.data.get(RELATION),
        num_relations=store.num_relations,
        _row_ids=nodes,
    )


def joined(parts: list[Edges]) -> Edges:
    """With the first part's columns, in its types."""

    def column(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays, dtype=arrays[0].dtype, casting="unsafe")

    data: Mapping[str, np.ndarray] = {name: column([part.data[name] for part in parts]) for name in parts[0].data}
    return Edges(column([part.src for part in parts]), column([part.dst for part in parts]), data)


def _marked(edges: Edges, is_reverse: np.ndarray | bool) -> Edges:
    return edges._replace(data={**edges.data, MIRRORED: np.broadcast_to(is_reverse, len(edges.src))})


def _mirrored(edges: Edges, nodes: np.ndarray) -> Edges:
    """Decide anew which reverses to add between `nodes`, since a new edge may be a stored one's reverse."""
    is_inner, is_reverse = np.isin(edges.src, nodes), edges.data[MIRRORED]
    given = edges.where(is_inner & ~is_reverse)
    given = given.where(np.argsort(given.data[EDGE_ID], kind="stable"))
    reverses = _marked(Edges(given.dst, given.src, given.data), True)
    is_listed = are_listed(_hashes(reverses, nodes), _hashes(given, nodes))
    return joined([edges.where(~(is_inner & is_reverse)), reverses.where(~is_listed)])


def _refuse_twins(stored: Edges, added: Edges, nodes: np.ndarray) -> None:
    """A sum does not tell how many of its edges the input listed, and so whether one more would be a new one."""
    reverses = stored.where(stored.data[MIRRORED])
    if np.isin(_hashes(added, nodes, "count"), _hashes(reverses, nodes, "count")).any():
        raise DataError(
            "add has an edge that the table lists the other way round, so under data.repeats=sum it may or may not be "
            "a repeat. To count it as one, swap its ends."
        )


def _hashes(edges: Edges, nodes: np.ndarray, *ignored: str) -> np.ndarray:
    compared = [edges.data[name] for name in sorted(edges.data) if name not in (EDGE_ID, MIRRORED, PROB, *ignored)]
    return edge_hashes(edges.src, edges.dst, compared, int(nodes[-1]) + 1)
