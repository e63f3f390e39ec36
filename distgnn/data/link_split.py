"""Splits untimed edges for link prediction. A pair of nodes goes to one split, with its reverse and its repeats."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from distgnn.data.config import DataConfig
from distgnn.data.contents import Contents, Links
from distgnn.data.draws import Purpose, deal, deal_to_each, draw
from distgnn.data.edge_sorter import EdgeSorter
from distgnn.data.edge_streams import EDGE_ID, NEVER, PERIOD, Edges, EdgeSpool
from distgnn.data.tables.names import EDGE_LABELS
from distgnn.errors import DataError
from distgnn.graph.arrays import slices
from distgnn.graph.folder import FolderWriter
from distgnn.graph.store import SPLITS

MOST_NODES = 2**31 - 1  # so that a pair fits in one number
LEAST_NON_EDGES = 20

# `key` is lower id * nodes + higher id. `ways` has bit 0 for an edge from lower to higher, and bit 1 for the reverse.
PAIR = np.dtype([("key", np.int64), ("ways", np.uint8), ("period", np.int8)])


def write_links(store: FolderWriter, contents: Contents, edges: EdgeSpool, config: DataConfig) -> np.ndarray:
    """Write the splits and their negatives, and return the sorted keys of the pairs that the graph must lack."""
    require_pairs_fit(contents)
    if contents.links is not None:
        config.refuse(("valid_share", "test_share", "split_seed"), "the split is given, unless data.split=random")
        return _write_given(store, contents, contents.links)
    require_only_links(contents, edges, config)
    pairs, held = _Pairs(contents, edges, store.scratch), []
    hashes = contents.node_hashes()
    given = [name for period, name in enumerate(SPLITS) if period in pairs.periods] if PERIOD in edges.names else None
    shares = config.shares("link", given)
    for some in pairs:
        ends = np.column_stack(np.divmod(some["key"], contents.num_nodes)).astype(np.int32)
        first, second = hashes[ends.T]
        bits, periods, ways = draw(config.split_seed, Purpose.PAIR_SPLIT, first + second), some["period"], some["ways"]
        drawn = periods == 0
        periods[drawn] = deal_to_each(bits[drawn], shares) if len(some) == pairs.count else deal(bits[drawn], shares)
        held.append(some["key"][(periods == 1) | (periods == 2)])
        if contents.undirected:  # of a pair that is listed both ways, one way is drawn
            ways = np.where(ways == 3, 1 + ((bits & 1) ^ (first < second)), ways)
        both_ways, is_listed = np.stack([ends, ends[:, ::-1]], axis=1), np.column_stack([ways & 1, ways & 2]) > 0
        for period, name in enumerate(SPLITS):
            store.add(f"split/{name}", both_ways[is_listed & (periods == period)[:, None]])
    counts = {name: store.arrays[f"split/{name}"].rows for name in SPLITS}
    if counts["train"] == 0:
        raise DataError(f"{contents.name} has no training edge between two nodes. Check its edges and its split.")
    how = "at random" if given is None else "as given"
    contents.notes.append(f"edges split {how}: {', '.join(f'{count:,} {name}' for name, count in counts.items())}")
    if others := pairs.num_edges - sum(counts.values()):
        contents.notes.append(f"{others:,} more edges are no examples: self-loops, repeats of a pair, or in no split")

    wanted = counts["valid"] + counts["test"]
    of_type = {number: contents.nodes_of_type(number) for number in contents.schema.seed_types}
    pools = [nodes[np.argsort(hashes[nodes])].astype(np.int32) for nodes in of_type.values()]
    non_edges = _non_edges(pairs, pools, contents.num_nodes, wanted, config.split_seed)
    if len(non_edges) < min(wanted, LEAST_NON_EDGES):
        raise DataError(f"Nearly all nodes of {contents.name} are linked, so there are no links to predict.")
    cut = counts["valid"]
    if len(non_edges) < wanted:
        contents.notes.append(f"warning: the graph is so dense that only {len(non_edges):,} non-edges were found")
        cut = max(min(cut, 1), len(non_edges) * cut // wanted)
    store.add("negative_pairs/valid", non_edges[:cut])
    store.add("negative_pairs/test", non_edges[cut:])
    return np.concatenate(held)


def require_pairs_fit(contents: Contents) -> None:
    if contents.num_nodes > MOST_NODES:
        raise DataError(f"{contents.name} has {contents.num_nodes:,} nodes, but a task on edges takes {MOST_NODES:,}.")


def require_only_links(contents: Contents, edges: EdgeSpool, config: DataConfig) -> None:
    if config.listed("edge_features"):
        return
    for name in EDGE_LABELS:
        if name in contents.edge_data and any((some.data[name] <= 0).any() for some in edges):
            raise DataError(
                f"{contents.name} has edges whose {name} is 0 or less, and so may not be links. Remove those, or set "
                "train.task=edge; or if all are links, set data.edge_features to none or to the columns to use."
            )


def add_listed_pairs(contents: Contents, listed: Mapping[str, np.ndarray], as_split: bool) -> None:
    """Add the `[n, 2]` edges of splits to a graph that may lack them. Added edges have zeros for data.

    With `as_split`, the lists set PERIOD. Without a training list, all edges that are not held out are trained on.
    """
    pairs, stream, first_id = np.concatenate(list(listed.values())), contents.edges, contents.num_edges
    periods = np.repeat([SPLITS.index(name) for name in listed], list(map(len, listed.values()))).astype(np.int8)
    num_nodes = contents.num_nodes
    contents.num_edges += len(pairs)

    def keys_of(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        if contents.undirected or as_split:
            return pair_keys(src, dst, num_nodes)
        return src.astype(np.int64) * num_nodes + dst

    def edges() -> Iterator[Edges]:
        keys, is_present = keys_of(pairs[:, 0], pairs[:, 1]), np.zeros(len(pairs), bool)
        trained, held, blank = np.sort(keys[periods == 0]), np.sort(keys[periods > 0]), {}
        for src, dst, data in stream:
            own = keys_of(src, dst)
            is_present |= among(keys, np.sort(own))
            blank = {name: values[:0] for name, values in data.items()}
            if as_split:  # a held-out edge is taken from its list, in the direction that it has there
                is_trained = ~among(own, held) & (among(own, trained) if "train" in listed else True)
                data = {**data, PERIOD: np.where(is_trained, 0, NEVER).astype(np.int8)}
            yield Edges(src, dst, data)
        data = {name: np.zeros((len(pairs), *empty.shape[1:]), empty.dtype) for name, empty in blank.items()}
        if EDGE_ID in data:
            data[EDGE_ID] = first_id + np.arange(len(pairs))
        added = Edges(pairs[:, 0], pairs[:, 1], data | {PERIOD: periods} if as_split else data)
        yield added.where(~is_present | (as_split & (periods > 0)))

    contents.edges = edges()


def pair_keys(src: np.ndarray, dst: np.ndarray, num_nodes: int) -> np.ndarray:
    return np.minimum(src, dst).astype(np.int64) * num_nodes + np.maximum(src, dst)


def among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`np.isin` for sorted `known`."""
    found = np.zeros(len(keys), bool)
    if len(known):
        order = np.argsort(keys)  # searching in order stays in the cache
        found[order] = known[np.minimum(np.searchsorted(known, keys[order]), len(known) - 1)] == keys[order]
    return found


class _Pairs:
    """The distinct pairs of different nodes that have an edge, sorted by key, in a file."""

    def __init__(self, contents: Contents, spool: EdgeSpool, scratch: Path) -> None:
        self._path, self.count, disputed = scratch / "pairs", 0, 0
        self.periods: set[int] = set()
        self.num_edges = 0
        sorter = EdgeSorter(scratch, contents.num_nodes, spool.count, undirected=False)
        for edges in map(contents.schema.of_target, spool):
            self.num_edges += len(edges.src)
            src, dst, data = edges.where(edges.src != edges.dst)
            marks = {"ways": 1 + (src > dst).view(np.uint8), "period": data.get(PERIOD, np.zeros(len(src), np.int8))}
            sorter.add(Edges(np.maximum(src, dst), np.minimum(src, dst), marks))
        with self._path.open("wb") as file:
            for _, _, edges in sorter.rows():
                keys = pair_keys(edges.src, edges.dst, contents.num_nodes)
                order = np.argsort(keys)
                starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
                pairs, periods = np.empty(len(starts), PAIR), edges.data["period"][order]
                pairs["key"], pairs["period"] = keys[order[starts]], np.minimum.reduceat(periods, starts)
                # A column may put one pair in two splits, and then the later one holds it out.
                last = np.maximum.reduceat(np.where(periods == NEVER, -1, periods), starts)
                disputed += int((last > pairs["period"]).sum())
                pairs["period"] = np.maximum(last, pairs["period"])
                own = periods <= np.repeat(pairs["period"], np.diff(starts, append=len(keys)))
                pairs["ways"] = np.bitwise_or.reduceat(edges.data["ways"][order] * own, starts)
                file.write(pairs.view(np.uint8).data)
                self.count += len(pairs)
                self.periods.update(np.unique(pairs["period"]).tolist())
        if disputed:
            contents.notes.append(f"warning: splits overlap in {disputed:,} pairs of nodes; each went to the later one")

    def __iter__(self) -> Iterator[np.ndarray]:
        with self._path.open("rb") as file:
            for part in slices(max(1, self.count)):
                yield np.fromfile(file, PAIR, part.stop - part.start)


def _non_edges(pairs: _Pairs, pools: list[np.ndarray], num_nodes: int, wanted: int, seed: int) -> np.ndarray:
    """Distinct, uniform pairs of different nodes with no edge either way.

    `pools` has the nodes of the ends' one type, or of each of their two types, in an order set by ids.
    """
    sources, targets, ways = pools[0], pools[-1], 2 if len(pools) == 1 else 1
    ordered = len(sources) * len(targets)
    possible = (ordered if len(pools) == 2 else (ordered - len(sources)) // 2) - pairs.count
    wanted, ends, drawn = min(wanted, possible), np.empty((0, 2), np.int32), 0
    for _ in range(50):
        if len(ends) >= wanted:
            break
        hit_rate = ways * (possible - len(ends)) / ordered
        count = int(min(1.02 * (wanted - len(ends)) / hit_rate, 2 * wanted + 2**20)) + 64
        bits = draw(seed, Purpose.NON_EDGE, np.arange(drawn, drawn + 2 * count))
        drawn += len(bits)
        src, dst = sources[bits[::2] % np.uint64(len(sources))], targets[bits[1::2] % np.uint64(len(targets))]
        ends = np.concatenate([ends, np.column_stack([src, dst])])
        keys, first = np.unique(pair_keys(ends[:, 0], ends[:, 1], num_nodes), return_index=True)
        free = ends[first, 0] != ends[first, 1]
        for some in pairs:
            near = slice(*np.searchsorted(keys, [some["key"][0], some["key"][-1] + 1]))
            free[near] &= ~among(keys[near], np.ascontiguousarray(some["key"]))
        ends = ends[np.sort(first[free])]
    return ends[:wanted]


def _write_given(store: FolderWriter, contents: Contents, links: Links) -> np.ndarray:
    """A published split stays as it is, so that scores compare with published ones."""
    for kind, arrays in zip(("split", "negatives", "negative_pairs"), links, strict=True):
        for name, array in arrays.items():
            store.add(f"{kind}/{name}", array.astype(np.int32))
    held = np.concatenate([links.splits["valid"], links.splits["test"]])
    keys, train = np.sort(pair_keys(held[:, 0], held[:, 1], contents.num_nodes)), links.splits["train"]
    trained = among(keys, np.sort(pair_keys(train[:, 0], train[:, 1], contents.num_nodes)))
    if trained.any():
        contents.notes.append(
            f"warning: the data set also lists {trained.sum():,} of its valid and test edges as training edges, "
            "which stay in the graph"
        )
    return keys[~trained]
