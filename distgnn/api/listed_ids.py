"""The nodes, pairs or questions that a user lists by their ids, and when they are asked."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distgnn._console import say
from distgnn.api.csv_text import read_back, restored
from distgnn.api.listed_relations import relation_column, relation_numbers, relations_of
from distgnn.api.paths import expanded
from distgnn.data.config import DataConfig
from distgnn.data.tables.frames import is_frame
from distgnn.data.tables.id_lists import column_names, read_columns, read_listed_times
from distgnn.data.tables.names import TIMES
from distgnn.data.times import ticks_of
from distgnn.errors import ConfigError, DataError, require
from distgnn.graph import Outline
from distgnn.graph.clock import Clock
from distgnn.graph.column_names import plain_name


@dataclass(frozen=True)
class Listed:
    """`at`, `times` and `relations` are as in a `Query`. With `reverse`, the nodes are links' dsts."""

    nodes: ListedIds | None = None
    pairs: list[ListedIds] | None = None
    at: int | None = None
    times: np.ndarray | None = None
    relations: np.ndarray | None = None
    candidates: ListedIds | None = None
    reverse: bool = False

    @classmethod
    def read(
        cls, keys: DataConfig, encoding: dict[str, Any], nodes: Any, pairs: Any, questions: Any = None, at: Any = None
    ) -> Listed:
        """From the arguments of `predict`. `encoding` is the run's."""
        if questions is not None:
            if nodes is not None or pairs is not None:
                raise ConfigError("questions= lists what to predict, so leave out nodes, ids and pairs.")
            encoding = _with_keys_of(questions, keys, encoding, has_time=at is not None)
            nodes, pairs = (questions, None) if encoding.get("task", "node") == "node" else (None, questions)
        # A list of nodes may be cut from their own table, whose time says when each appeared.
        asks_repeatedly = "questions" in encoding and not encoding["questions"]["in_graph"]
        timed = pairs
        if pairs is None and (questions is not None or asks_repeatedly):
            timed = nodes
        times = listed_times(timed, keys, encoding)
        if at is not None and times is not None:
            say("at= takes the place of the listed times")
        relations = None
        if pairs is not None and relations_of(encoding):
            pairs, relations = _without_relations(pairs, keys, encoding)
        return cls(
            relations=relations,
            nodes=None if nodes is None else listed_nodes(nodes, keys, encoding),
            pairs=None if pairs is None else listed_pairs(pairs, keys, encoding),
            at=None if at is None else ticks_of(at, clock_of(encoding), "at"),
            times=times if at is None else None,
        )

    def for_links(self, keys: DataConfig, encoding: dict[str, Any], relation: str | None, candidates: Any) -> Listed:
        """With those arguments of `predict`."""
        listed = self if candidates is None else replace(self, candidates=listed_nodes(candidates, keys, encoding, 1))
        if relation is None:
            return listed
        names = relations_of(encoding)
        require(len(names) > 0, "relation", relation, "left out, unless the run was trained on triples")
        require(self.relations is None, "relation", relation, "left out where the pairs have relations of their own")
        reverses = [f"rev_{name}" for name in names if self.pairs is None]
        numbers = relation_numbers(_as_text([relation]), names + reverses, "relation")
        return replace(listed, relations=numbers, reverse=bool(numbers[0] >= len(names)))

    def candidate_rows(self, store: Outline) -> np.ndarray | None:
        if self.candidates is None:
            return None
        return self.candidates.rows_in(store, [store.seed_types[0 if self.reverse else 1]])

    def node_rows(self, store: Outline, output: str) -> np.ndarray | None:
        if self.nodes is None:
            return None
        of_any_type = output == "embeddings" and store.task != "node"  # where seeds are pairs, every type has them
        if of_any_type:
            return self.nodes.rows_in(store, range(len(store.node_types)))
        return self.nodes.rows_in(store, [store.seed_types[1 if self.reverse else 0]])

    def pair_rows(self, store: Outline) -> np.ndarray | None:
        if self.pairs is None:
            return None
        ends = zip(self.pairs, store.seed_types, strict=True)
        return np.column_stack([ids.rows_in(store, [node_type]) for ids, node_type in ends])


@dataclass(frozen=True)
class ListedIds:
    """`source` names the list in messages. If a header was guessed, these ids stand under its cell at `position`.

    `end` is 0 or 1 for a list of nodes that is headed like the run's src or dst column, and so has that end's type.
    """

    ids: pa.Array
    source: str
    guessed_header: Sequence[str] = ()
    position: int = 0
    end: int | None = None
    remedy: str | None = None  # for unknown ids

    def rows_in(self, store: Outline, node_types: Sequence[int]) -> np.ndarray:
        """Each id's row in each of these types that has it."""
        if self.end is not None and len(store.node_types) > 1:
            node_types = [self._type_of_end(store, self.end, node_types)]
        ids, header = self.ids, _as_text(list(self.guessed_header))
        all_types = range(len(store.node_types))
        if len(header) > 0 and any((store.rows_of(header, number) >= 0).any() for number in all_types):
            ids = pa.concat_arrays([header.slice(self.position, 1), ids])  # it names a node, so it is the first row
        rows = np.column_stack([store.rows_of(ids, number) for number in node_types])
        if (rows < 0).all(1).any():  # a CSV file of results keeps its apostrophes when another program saves it
            ids = restored(ids)
            rows = np.column_stack([store.rows_of(ids, number) for number in node_types])
        # A new graph may keep blank rows for the run's ids that it lacks.
        is_known = store.has_rows(rows)
        unknown = np.flatnonzero(~is_known.any(1))
        if len(unknown) > 0:
            first, what = int(unknown[0]), "an id"
            if len(node_types) < len(store.node_types):
                what = f"an id of type {store.node_types[node_types[0]].name}"
            tables = "data.tables" if "tables" in store.encoding else "data.nodes and data.edges"
            remedy = self.remedy or f"give a graph that has them as {tables}"
            raise DataError(
                f"{self.source}, entry {first + 1:,}: {ids[first].as_py()!r} is not {what} in {store.name} "
                f"({len(unknown):,} such).\nRemove those, or {remedy}."
            )
        return rows[is_known]

    def _type_of_end(self, store: Outline, end: int, allowed: Sequence[int]) -> int:
        number = store.relation_types[0][end]
        if number not in allowed:
            listed, needed = (store.node_types[each].name for each in (number, allowed[0]))
            raise DataError(f"{self.source} lists nodes of type {listed}, but this asks about {needed}. List those.")
        return number


def listed_nodes(nodes: Any, keys: DataConfig, encoding: dict[str, Any], first_end: int = 0) -> ListedIds:
    """`nodes` is a file, a data frame or a sequence. Of a table with both ends of edges, `first_end` is read."""
    if not _is_table(nodes):
        return ListedIds(_as_text(_as_list(nodes)), "the listed nodes")
    columns, table, spelling = key_names(encoding), _located(nodes), _spelling(nodes, keys)
    id_column, ends = columns.get("id") or "id", [columns.get(end) or end for end in ("src", "dst")]
    names = column_names(table, spelling, [id_column, *ends])
    end = next((end for end in (first_end, 1 - first_end) if ends[end] in names and id_column not in names), None)
    (ids,), header = read_columns(table, 1, spelling, [id_column if end is None else ends[end]])
    return ListedIds(ids, "the listed nodes" if is_frame(nodes) else os.fspath(nodes), header, end=end)


def listed_pairs(pairs: Any, keys: DataConfig, encoding: dict[str, Any]) -> list[ListedIds]:
    """The sources and the targets. `pairs` is a file, a data frame, a sequence or an `[n, 2]` array."""
    if _is_table(pairs):
        columns = key_names(encoding)
        ends = [columns.get(end) or end for end in ("src", "dst")]
        (src, dst), header = read_columns(_located(pairs), 2, _spelling(pairs, keys), ends)
    else:
        rows, header = _as_list(pairs), []
        if not all(isinstance(row, list | tuple) and len(row) == 2 for row in rows):
            raise DataError("pairs must be a file, a data frame, a list of (src, dst) ids, or an [n, 2] array.")
        src, dst = _as_text([row[0] for row in rows]), _as_text([row[1] for row in rows])
    name = os.fspath(pairs) if isinstance(pairs, str | os.PathLike) else "pairs"
    return [ListedIds(src, f"{name}, src", header), ListedIds(dst, f"{name}, dst", header, position=1)]


def _without_relations(triples: Any, keys: DataConfig, encoding: dict[str, Any]) -> tuple[Any, np.ndarray | None]:
    """The pairs, as `listed_pairs` takes them, and their relations if they have any."""
    if _is_table(triples):
        table, spelling = _located(triples), _spelling(triples, keys)
        expected = [name for name in key_names(encoding).values() if isinstance(name, str)]
        column = relation_column(encoding, column_names(table, spelling, [*expected, "relation"]))
        if column is None:
            return triples, None
        (names,), _ = read_columns(table, 1, spelling, [column])
    else:
        rows = _as_list(triples)
        if not all(isinstance(row, list | tuple) and len(row) == 3 for row in rows):
            return rows, None
        triples, names = [row[::2] for row in rows], _as_text([row[1] for row in rows])
    return triples, relation_numbers(names, relations_of(encoding), "pairs")


def listed_times(listed: Any, keys: DataConfig, encoding: dict[str, Any]) -> np.ndarray | None:
    """When each row is asked, if the run has times and `listed` is a table that has them too."""
    if "time" not in encoding or not _is_table(listed):
        return None
    return read_listed_times(_located(listed), _spelling(listed, keys), time_names(encoding), encoding)


def _with_keys_of(questions: Any, keys: DataConfig, encoding: dict[str, Any], has_time: bool) -> dict[str, Any]:
    """The encoding, with its keys spelled as in `questions`. Taken by its place, a column could hold other ids."""
    if not _is_table(questions):
        raise DataError("questions must be a file or a data frame. For a list of ids, use nodes= or pairs=.")
    columns, roles = key_names(encoding), ["id"] if encoding.get("task", "node") == "node" else ["src", "dst"]
    needed = [columns.get(role) or role for role in roles]
    names = column_names(_located(questions), _spelling(questions, keys), [*needed, *time_names(encoding)])
    where = f"{'questions' if is_frame(questions) else os.fspath(questions)} has the columns {', '.join(names[:20])}"
    spellings = {name.replace("_", ""): name for name in names}  # customer_id for customerId
    found = [name if name in names else spellings.get(name.replace("_", "")) for name in needed]
    for name, spelling in zip(needed, found, strict=True):
        if spelling is None:
            raise DataError(f"{where}, but no {name}. Name its keys as they were named in training.")
    is_timed = "time" in encoding and encoding.get("target_columns", {}).get("time", "") is not None
    if is_timed and not has_time and not set(names) & set(time_names(encoding)):
        raise DataError(f"{where}, but no {time_names(encoding)[0]}. Add each question's time, or give one with at=.")
    return encoding | {"target_columns": encoding.get("target_columns", {}) | {"keys": found}}


def key_names(encoding: dict[str, Any]) -> dict[str, Any]:
    """The run's columns of "id", "src" and "dst", as far as it has them."""
    names = [plain_name(name) for name in encoding.get("target_columns", {}).get("keys", [])]
    return encoding.get("columns", {}) | dict(zip(["id"] if len(names) == 1 else ["src", "dst"], names, strict=False))


def time_names(encoding: dict[str, Any]) -> list[str]:
    """What a list's column of times may be called, the run's own names first."""
    times = encoding.get("time", {})
    own = [encoding.get("target_columns", {}).get("time"), times.get("node_column"), times.get("column")]
    if encoding.get("task") != "node":
        del own[1]
    return [*(plain_name(name) for name in own if name), *TIMES]


def clock_of(encoding: dict[str, Any]) -> Clock:
    if "time" not in encoding:
        raise ConfigError("at= needs a run on data with times, and this one's had none. Leave it out.")
    return Clock(**encoding["time"]["clock"])


def _is_table(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) or is_frame(given)


def _located(table: Any) -> Any:
    if is_frame(table):
        return table
    own_file = read_back(expanded(table))
    return expanded(table) if own_file is None else own_file


def _spelling(table: Any, keys: DataConfig) -> DataConfig:
    return DataConfig() if is_frame(table) else DataConfig(quotes=keys.quotes, text_encoding=keys.text_encoding)


def _as_list(values: Any) -> list[Any]:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_pylist()
    if not isinstance(values, Iterable):
        raise DataError(f"{values!r} is not a list of ids. Put it in brackets.")
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _as_text(ids: list[Any]) -> pa.Array:
    return pa.array([str(each) for each in ids], pa.large_string())
