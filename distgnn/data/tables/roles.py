"""Infers which columns hold ids, where that is safe."""

import re
from collections import Counter
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.tables.dates import DATE
from distgnn.data.tables.names import END_PAIRS, IDS, KINDS_OF_NODE, KNOWN, is_identifier, is_kind_of_node, stem_of
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import Table
from distgnn.errors import ConfigError, DataError
from distgnn.graph.column_names import plain_name
from distgnn.graph.node_ids import find

LONGEST_ID = 300  # bytes, on average


def ends_by_name(names: list[str]) -> list[str]:
    """A pair such as src and dst, or such as from_account and to_account if it is the only one."""
    for pair in END_PAIRS:
        if set(pair) <= set(names):
            return list(pair)
    pairs = _similar_pairs(names)
    return pairs[0] if len(pairs) == 1 else []


def id_by_name(names: list[str]) -> list[str]:
    return [name for name in IDS if name in names][:1] or [name for name in names[:1] if name.endswith("_id")]


def identifiers(table: Table) -> set[str]:
    """The columns that are named as ids are, such as branch_id or raceId."""
    camels = {name for name, spelled in table.spellings.items() if re.search(r"[a-z\d](Id|ID)$", spelled)}
    return camels | set(filter(is_identifier, table.names))


def id_candidates(table: Table) -> list[str]:
    """A few repeated or empty ids must not hide their column, nor many if its name or place tells."""
    head = table.head
    told = {table.names[0], *identifiers(table)}
    found = [
        name
        for name in table.names
        if may_be_ids(head[name]) and (name in told or len(head[name].unique()) > 0.8 * len(head))
    ]
    return list(dict.fromkeys(id_by_name(table.names) + found))


def infer_ends(edges: Table, nodes: TableSpool | None, src: str | None, dst: str | None) -> list[str]:
    given = [name and edges.column(name, key) for name, key in ((src, "data.src"), (dst, "data.dst"))]
    if src and dst:
        if given[0] == given[1]:
            raise ConfigError(f"data.src and data.dst are both {src!r}. Name two columns.")
        return [str(name) for name in given]
    ends = ends_by_name(edges.names) or _ends_by_kind(edges.names) or _ends_by_value(edges, nodes)
    others = [name for name in ends if name not in given]
    is_named = (tuple(ends) in END_PAIRS or ends == _ends_by_kind(edges.names)) and edges.first.header is not None
    if len(ends) != 2 or len(others) != given.count(None) or (not is_named and _has_rival(edges, ends)):
        raise ConfigError(
            f"{edges.given} has the columns {', '.join(edges.names[:30])}, and it is not clear which two are an "
            "edge's ends. Set data.src and data.dst."
        )
    return [name or others.pop(0) for name in given]


def require_sure_header(edges: Table, ends: list[str], ids: pa.Array, has_node_table: bool) -> None:
    spelled = [cell for cell in edges.header or () if plain_name(cell) in ends]
    if not spelled or set(ends) & KNOWN:
        return
    if (find(pa.array(spelled), ids) >= 0).any() or (not has_node_table and _starts_like_a_lone_edge(edges, ends)):
        raise DataError(
            f"{edges.given} starts with {' and '.join(spelled)}, which may be a header or an edge. Set data.header to "
            "true or to false."
        )


def infer_id(nodes: TableSpool, edges: Table, ends: list[str]) -> str | None:
    """The column that has the edges' ends, or None where these are row numbers."""
    wanted = pa.chunked_array([chunk for name in ends for chunk in as_text(edges.head[name]).chunks], pa.string())
    named = id_by_name(nodes.table.names) or [name for name in ends if name in nodes.schema.names]
    shares = {name: share_among(wanted, nodes.column(name)) for name in named}
    if named and shares[named[0]] == 1:  # the other candidates may be gigabytes of text
        return named[0]
    shares |= {
        name: share_among(wanted, nodes.column(name)) for name in id_candidates(nodes.table) if name not in shares
    }
    first_row = 0 if edges.matrix_size is None else 1
    by_row = share_among(wanted, pa.chunked_array([np.arange(nodes.count) + first_row]))
    most = max(shares.values(), default=0)
    best = [name for name, share in shares.items() if share == most and share > 0.5 and share >= by_row]
    if named and (named[0] in best or not best):
        return named[0]
    best = [name for name in best if pc.count_distinct(nodes.column(name)).as_py() == nodes.count] or best
    if len(best) == 1 or (best and all(as_text(nodes.column(n)).equals(as_text(nodes.column(best[0]))) for n in best)):
        return best[-1]
    if not best and first_row == 0:  # a matrix's ids are row numbers by definition
        for name in shares:
            if any(share_among(edges.head[end], nodes.column(name)) > 0.5 for end in ends):
                raise ConfigError(
                    f"The ids that {edges.given} uses fit both the row numbers of {nodes.table.given} and its column "
                    f"{name}. Set data.id, or remove that column."
                )
    if not best and by_row == 1:
        return None
    problem = f"{' and '.join(best)} each have" if best else "no column has"
    raise ConfigError(f"In {nodes.table.given}, {problem} the ids that {edges.given} uses. Set data.id.")


def _starts_like_a_lone_edge(edges: Table, ends: list[str]) -> bool:
    """Whether a header such as ann,bo is like the rows: ids without digits, of which many are in no other row."""
    if ends_by_name(ends) or any(name in KNOWN or is_kind_of_node(name) or is_identifier(name) for name in edges.names):
        return False
    src, dst = (edges.head[name].to_pylist() for name in ends)
    counts = Counter(src + dst)
    lone = [one for one, other in zip(src, dst, strict=True) if counts[one] == counts[other] == 1]
    return len(lone) > 1 + 0.01 * len(src) and not any(re.search(r"\d", cell or "") for cell in counts)


def _similar_pairs(names: list[str]) -> list[list[str]]:
    found = []
    for name in names:
        for start, end in END_PAIRS:
            other = re.sub(rf"(?<![a-z0-9]){start}(?=\W|_|$|id$)", end, name)
            if other != name and other in names:
                found.append([name, other])
    return found


def _ends_by_kind(names: list[str]) -> list[str]:
    """Such as user_id and item_id, if no third column is named like them."""
    found = [name for name in names if stem_of(name) in KINDS_OF_NODE]
    return found if len(found) == len(set(map(stem_of, found))) == 2 else []


def _ends_by_value(edges: Table, nodes: TableSpool | None) -> list[str]:
    names = [name for name in edges.names if not name.startswith("unnamed")]
    if len(names) <= 2:
        return names
    head = {name: edges.head[name] for name in names if may_be_ids(edges.head[name])}
    if nodes is None:
        pair = list(head)[:2]
        return pair if len(pair) == 2 and pair == names[:2] and share_among(head[pair[0]], head[pair[1]]) > 0 else []
    for ids in map(nodes.column, id_candidates(nodes.table)):
        inside = [name for name, cells in head.items() if name not in IDS and share_among(cells, ids) > 0.5]
        pairs = [pair for pair in _similar_pairs(inside) if len(inside) > 2] or [inside]
        if len(pairs) == 1 and len(pairs[0]) == 2:
            return pairs[0]
    return []


def _has_rival(edges: Table, ends: list[str]) -> bool:
    """Whether two other columns look more like ends: they share more values, and each has clearly more of them."""
    columns = {name: as_text(edges.head[name]) for name in [*edges.names[:30], *ends]}
    sizes = {name: len(cells.unique()) for name, cells in columns.items()}
    usable = [name for name in columns if may_be_ids(edges.head[name]) and not name.startswith("unnamed")]
    least, shared = 1.5 * min(sizes[name] for name in ends), _shared(columns[ends[0]], columns[ends[1]])
    for one, other in combinations([name for name in usable if sizes[name] > max(least, 5)], 2):
        are_alike = sizes[one] < 4 * sizes[other] and sizes[other] < 4 * sizes[one]
        if are_alike and _shared(columns[one], columns[other]) > shared:
            return True
    return False


def may_be_ids(cells: pa.ChunkedArray) -> bool:
    if pa.types.is_string(cells.type) and cells.nbytes <= LONGEST_ID * len(cells):
        measures = pc.match_substring_regex(cells, rf"^-?\d*[.,]\d+(e.*)?$|{DATE}")
        return 2 * pc.sum(measures, min_count=0).as_py() < len(cells)
    return pa.types.is_integer(cells.type)


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:  # then it has no ids, which is reported when they are read
        return pa.chunked_array([], pa.string())


def _shared(cells: pa.ChunkedArray, ids: pa.ChunkedArray) -> int:
    """How many of the distinct cells are among the ids."""
    hits = find(as_text(ids), as_text(cells).unique().drop_null())  # this way round, the hash table is the small one
    return len(np.unique(hits[hits >= 0]))


def share_among(cells: pa.ChunkedArray, ids: pa.ChunkedArray) -> float:
    count = pc.count_distinct(as_text(cells)).as_py()
    return _shared(cells, ids) / count if count else 1.0
