"""Tells whether an edge's two ends are different kinds of node, such as users and items."""

import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.contents import Request
from distgnn.data.tables.names import is_kind_of_node, stem_of
from distgnn.data.tables.roles import as_text, ends_by_name, may_be_ids, share_among
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import Table
from distgnn.errors import ConfigError

LEAST_EDGES = 20  # fewer may share no id by chance


@dataclass(frozen=True)
class EndKinds:
    """Two kinds of end.

    Attributes:
        first: The end, 0 for src or 1 for dst, that is node type 0.
        own_ids: Whether each end has ids of its own. The node table, if any, then describes the `first` end.
        is_guess: Whether it rests on the first edges sharing no id, and so holds only if the others share none.
        is_one_way: Whether nothing but the ids says so, which is too little to let messages flow back.
    """

    first: int = 0
    own_ids: bool = True
    is_guess: bool = False
    is_one_way: bool = False

    def names(self, ends: list[str]) -> list[str]:
        stems = [stem_of(name) for name in ends]
        names = stems if all(stems) and stems[0] != stems[1] else ends
        return [names[self.first], names[1 - self.first]]


def infer_kinds(
    edges: Table, ends: list[str], nodes: TableSpool | None, id_name: str | None, has_rows: bool, request: Request
) -> EndKinds | None:
    """`has_rows` says that a node table or an array lists nodes."""
    asked = request.config.bipartite
    if request.like is not None:
        saved = request.like.get("columns", {}).get("kinds")
        if asked is not None and asked != (saved is not None):
            request.config.refuse(["bipartite"], "the kinds of node are those of the earlier run")
        return None if saved is None else EndKinds(**saved)
    if asked is False:
        return None

    cells = [as_text(edges.head[name]) for name in ends]
    are_named_apart = _are_named_apart(ends) and all(is_kind_of_node(stem_of(name)) for name in ends)
    is_sure, overlap = bool(asked) or are_named_apart, share_among(cells[0], cells[1]) > 0
    seem_apart = not overlap and len(edges.head) >= LEAST_EDGES
    if nodes is not None and id_name is not None:
        described = _described_end(nodes, id_name, edges, ends, is_sure)
        if described is not None and (is_sure or seem_apart):
            return EndKinds(described, is_guess=not is_sure)
    if is_sure and not has_rows:
        return EndKinds()
    if overlap and (is_sure or _may_number_different_things(ends, cells, id_name)):
        remedy = "Set data.bipartite=true if so"
        if has_rows:
            remedy = f"If so, name the node table's ids {ends[0]} or {ends[1]}, and set data.bipartite=true"
        raise ConfigError(
            f"In {edges.given}, {ends[0]} and {ends[1]} share ids, but seem to name different kinds of node. "
            f"{remedy}; or if 7 is the same node in both, set data.bipartite=false."
        )
    if asked or (request.task != "node" and (is_sure or seem_apart)):  # a node's label needs no types
        return EndKinds(own_ids=False, is_guess=not asked, is_one_way=not is_sure)
    return None


def _are_named_apart(ends: list[str]) -> bool:
    first, second = map(stem_of, ends)
    return first not in second and second not in first and not ends_by_name(ends)


def _described_end(nodes: TableSpool, id_name: str, edges: Table, ends: list[str], is_sure: bool) -> int | None:
    """The one end whose ids the node table has, by their values, or by its names where the kinds are sure to differ."""
    shares = [share_among(edges.head[name], nodes.column(id_name)) for name in ends]
    if min(shares) == 0 < max(shares) and all(may_be_ids(edges.head[name]) for name in ends):
        return shares.index(max(shares))
    if not is_sure:
        return None
    file_name = Path(nodes.table.given).name.lower().partition(".")[0]
    for name in (stem_of(id_name), file_name, file_name.removesuffix("s")):
        for end in (0, 1):
            if name == stem_of(ends[end]) and share_among(edges.head[ends[0]], edges.head[ends[1]]) > 0:
                return end
    return None


def _may_number_different_things(ends: list[str], cells: list[pa.ChunkedArray], id_name: str | None) -> bool:
    """Columns such as movie_id and director_id do, unless they run over the same numbers."""
    are_ids = id_name in ends or all(re.search(r"id[_\d]*$", name) for name in ends)
    if not are_ids or not _are_named_apart(ends):
        return False
    if not all(pc.all(pc.match_substring_regex(column, r"^\d+$")).as_py() for column in cells):
        return False
    lower, higher = sorted(pc.max(column.cast(pa.float64())).as_py() for column in cells)
    return lower < 0.8 * higher
