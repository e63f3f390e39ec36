"""Decides whether each relation also gets its reverse, as a relation of its own."""

from collections.abc import Iterable

import numpy as np

from distgnn.data.config import DataConfig
from distgnn.data.contents import Contents, Request
from distgnn.data.draws import Purpose, draw
from distgnn.data.edge_streams import Edges
from distgnn.graph import Store


def needs_reverses(contents: Contents) -> bool:
    """Whether the graph gets them whatever `data.reverse` says. Within one type, `undirected` needs none."""
    schema = contents.schema
    if _has_all_ways(contents):
        return False
    if len(schema.relations) > 1 or contents.timeline is not None:
        return True
    return schema.is_typed and (contents.undirected or not schema.is_one_way)


def may_get_reverses(contents: Contents, request: Request) -> bool:
    """Whether `data.reverse` asks for them, or the run whose encoding is applied had them.

    Links between two kinds of node get them unasked, since their sources would otherwise have no neighbours.
    """
    if request.like is None:
        asked = request.config.reverse
        if asked is None:
            asked = request.task == "link" and contents.schema.is_one_way
        return asked and not _has_all_ways(contents)
    saved = request.like.get("schema")
    return saved is not None and len(saved["relations"]) > saved["num_given_relations"] and not _has_all_ways(contents)


def has_unasked_reverses(store: Store, config: DataConfig) -> bool:
    """Whether the store of this edge table has reverses only as `may_get_reverses` gives them unasked."""
    if config.edges is None or config.path is not None or config.reverse is not None:
        return False
    is_one_way = store.encoding.get("columns", {}).get("kinds", {}).get("is_one_way", False)
    has_other_reason = store.timed or store.undirected or store.num_relations != 2
    return store.task == "link" and is_one_way and not has_other_reason


def is_symmetric(edges: Iterable[Edges]) -> bool:
    """Whether each edge is listed as often as its reverse, as PyG lists an undirected graph."""
    return sum(ends_hash(some.src, some.dst) - ends_hash(some.dst, some.src) for some in edges) % 2**64 == 0


def ends_hash(src: np.ndarray, dst: np.ndarray) -> int:
    """The same for the same edges in any order."""
    return int(draw(0, Purpose.ID, draw(0, Purpose.ID, src) + dst.astype(np.uint64)).sum())


def _has_all_ways(contents: Contents) -> bool:
    return contents.schema.is_complete or (contents.undirected and len(contents.schema.types) == 1)
