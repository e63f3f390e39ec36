"""Writes the examples of a timed link store or an edge store: rows of the input, which all stay in the graph."""

import numpy as np

from distgnn.data.contents import Contents, Request
from distgnn.data.draws import Purpose, draw
from distgnn.data.edge_streams import EDGE_ID, ENCODED, NEVER, PERIOD, RELATION, TIME, Edges, EdgeSpool
from distgnn.data.link_split import among, require_only_links, require_pairs_fit
from distgnn.data.times import ALWAYS
from distgnn.errors import DataError
from distgnn.graph.folder import FolderWriter
from distgnn.graph.store import SPLITS

GROUPS = (*SPLITS, "rest")
ARRAYS = {EDGE_ID: "split_ids", TIME: "split_times", RELATION: "split_relations"}
DRAWS = 32  # for a negative, before nodes that appear later may be drawn too
LEAST_SHARE_FOUND = 0.5


def write_edge_examples(store: FolderWriter, contents: Contents, spool: EdgeSpool, request: Request) -> np.ndarray:
    """Return, for each period, the earliest time at which its edges may be known.

    That is the time of the last example of the periods before it. Where the split follows time, it moves no edge.
    """
    is_link, last_times = request.task == "link", np.full(len(SPLITS), ALWAYS)
    require_pairs_fit(contents)
    if is_link and not request.scoring:
        require_only_links(contents, spool, request.config)
    held_out: dict[str, list[Edges]] = {"valid": [], "test": []}
    for some in spool:
        edges = contents.schema.of_target(some)
        groups = edges.data[PERIOD].copy() if PERIOD in edges.data else np.full(len(edges.src), NEVER)
        if contents.labels is not None:
            groups[~contents.labels.at(edges.data[EDGE_ID]).known] = NEVER
        if is_link:
            groups[edges.src == edges.dst] = NEVER
        for period, name in enumerate(SPLITS if is_link else GROUPS):
            examples = edges.where(groups == period)
            _add_examples(store, name, examples, with_features=not is_link)
            if TIME in examples.data and name in SPLITS:
                last_times[period] = examples.data[TIME].max(initial=last_times[period])
            if is_link and name in held_out:
                held_out[name].append(Edges(examples.src, examples.dst, {TIME: examples.data[TIME]}))

    if contents.timeline is not None:
        store.add("first_times", contents.timeline.first_times)
    if is_link:
        negatives = _Negatives(contents, request.config.split_seed)
        store.add("arrivals", negatives.arrivals.astype(np.int32))
        for name, parts in held_out.items():
            store.add(f"negative_pairs/{name}", negatives.for_examples(parts, spool))
    return np.maximum.accumulate(np.append(ALWAYS, last_times))


def _add_examples(store: FolderWriter, name: str, examples: Edges, with_features: bool) -> None:
    store.add(f"split/{name}", np.column_stack([examples.src, examples.dst]).astype(np.int32))
    for key, array in ARRAYS.items():
        if key in examples.data:
            store.add(f"{array}/{name}", examples.data[key])
    if with_features and ENCODED in examples.data:
        store.add(f"split_features/{name}", examples.data[ENCODED])


class _Negatives:
    """Another dst for each example, of the right type, that has appeared before and has no such edge at that time.

    Draws go by ids and times, so neither later rows nor the nodes' numbers change them.
    """

    def __init__(self, contents: Contents, seed: int) -> None:
        assert contents.timeline is not None
        self._contents, self._seed, self._hashes = contents, seed, contents.node_hashes()
        nodes, first_times = contents.nodes_of_type(contents.schema.seed_types[1]), contents.timeline.first_times
        self.arrivals = nodes[np.lexsort((self._hashes[nodes], first_times[nodes]))]
        self._first_times = first_times[self.arrivals]

    def for_examples(self, parts: list[Edges], spool: EdgeSpool) -> np.ndarray:
        src, dst = np.concatenate([part.src for part in parts]), np.concatenate([part.dst for part in parts])
        times = np.concatenate([part.data[TIME] for part in parts])
        linked, own_keys = self._linked_at(np.unique(times), spool), self._keys(src, dst, times)
        earlier = np.searchsorted(self._first_times, times)
        found, is_open = np.zeros(len(src), np.int64), np.ones(len(src), bool)
        for attempt in range(2 * DRAWS):
            rows = np.flatnonzero(is_open)
            counts = earlier[rows] if attempt < DRAWS else np.full(len(rows), len(self.arrivals))
            bits = draw(self._seed, Purpose.NON_EDGE, own_keys[rows] + np.uint64(attempt))
            found[rows] = self.arrivals[bits % np.maximum(counts, 1).astype(np.uint64)]
            is_linked = among(self._keys(src[rows], found[rows], times[rows]), linked)
            is_open[rows] = (counts == 0) | (found[rows] == src[rows]) | is_linked
        if is_open.sum() > (1 - LEAST_SHARE_FOUND) * len(src):
            raise DataError(f"Nearly all nodes of {self._contents.name} are linked, so there are no links to predict.")
        if is_open.any():
            self._contents.notes.append(f"warning: the graph is so dense that {is_open.sum():,} negatives are edges")
        return np.column_stack([src, found]).astype(np.int32)

    def _keys(self, src: np.ndarray, dst: np.ndarray, times: np.ndarray) -> np.ndarray:
        return draw(0, Purpose.ID, self._hashes[src] + times.astype(np.uint64)) + self._hashes[dst]

    def _linked_at(self, times: np.ndarray, spool: EdgeSpool) -> np.ndarray:
        """The sorted keys of the edges at these sorted times."""
        keys = []
        for some in spool:
            edges = self._contents.schema.of_target(some)
            src, dst, data = edges.where(among(edges.data[TIME], times))
            keys.append(self._keys(src, dst, data[TIME]))
            if self._contents.undirected:
                keys.append(self._keys(dst, src, data[TIME]))
        return np.sort(np.concatenate(keys))
