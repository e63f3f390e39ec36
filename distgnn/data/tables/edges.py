"""Reads the edge table: its ends as node numbers, and its other columns as edge data."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn._text import shortened
from distgnn.data.contents import Request
from distgnn.data.edge_streams import EDGE_ID, Edges
from distgnn.data.tables.edge_roles import EdgeRoles
from distgnn.data.tables.end_kinds import EndKinds
from distgnn.data.tables.ids import DST, SRC, Numbering
from distgnn.data.tables.names import TIMES
from distgnn.data.tables.roles import identifiers
from distgnn.data.tables.splits import split_like
from distgnn.data.tables.spool import TableSpool
from distgnn.data.tables.table import PLACE, id_column
from distgnn.data.tables.values import BadCell, Values, words
from distgnn.errors import ConfigError, DataError
from distgnn.graph.node_ids import find, joined

MOST_RELATIONS = 10_000
DATA_KINDS = ("number", "boolean", "vector")
DIRECTIONS = {"directed", "undirected"}


class EdgeTable:
    """Reads only the columns that have a role, those that may be edge data or features, and those that must be.

    Attributes:
        needed: The columns that the user or the run names.
        text_columns: Those that can be encoded, but are no edge data.
        ids: Of all nodes. `id_types` has Arrow's name for those of each node type.
        kinds: None if the ends are of one kind. Otherwise, `type_of` has each node's type.
    """

    def __init__(
        self,
        head: Values,
        roles: EdgeRoles,
        numbering: Numbering,
        kinds: EndKinds | None,
        request: Request,
        scratch: Path,
        notes: list[str],
    ) -> None:
        table, config = head.table, request.config
        self._config, self._roles, self._notes, self.kinds = config, roles, notes, kinds
        encodes = bool(kinds or roles.time or roles.relation) or request.task == "edge"
        self._choose_columns(head, request, encodes)

        others = self._maybe_data + self.text_columns + self._directions + roles.besides_ends()
        fields = [(SRC, pa.int32()), (DST, pa.int32()), *(table.empty(others).schema if others else ())]
        if config.unknown_nodes == "drop":
            fields.append((EDGE_ID, pa.int64()))
        numberings = [numbering, numbering]
        if kinds is not None and kinds.own_ids:
            numberings[1 - kinds.first] = Numbering()
        batches = numbering.read(table, roles.ends, numberings, others, config.unknown_nodes)
        self.values = Values(TableSpool(table, batches, pa.schema(fields).empty_table(), scratch / "edge-table"))

        self.ids, self._offsets = numbering.finish(table.given, notes), [0, 0]
        self.id_types, self.type_of = [str(self.ids.type)], np.empty(0, np.int32)
        if kinds is not None and kinds.own_ids:
            self._add_second_kind(kinds, numberings[1 - kinds.first])
        elif kinds is not None:
            self._tell_kinds_by_end(kinds, has_rows=numbering.source is not None)

    def _choose_columns(self, head: Values, request: Request, encodes: bool) -> None:
        table, like = head.table, request.like or {}
        asked = [name for name in request.config.listed("edge_features") if name != "none"]
        fitted = (like.get("derived") or {}).get("columns", []) + [f["column"] for f in like.get("edge_features", [])]
        self.needed = [table.column(name, "data.edge_features") for name in asked]
        self.needed += [table.column(name, "the run's encoding") for name in fitted]
        saved_data = [name for name in like.get("columns", {}).get("edge_data", []) if name in table.names]
        self.needed += [name for name in saved_data if name not in self._roles.labels]
        taken = {*self._roles.ends, *self._roles.besides_ends(), *split_like(table)}
        if clashes := sorted(set(self.needed) & taken):
            raise DataError(
                f"{clashes[0]} is an edge's end, time, relation, label or split, so it is no edge data. "
                "Check data.edge_features."
            )
        self._free = [name for name in table.names if name not in taken]
        self._directions, self._maybe_data, self.text_columns = list[str](), list[str](), list[str]()
        unsafe, is_settled = {*TIMES, *identifiers(table)}, request.scoring and "columns" in like
        for name in self._free:
            kind, is_free = head.kind(name), name not in unsafe and not is_settled
            if name in self.needed:
                is_data = not encodes or name in saved_data or (kind in DATA_KINDS and not is_settled)
                (self._maybe_data if is_data else self.text_columns).append(name)
            elif kind in (*DATA_KINDS, "empty") and is_free:
                self._maybe_data.append(name)
            elif kind == "text" and set(head.sample(name).to_pylist()) <= DIRECTIONS:
                self._directions.append(name)
            elif kind == "text" and is_free and encodes:
                self.text_columns.append(name)

    def _add_second_kind(self, kinds: EndKinds, numbering: Numbering) -> None:
        """Its nodes follow those of the first."""
        first, where = self.ids, self.values.table.given
        second = numbering.finish(where, self._notes) if len(numbering) else first[:0]
        if kinds.is_guess and (shared := np.flatnonzero(find(second, first) >= 0)).size:
            raise ConfigError(
                f"In {where}, {self._roles.ends[1 - kinds.first]} mostly names nodes that the node table lacks, but "
                f"also {second[shared[0]]}. Set data.bipartite to whether the ends are different kinds of node."
            )
        self.ids, self._offsets[1 - kinds.first] = joined([first, second]), len(first)
        self.id_types.append(str(second.type))
        self.type_of = np.repeat(np.arange(2, dtype=np.int32), [len(first), len(second)])

    def _tell_kinds_by_end(self, kinds: EndKinds, has_rows: bool) -> None:
        """A node without edges is of the src's kind."""
        is_src, is_dst = np.zeros((2, len(self.ids)), bool)
        for src, dst in self.ends():
            is_src[src] = is_dst[dst] = True
        both = np.flatnonzero(is_src & is_dst)
        if len(both) and kinds.is_guess:
            self.kinds = None
        elif len(both):
            raise DataError(
                f"In {self.values.table.given}, {self.ids[both[0]]} is both a {' and a '.join(self._roles.ends)}, "
                "which are different kinds of node. Give each node of the node table an id of its own."
            )
        else:
            self.type_of, self.id_types = is_dst.astype(np.int32), 2 * self.id_types
            self.kinds = replace(kinds, own_ids=not has_rows)  # so a later graph may use an id for both

    def ends(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return map(self._ends_of, self.values.spool.batches([SRC, DST]))

    def _ends_of(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        return batch[SRC].to_numpy() + self._offsets[0], batch[DST].to_numpy() + self._offsets[1]

    def edge_ids(self) -> np.ndarray:
        spool = self.values.spool
        return spool.column(EDGE_ID).to_numpy() if EDGE_ID in spool.schema.names else np.arange(spool.count)

    def relations(self, name: str) -> tuple[list[str], np.ndarray]:
        """The column's distinct values in order, and each edge's place among them."""
        table, spool, found = self.values.table, self.values.spool, set[str]()

        def cells() -> Iterator[pa.Array]:
            for batch in spool.batches([name, PLACE]):
                if pa.types.is_boolean(batch[name].type):
                    batch = batch.set_column(0, name, batch[name].cast(pa.string()))
                yield id_column(table, batch, name, "relation")

        for some in cells():
            found.update(some.unique().to_pylist())
            if len(found) > MOST_RELATIONS:
                raise DataError(f"{table.given}: {name} has over {MOST_RELATIONS:,} values. Check data.relation.")
        names = pa.array(sorted(found), pa.large_string())
        codes = [pc.index_in(some, names).to_numpy() for some in cells()]
        return sorted(found), np.concatenate([np.empty(0, np.int32), *codes])

    def says_undirected(self) -> bool:
        """As a column such as Gephi's Type does."""
        if not self._directions:
            return False
        name, found = self._directions[0], set[str]()
        for batch in self.values.spool.batches([name]):
            found.update(words(batch[name]).unique().to_pylist())
        if "undirected" in found and len(found) > 1:
            raise DataError(
                f"{self.values.table.given}: {name} says undirected for only some edges. Set data.undirected to "
                "true; or list those edges both ways, and set it to false."
            )
        return "undirected" in found

    def data_columns(self) -> dict[str, str]:
        """The kinds of the columns that can become edge data."""
        kinds = {}
        for name in self._maybe_data:
            kind = self.values.kind(name)
            if name in self.needed:
                kinds[name] = kind if kind in DATA_KINDS else "number"
            elif kind in DATA_KINDS:
                try:  # a bad cell is an error later, unless the features are settled without this column
                    if self.needed or self._config.listed("edge_features"):
                        for _ in self.values.stream(name, kind, self._width(name, kind)):
                            pass
                    kinds[name] = kind
                except BadCell as error:
                    self._notes.append(f"warning: {error} Until then, the column is not used")
        return kinds

    def note_columns(self, data: list[str], encoded: list[str]) -> None:
        if data:
            self._notes.append(f"edge data: {shortened(data)}")
        if unused := [name for name in self._free if name not in (*data, *encoded, *self._directions)]:
            self._notes.append(f"edge columns that are not used: {shortened(unused)}")

    def stream(self, kinds: dict[str, str]) -> Iterator[Edges]:
        values, start, gaps = self.values, 0, {}
        widths = {name: self._width(name, kind) for name, kind in kinds.items()}
        blank = pa.RecordBatch.from_pylist([], values.spool.schema)
        ids = [EDGE_ID] if EDGE_ID in blank.schema.names else []
        for batch in values.spool.batches([SRC, DST, *ids, *kinds]) if values.spool.count else [blank]:
            data = {name: batch[name].to_numpy() for name in ids}
            for name, kind in kinds.items():
                try:
                    numbers = values.convert(batch[name], name, kind, start, widths[name])
                except BadCell as error:
                    raise DataError(f"{error}\nOr set data.edge_features to none, or to the columns to use.") from None
                numbers = np.where(np.isinf(numbers), np.nan, numbers)
                large = (np.abs(numbers) > 1e38).reshape(len(batch), widths[name]).any(axis=1)
                values.refuse(large, batch[name], name, start, "is too large")
                if kind == "number" and name not in gaps and np.isnan(numbers).any():
                    gaps[name] = values.spool.where(start + int(np.argmax(np.isnan(numbers))))
                data[name] = numbers == 1 if kind == "boolean" else numbers.astype(np.float32)
            start += len(batch)
            yield Edges(*self._ends_of(batch), data)
        for name, place in gaps.items():
            self._notes.append(f"{name} has missing values (first at {place}), so it cannot be a weight")

    def _width(self, name: str, kind: str) -> int:
        return max(1, self.values.width(name)) if kind == "vector" else 1
