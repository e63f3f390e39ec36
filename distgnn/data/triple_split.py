"""Splits the untimed edges of several relations for link prediction. An example is a distinct (src, relation, dst)."""

import numpy as np

from distgnn.data.config import DataConfig
from distgnn.data.contents import Contents
from distgnn.data.draws import Purpose, deal, deal_to_each, draw
from distgnn.data.edge_sorter import EdgeSorter
from distgnn.data.edge_streams import NEVER, PERIOD, RELATION, Edges, EdgeSpool
from distgnn.data.link_split import pair_keys, require_only_links, require_pairs_fit
from distgnn.errors import DataError
from distgnn.graph.folder import FolderWriter
from distgnn.graph.store import SPLITS


def has_triples(contents: Contents) -> bool:
    return len(contents.schema.relations) > 1 and contents.schema.target is None and contents.links is None


def triple_keys(edges: Edges, contents: Contents) -> np.ndarray:
    """A 64-bit hash of each triple, which an undirected edge shares with its reverse."""
    src, dst, count = edges.src, edges.dst, contents.num_nodes
    pairs = pair_keys(src, dst, count) if contents.undirected else src.astype(np.int64) * count + dst
    return draw(0, Purpose.ID, pairs).view(np.int64) + edges.data[RELATION]


def write_triples(store: FolderWriter, contents: Contents, spool: EdgeSpool, config: DataConfig) -> np.ndarray:
    """Write the splits, and return the sorted keys of the triples that the graph must lack.

    A given split holds for each triple. A drawn one keeps all triples of two nodes together, since a relation's
    inverse or synonym would give a held-out one away.
    """
    require_pairs_fit(contents)
    require_only_links(contents, spool, config)
    sorter, seen = EdgeSorter(store.scratch, contents.num_nodes, spool.count, undirected=False), set[int]()
    for src, dst, data in spool:
        periods = data.get(PERIOD, np.zeros(len(src), np.int8))
        seen.update(np.unique(periods).tolist())
        if contents.undirected and len(contents.schema.types) == 1:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        sorter.add(Edges(src, dst, {RELATION: data[RELATION], PERIOD: periods}).where(periods != NEVER))
    given = [name for period, name in enumerate(SPLITS) if period in seen] if PERIOD in spool.names else None
    shares, hashes, held, disputed = config.shares("link", given), contents.node_hashes(), [], 0

    for nodes, _, edges in sorter.rows():
        triples, overlaps = _distinct(edges, contents)
        periods, disputed = triples.data[PERIOD], disputed + overlaps
        bits = draw(config.split_seed, Purpose.PAIR_SPLIT, hashes[triples.src] + hashes[triples.dst])[periods == 0]
        is_all = nodes.stop - nodes.start == contents.num_nodes
        periods[periods == 0] = deal_to_each(bits, shares) if is_all else deal(bits, shares)
        held.append(triple_keys(triples.where(periods > 0), contents))
        for period, name in enumerate(SPLITS):
            src, dst, data = triples.where(periods == period)
            store.add(f"split/{name}", np.column_stack([src, dst]).astype(np.int32))
            store.add(f"split_relations/{name}", data[RELATION])

    counts = {name: store.arrays[f"split/{name}"].rows for name in SPLITS}
    if counts["train"] == 0:
        raise DataError(f"{contents.name} has no training triple. Check its edges and its split.")
    how = "at random, by pair" if given is None else "as given"
    contents.notes.append(f"triples split {how}: {', '.join(f'{count:,} {name}' for name, count in counts.items())}")
    if disputed:
        contents.notes.append(f"warning: splits overlap in {disputed:,} triples; each went to the later one")
    if others := spool.count - sum(counts.values()):
        contents.notes.append(f"{others:,} more edges are no examples: repeats of a triple, or in no split")
    return np.sort(np.concatenate(held))


def _distinct(edges: Edges, contents: Contents) -> tuple[Edges, int]:
    """Each triple once, with its latest period, and how many had several."""
    periods, relations = edges.data[PERIOD], edges.data[RELATION]
    pairs = edges.dst.astype(np.int64) * contents.num_nodes + edges.src
    order = np.lexsort((periods, relations, pairs))
    is_new = (np.diff(pairs[order], prepend=-1) != 0) | (np.diff(relations[order], prepend=-1) != 0)
    firsts, lasts = order[is_new], order[np.roll(is_new, -1)]
    return edges.where(lasts), int((periods[firsts] != periods[lasts]).sum())
