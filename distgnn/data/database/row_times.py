"""Infers which column of a database's table says when its rows became known, and which dates came later."""

from collections.abc import Mapping

from distgnn.data.database.folder import Source
from distgnn.data.database.target import free_columns
from distgnn.data.database.words import BIRTH, CREATION, LATER, REVISION, has_word, root_of, table_names
from distgnn.data.schema import TableSchema
from distgnn.data.tables.names import TIMES, words_of
from distgnn.data.tables.time_columns import date_columns, refuse_unread_dates
from distgnn.data.tables.values import BadCell, Values
from distgnn.errors import ConfigError
from distgnn.graph.clock import END_OF_TIME

UNKNOWN = END_OF_TIME
POINTS = ("date", "datetime", "timestamp", "ts", "at")  # a name that ends in one of these is no duration
TIME_WORDS = (*POINTS, "time", "on", "dt", "utc", "datum", "fecha")
PERIODS = ("day", "week", "month", "quarter", "year", "period", "step")  # these may as well be plain features


def infer_time(
    source: Source, schema: TableSchema, is_target: bool, is_pointed_to: bool, may_inherit: bool
) -> str | None:
    """`may_inherit` says that it points to rows with dates, beside which a `time` of small numbers is a duration."""
    table, head, key = source.table, source.head, source.key("time")
    named = [*(source.keys.features or ()), *(source.config.listed("label") if is_target else ())]
    listed = [name for name in table.names if table.is_among(name, named)]
    free = [name for name in table.names if name not in (schema.id, *schema.links, *listed)]
    free = [name for name in free if not has_word(table.spelled(name), BIRTH)]
    dates = date_columns(head, free)
    if not dates:
        refuse_unread_dates(head, free, key)
        dates = [name for name in _numbered_times(source.head, free) if name != "time" or is_target or not may_inherit]
    if len(table.head) == 0:  # later tables may have rows
        dates = [name for name in free if name in TIMES or has_word(table.spelled(name), CREATION)][:1]

    revisions = [name for name in dates if has_word(table.spelled(name), REVISION)]
    dates = [name for name in dates if name not in revisions]
    later = [name for name in dates if has_word(table.spelled(name), LATER)]
    own = [name for name in dates if _names_its_table(source, name)]
    created = [name for name in dates if has_word(table.spelled(name), CREATION) and name not in later]
    if not schema.links:  # when a customer left, or last came, does not say when they appeared
        later, revisions = [], []
    # A stamp that all rows share is the export's.
    revisions = [name for name in revisions if len(head.sample(name).unique()) > 1 + len(table.head) // 100]
    others = [name for name in dates if not has_word(table.spelled(name), LATER)]
    found = list(dict.fromkeys(own + created)) or others
    is_doubtful = not found and is_pointed_to
    found = found or later or revisions
    if len(found) > 1 and all(table.head[name].equals(table.head[found[0]]) for name in found):
        return found[0]
    if len(found) > 1 or (found and is_doubtful):
        raise ConfigError(
            f"In {source.path}, it is not clear whether {' or '.join(map(table.spelled, found))} says when a row "
            f"became known. Set {' or '.join(f'{key}={name}' for name in found)}, or {key}=none."
        )
    return found[0] if found else None


def settle_periods(target: str, sources: Mapping[str, Source], schemas: Mapping[str, TableSchema]) -> None:
    """A column such as `day` is the time of questions that have nothing else, and then of the other tables' events."""
    asked, source = schemas[target], sources[target]
    free = free_columns(source, asked)
    labels = source.config.listed("label")
    periods = [name for name in free if name in PERIODS and not source.table.is_among(name, labels)]
    is_open = asked.time is None and source.keys.time is None and source.keys.features is None
    if is_open and asked.id is None and len(asked.links) == len(periods) == 1 and len(free) == 2:
        asked.time = periods[0]
    if asked.time is None:
        return
    for name, other in sources.items():
        schema = schemas[name]
        if schema.time is not None or other.keys.time is not None or not schema.links:
            continue
        columns = free_columns(other, schema)
        if asked.time in set(columns) - set(TIMES) and other.head.kind(asked.time) == "number":
            schema.time = asked.time
            continue
        parents = set(schema.links.values()) - set(asked.links.values())
        is_dated = any(schemas[each].time for parent in parents for each in reachable(schemas, parent))
        is_history = not set(schema.links.values()).isdisjoint(asked.links.values())
        if is_history and not is_dated and (named := [column for column in columns if column in PERIODS]):
            raise ConfigError(
                f"{other.path} has no date, so every example would see all its rows, whatever their "
                f"{other.table.spelled(named[0])}. Add the date from which each row was known, or if they always "
                f"were, set {other.key('time')}=none."
            )


def _numbered_times(values: Values, names: list[str]) -> list[str]:
    """Plain numbers under a name like date or created_at, such as a spreadsheet's days."""
    named = [name for name in names if name in TIMES or set(words_of(values.table.spelled(name))[-1:]) & set(POINTS)]
    return [name for name in named if values.kind(name) == "number"]


def _names_its_table(source: Source, column: str) -> bool:
    """Such as date, or order_date in orders."""
    words = [word for word in words_of(source.table.spelled(column)) if word not in TIME_WORDS]
    stem = "".join(map(root_of, words))
    return any(stem in ("", name, root_of(f"{name}date"), root_of(f"{name}edate")) for name in table_names(source.name))


def future_columns(source: Source, schema: TableSchema, free: list[str]) -> list[str]:
    """The dates that were not known at their row's time, such as when an order was shipped."""
    values, found = source.values, []
    for name in dict.fromkeys(date_columns(values, free) + _numbered_times(values, [n for n in free if n != "time"])):
        spelled = source.table.spelled(name)
        if has_word(spelled, BIRTH):
            continue
        is_named_later = has_word(spelled, f"{LATER} {REVISION}")
        if is_named_later or (schema.time is not None and _is_later(source, name, schema.time)):
            found.append(name)
    return found


def _is_later(source: Source, name: str, time: str) -> bool:
    values = source.values
    if values.kind(name) != values.kind(time):
        return True
    try:
        pairs = zip(values.stream(name, values.kind(name)), values.stream(time, values.kind(time)), strict=True)
        return any((other > own).any() for other, own in pairs)
    except BadCell:
        return True


def reachable(schemas: Mapping[str, TableSchema], start: str) -> set[str]:
    """The table, and those that its links lead to."""
    found, waiting = set(), [start]
    while waiting:
        name = waiting.pop()
        found.add(name)
        waiting += set(schemas[name].links.values()) - found
    return found
