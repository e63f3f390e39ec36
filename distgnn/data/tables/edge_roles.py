"""Which of the edge table's columns, besides the ends, say something other than edge data."""

from dataclasses import dataclass

from distgnn._text import shortened
from distgnn.data.config import CUT_KEYS
from distgnn.data.contents import Request
from distgnn.data.tables.names import LABELS
from distgnn.data.tables.splits import choose_split_columns
from distgnn.data.tables.table import Table
from distgnn.data.tables.time_columns import find_time
from distgnn.data.tables.triples import relation_column
from distgnn.data.tables.values import Values
from distgnn.errors import ConfigError


@dataclass(frozen=True)
class EdgeRoles:
    ends: list[str]
    time: str | None
    relation: str | None
    labels: list[str]
    split: list[str]

    def besides_ends(self) -> list[str]:
        return [name for name in (self.time, self.relation, *self.labels, *self.split) if name is not None]


def time_column(head: Values, request: Request) -> str | None:
    """A run's encoding decides whether there is one."""
    config, table, like = request.config, head.table, request.like
    if like is not None and "time" not in like:
        if not request.scoring and config.time not in (None, "none"):
            raise ConfigError(
                f"data.time={config.time} cannot be combined with a run that was trained without times on its edges, "
                "or on the time cuts of an earlier release. Resume that one from its store, or train from scratch."
            )
        return None
    if config.time == "none":
        return None
    if config.time is not None:
        return table.column(config.time, "data.time")
    if like is not None and like["time"]["column"] is not None:
        return table.column(like["time"]["column"], "the run's encoding")
    keys = [config.src, config.dst, config.relation, config.split, *config.listed("edge_features")]
    keys += config.listed("label") if request.task == "edge" else []
    return find_time(head, [name for name in table.names if table.is_among(name, keys)])


def edge_roles(table: Table, ends: list[str], time: str | None, request: Request, notes: list[str]) -> EdgeRoles:
    config, saved = request.config, (request.like or {}).get("columns", {})
    relation = config.relation or saved.get("relation")
    relation = None if relation in (None, "none") else table.column(relation, "data.relation")
    if config.relation is None and request.like is None and request.task == "link" and time is None:
        relation = relation_column(table, ends, request)
    labels = _label_columns(table, ends, request) if request.task == "edge" and not request.scoring else []
    split = []
    if request.task != "node" and not request.scoring and (config.split or config.train_until is None):
        split = choose_split_columns(table, config.split, [*ends, *labels], notes)
    if split:
        config.refuse(CUT_KEYS[:2], "data.split assigns the edges")
    roles = EdgeRoles(ends, time, relation, labels, split)
    named = [*ends, *roles.besides_ends()]
    for name in named:
        if named.count(name) > 1:
            raise ConfigError(
                f"{name} is more than one of an edge's end, time, relation, label and split. "
                "Check data.time, data.relation, data.label and data.split."
            )
    return roles


def _label_columns(table: Table, ends: list[str], request: Request) -> list[str]:
    asked = request.config.listed("label")
    if asked:
        return [table.column(name, "data.label") for name in asked]
    others = [name for name in table.names if name not in ends]
    found = [name for name in others if name in (*LABELS, "edge_label")]
    if len(found) != 1:
        raise ConfigError(f"train.task=edge needs a label on the edges. Set data.label to one of: {shortened(others)}.")
    return found
