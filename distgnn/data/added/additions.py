"""From the tables of `add=` to numbered nodes and edges."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distgnn.data.added.changed_rows import joined, stored_columns
from distgnn.data.added.database import Database
from distgnn.data.added.rows import End, NewEdges, NewNodes, NewRows, Reading
from distgnn.data.added.two_tables import TwoTables
from distgnn.data.added.with_added import NewNode, WithAdded, with_room
from distgnn.data.edge_streams import EDGE_ID, Edges
from distgnn.data.tables.given_rows import GivenRows, count_rows
from distgnn.errors import ConfigError, DataError, require, suggest
from distgnn.graph import Store
from distgnn.graph.arrays import distinct
from distgnn.graph.clock import END_OF_TIME
from distgnn.graph.column_names import plain_name


class Additions(NamedTuple):
    """`edges` include their reverses in relations of their own. `changed` are their ends and the new nodes, sorted."""

    store: WithAdded
    edges: Edges
    changed: np.ndarray


class AddedTables:
    """Reads up to `most_rows` new rows at a time.

    Attributes:
        roomy: The store, in which each type also owns the numbers that its new nodes get.
    """

    def __init__(self, reading: Reading, most_rows: int) -> None:
        self.reading, self._store, self._most_rows = reading, reading.store, most_rows
        self._room = 2 * most_rows  # an edge may name two new nodes
        self.roomy = with_room(reading.store, self._room)
        self.tables = Database(reading) if "tables" in reading.store.encoding else TwoTables(reading)

    def read(self, add: Any) -> Additions | None:
        """None if the rows change nothing."""
        tables = self._rows(add)
        if not tables:
            return None
        store, new = self._store, self.tables.read(tables)
        numbering = _Numbering(store, self._room, new)
        parts, next_id = [self._no_edges], store.num_edge_ids
        for some in new.edges:
            src, dst = numbering.of_ends(some)
            data = some.data | {EDGE_ID: np.arange(next_id, next_id + len(src))}
            both = [Edges(src, dst, data)]
            if some.reverse is not None:
                both.append(Edges(dst, src, data | some.reverse))
            has_ends = np.minimum(src, dst) >= 0
            parts += both if has_ends.all() else [edges.where(has_ends) for edges in both]
            next_id += len(src)
        edges = joined(parts)
        numbers = np.array(list(numbering.nodes), edges.src.dtype)
        changed = distinct(np.concatenate([edges.src, edges.dst, numbers]))
        if len(changed) == 0:
            return None
        return Additions(WithAdded.over(store, self.roomy, numbering.nodes, edges), edges, changed)

    def _rows(self, add: Any) -> dict[str, GivenRows]:
        require(isinstance(add, Mapping), "add", type(add).__name__, "a dict from a table's name to its new rows")
        known = {plain_name(name): name for name in self.tables.names}
        count = sum(map(count_rows, add.values()))
        if count > self._most_rows:
            raise ConfigError(
                f"add has {count:,} rows, and the limit is {self._most_rows:,}. Give fewer, or raise most_rows."
            )
        if count > 0 and self._store.num_rows < self._store.num_nodes:
            raise ConfigError(
                "add= cannot change this run's graph, which an earlier release cut by time. Name its tables in the "
                "Scorer's overrides, as data.edges."
            )
        tables = {}
        for name, given in add.items():
            table = known.get(plain_name(str(name)))
            if table is None:
                names = ", ".join(self.tables.names)
                raise ConfigError(f"add names the table {name!r}, but the run has {names}.{suggest(str(name), known)}")
            require(table not in tables, "add", list(add), f"a dict that names {table} once")
            rows = self.reading.rows(given, f"add[{name!r}]") if given is not None else None
            if rows is not None and rows.count > 0:
                tables[table] = rows
        return tables

    @cached_property
    def _no_edges(self) -> Edges:
        ends, columns = self._store.graph.indices[:0], stored_columns(self._store)
        return Edges(ends, ends, {EDGE_ID: np.empty(0, np.int64)} | {name: rows[:0] for name, rows in columns.items()})


class _Numbering:
    """New nodes count up from the start of their type's room."""

    def __init__(self, store: Store, room: int, new: NewRows) -> None:
        self._store, self._room, self._unlisted = store, room, new.unlisted
        self._remedy = ", or give None for no link" if "tables" in store.encoding else ""
        self.nodes: dict[int, NewNode] = {}
        self._numbers: list[dict[str, int]] = [{} for _ in store.node_types]
        for nodes in new.nodes:
            self._add_rows(nodes)

    def of_ends(self, edges: NewEdges) -> tuple[np.ndarray, np.ndarray]:
        """-1 for an unknown id that may be so."""
        ends = [(end, self._known(end)) for end in (edges.src, edges.dst)]
        for row in range(len(edges.src.ids)):
            for end, numbers in ends:
                if numbers[row] < 0:
                    numbers[row] = self._of_unstored(end, row, edges)
        return ends[0][1], ends[1][1]

    def _known(self, end: End) -> np.ndarray:
        """New rows' own ids need no second search in the store."""
        new = [self._numbers[end.type].get(name, -1) for name in end.ids]
        return self._store.rows_of(end.ids, end.type) if -1 in new else np.array(new, np.int64)

    def _add_rows(self, nodes: NewNodes) -> None:
        stored = self._store.rows_of(nodes.ids, nodes.type)
        for row, name in enumerate(nodes.ids):
            if stored[row] >= 0 or name in self._numbers[nodes.type]:
                place = self._store.name if stored[row] >= 0 else "an earlier row"
                raise DataError(f"{nodes.where(row)}: {name[:80]!r} is already an id in {place}. Add only new nodes.")
            time = END_OF_TIME if nodes.times is None else int(nodes.times[row])
            self._add(NewNode(name, nodes.type, nodes.features[row], time))

    def _of_unstored(self, end: End, row: int, edges: NewEdges) -> int:
        name = end.ids[row]
        if name not in self._numbers[end.type]:
            if end.type not in self._unlisted:
                if end.may_be_unknown:
                    return -1
                kind = f" of type {self._store.node_types[end.type].name}" if len(self._numbers) > 1 else ""
                raise DataError(
                    f"{edges.where(row)}: {end.column} {name[:80]!r} is not an id{kind} in {self._store.name}. "
                    f"Correct it, or add that node's row too{self._remedy}."
                )
            self._add(NewNode(name, end.type, self._unlisted[end.type]))
        return self._numbers[end.type][name]

    def _add(self, node: NewNode) -> None:
        numbers = self._numbers[node.type]
        if len(numbers) == self._room:
            raise ConfigError(f"add names over {self._room:,} new nodes of one type. Give fewer, or raise most_rows.")
        numbers[node.id] = self._store.num_nodes + node.type * self._room + len(numbers)
        self.nodes[numbers[node.id]] = node
