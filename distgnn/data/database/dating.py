"""When each row of a database became known: by its own column, or by the rows that it belongs to."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from distgnn.data.contents import Contents, Request
from distgnn.data.database.composite_keys import owners_times
from distgnn.data.database.folder import Source
from distgnn.data.database.ids import DANGLING
from distgnn.data.database.row_times import UNKNOWN, reachable
from distgnn.data.schema import EDGES, QUESTIONS, TableSchema
from distgnn.data.tables.time_columns import read_times
from distgnn.data.times import ALWAYS, choose_clock
from distgnn.errors import ConfigError, DataError
from distgnn.graph.clock import Clock

MOST, MOST_OF_A_HISTORY = 0.5, 0.75  # shares of the rows that point to a table
Ticks = dict[str, np.ndarray]  # by table


@dataclass(frozen=True)
class Dating:
    """`rows` has, by table and link, the row that each key points to."""

    sources: Mapping[str, Source]
    schemas: Mapping[str, TableSchema]
    target: str
    rows: Mapping[str, Mapping[str, np.ndarray]]
    contents: Contents
    request: Request

    def times(self, target_needs_times: bool) -> tuple[Clock | None, Ticks | None]:
        """Of the tables that have or inherit times. None in a database without time."""
        clock, times = self._read(target_needs_times)
        if clock is None:
            return None, None
        day = 86_400 * (clock.ticks_per_second or 0)
        for name, share in _shares_of_earlier_rows(self.schemas, times, self.rows, day).items():
            if share > MOST and not self._is_time_after_all(name, share, times[name], day):
                self.schemas[name].time = None
                del times[name]
        inherited = {
            name: owners_times(self.sources[name], self.sources[schema.owner], schema.owner_key, times[schema.owner])
            for name, schema in self.schemas.items()
            if schema.owner is not None and schema.owner in times
        }
        askable = {name: schema for name, schema in self.schemas.items() if schema.role != QUESTIONS}
        inherited |= _inherited_times(askable, times | inherited, self.rows)
        times, notes = times | inherited, self.contents.notes
        if self.schemas[self.target].role == EDGES and self.target not in times and self.request.task == "link":
            notes.append(f"warning: {self.target} has no time, so the other tables' times are not used")
            return None, None
        self.contents.meta["inherited_times"] = list(inherited)
        for name, ticks in times.items():
            if unknown := int(np.count_nonzero(ticks == UNKNOWN)):
                reason = (
                    "point to no row that has a time" if name in inherited else f"have no {self.schemas[name].time}"
                )
                notes.append(f"warning: {name}: {unknown:,} rows {reason}, and their links are left out")
        return clock, times

    def _read(self, target_needs_times: bool) -> tuple[Clock | None, Ticks]:
        like, needs = self.request.like, {self.target: "row of the target"} if target_needs_times else {}
        dated = {name: time for name in self.sources if (time := self.schemas[name].time) is not None}
        given = {name: read_times(self.sources[name].values, time, needs.get(name)) for name, time in dated.items()}
        if not (given if like is None else "time" in like):
            return None, {}
        try:
            clock = choose_clock(list(given.values()), like)
        except DataError as error:
            remedy = "\nIf one is not its row's time, set data.schema.TABLE.time to another column, or to none."
            raise DataError(f"{error}{remedy if like is None else ''}") from None
        return clock, {name: given.pop(name).ticks(clock) for name in list(given)}

    def _is_time_after_all(self, name: str, share: float, ticks: np.ndarray, day: int) -> bool:
        """Of a table's column, though this `share` of the rows that point to it are earlier."""
        source, column, target = self.sources[name], self.schemas[name].time, self.schemas[self.target]
        key, is_inferred = source.key("time"), self.request.like is None and source.keys.time is None
        is_one_day = ticks.max() <= int(ticks.min()) + day
        if is_inferred and is_one_day and name != self.target:
            self.contents.notes.append(f"{name}: {column} is not its time, but the day on which all rows were loaded")
            return False
        problem = f"rows that point to {name} are earlier than its {column}"
        if is_inferred and share > MOST_OF_A_HISTORY and target.role == QUESTIONS and name in target.links.values():
            raise ConfigError(  # as of a last visit, which a question would learn of by seeing any history at all
                f"Most {problem}. If that was filled in later, set {source.key('skip')}={column}; "
                f"if it says when a row became known, set {key}={column}."
            )
        self.contents.notes.append(
            f"warning: most {problem}, and their links count only from then. If its rows were known before, "
            f"set {key}=none"
        )
        return True


def _inherited_times(
    schemas: Mapping[str, TableSchema], own: Mapping[str, np.ndarray], rows: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """The ticks of the tables that have none of their `own`, but point to some that do. `rows` has each link's.

    A row appears with the latest row that it points to. Where one of those cannot be dated, its time is UNKNOWN.
    """
    times: dict[str, np.ndarray | None] = dict(own)

    def times_of(name: str) -> np.ndarray | None:
        if name in times:
            return times[name]
        found = []
        for column, parent in dating_links(schemas, name).items():
            if (parents := times_of(parent)) is not None:
                keys = rows[name][column]
                found.append(np.where(keys == DANGLING, UNKNOWN, np.append(parents, [ALWAYS, ALWAYS])[keys]))
        times[name] = latest_of(found) if found else None
        return times[name]

    return {name: ticks for name in schemas if name not in own and (ticks := times_of(name)) is not None}


def dating_links(schemas: Mapping[str, TableSchema], name: str) -> dict[str, str]:
    """Those that may give a row its time. A customer's last order is not what the customer appeared with."""
    return {column: to for column, to in schemas[name].links.items() if name not in reachable(schemas, to)}


def latest_of(parents: list[np.ndarray]) -> np.ndarray:
    """The times that rows inherit. Each link's are ALWAYS where its key is empty, and UNKNOWN where it names no row."""
    latest = reduce(np.maximum, parents)
    return np.where(latest == ALWAYS, UNKNOWN, latest)


def link_times(own: np.ndarray, parents: np.ndarray, is_dated: bool) -> np.ndarray:
    """The row's time, or that of the row that it points to if later. A dated row shows that such a row existed."""
    return np.where((parents == UNKNOWN) & is_dated, own, np.maximum(own, parents))


def _shares_of_earlier_rows(
    schemas: Mapping[str, TableSchema], times: Ticks, rows: Mapping[str, Mapping[str, np.ndarray]], day: int
) -> dict[str, float]:
    """By dated table: of the dated rows that point to it, those that are over a `day` earlier than their row in it."""
    earlier, total = Counter[str](), Counter[str]()
    for name, own in times.items():
        if schemas[name].role == QUESTIONS:
            continue
        for column, parent in schemas[name].links.items():
            if parent not in times:
                continue
            keys = rows[name][column]
            some = np.flatnonzero(keys >= 0)[:: 1 + len(keys) // 100_000]
            if len(some):
                count = int(np.count_nonzero(own[some] < times[parent][keys[some]] - day))
                earlier[parent] += count * len(keys) // len(some)
                total[parent] += len(keys)
    return {name: earlier[name] / total[name] for name in total}
