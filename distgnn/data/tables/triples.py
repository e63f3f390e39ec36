"""Recognises a table of triples, whose third column says how an edge's ends are related."""

import pyarrow.compute as pc

from distgnn.data.contents import Request
from distgnn.data.tables.names import RELATIONS
from distgnn.data.tables.roles import as_text, may_be_ids, share_among
from distgnn.data.tables.table import Table
from distgnn.errors import ConfigError

TRIPLE_DEFAULTS = ["src", "relation", "dst"]
# These say too little by themselves, and name a relation only between ends that are as short.
LETTERS = {("h", "t"): "r", ("s", "o"): "p"}


def relation_column(table: Table, ends: list[str], request: Request) -> str | None:
    """Only links without times are triples, so any other table keeps such a column as a feature."""
    config = request.config
    taken = [config.split, *config.listed("edge_features")]
    names = (*RELATIONS, LETTERS.get((ends[0], ends[1])))
    found = [name for name in table.names if name in names and name not in ends and not table.is_among(name, taken)]
    return found[0] if found and may_be_ids(table.head[found[0]]) else None


def has_relation_in_middle(table: Table, request: Request) -> bool:
    """Whether a text table without a header is to be read as src, relation and dst, as knowledge graphs come."""
    if not table.is_text or table.header is not None or len(table.names) < 3 or request.task != "link":
        return False
    if request.like is not None:
        return request.like.get("columns", {}).get("relation") == "relation"
    config = request.config
    if config.src or config.dst or config.relation is not None:
        return config.relation == "relation"
    first, middle, last = (as_text(table.head[name]) for name in table.names[:3])
    sizes = [pc.count_distinct(cells).as_py() for cells in (first, middle, last)]
    # Numbers would as well be a user, an item and a rating.
    has_words = pc.any(pc.match_substring_regex(middle, r"\pL")).as_py()
    is_apart = has_words and share_among(middle, first) == 0 and sizes[1] < min(sizes[0], sizes[2])
    if is_apart and share_among(last, first) > 0:
        raise ConfigError(
            f"{table.given} has no header, and its second column looks like a relation. If its rows are triples, set "
            "data.relation=relation; if not, set data.src and data.dst."
        )
    return False
