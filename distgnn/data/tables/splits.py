"""Finds a table's split in its columns. A row's period is its split's place in SPLITS, or NEVER."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.edge_streams import NEVER
from distgnn.data.tables.names import NO_NUMBER, SPLIT_COLUMNS, SPLIT_WORDS
from distgnn.data.tables.table import Table
from distgnn.data.tables.values import Values, flags, words
from distgnn.errors import ConfigError, DataError
from distgnn.graph.arrays import with_slices
from distgnn.graph.store import SPLITS

NO_SPLIT = (*NO_NUMBER, "unused", "unlabeled", "unlabelled")
NUMBERED_SPLIT = rf"(split|fold|({'|'.join(SPLIT_WORDS)})_masks?)_?\d*"


def split_like(table: Table) -> list[str]:
    """The columns that look like a split, and so are never features."""
    named = [name for name in table.names if name in SPLIT_COLUMNS or re.fullmatch(NUMBERED_SPLIT, name)]
    return list(dict.fromkeys(worded_splits(table) + _masks(table) + named))


def choose_split_columns(table: Table, asked: str | None, taken: list[str], notes: list[str]) -> list[str]:
    """One column of words, or several masks, or none."""
    if asked is not None:
        return [] if asked == "random" else [table.column(asked, "data.split")]
    worded, masks = [name for name in worded_splits(table) if name not in taken], _masks(table)
    if "split" in worded:
        return ["split"]
    if len(worded) > 1:
        raise ConfigError(f"{table.given} has several splits: {', '.join(worded[:20])}. Choose one with data.split.")
    if worded or len(set(map(_mask_period, masks))) > 1:
        return worded or masks
    if unused := [name for name in split_like(table) if name not in taken]:
        notes.append(f"warning: {unused[0]} is not used, as it does not say train, valid and test")
    return []


def given_periods(values: Values, columns: list[str]) -> np.ndarray | None:
    """Each row's, where columns split the table. A row that several masks have goes to the last."""
    if not columns:
        return None
    periods = np.empty(values.spool.count, np.int8)
    for part, batch in with_slices(values.spool.batches(columns)):
        masks = split_masks(values, {name: batch[name] for name in columns}, part.start)
        periods[part] = np.where(masks.any(axis=0), 2 - masks[::-1].argmax(axis=0), NEVER)
    return periods


def split_masks(values: Values, columns: Mapping[str, pa.Array], start: int) -> np.ndarray:
    """`[3, n]`: whether each row is in each split."""
    masks = np.zeros((len(SPLITS), len(next(iter(columns.values())))), bool)
    for name, cells in columns.items():
        if (period := _mask_period(name)) is not None and len(columns) > 1:
            kind = "number" if values.kind(name) == "number" else "boolean"
            masks[period] |= np.nan_to_num(values.convert(cells, name, kind, start)) != 0
            continue
        if start == 0 and values.kind(name) in ("vector", "other"):
            raise DataError(f"{values.table.given}: {name} does not hold train, valid and test. Set data.split.")
        text = words(cells, NO_SPLIT)
        known = pc.index_in(text, pa.array(list(SPLIT_WORDS)))
        problem = "is not train, valid, test or empty (data.split=random ignores this column)"
        values.refuse(flags(pc.and_(text.is_valid(), known.is_null())), cells, name, start, problem)
        periods = np.array([*SPLIT_WORDS.values(), NEVER])[known.fill_null(-1).to_numpy()]
        masks |= periods == np.arange(len(SPLITS))[:, None]
    return masks


def worded_splits(table: Table) -> list[str]:
    return [name for name in table.names if name == "split" or _has_split_words(table.head[name])]


def _masks(table: Table) -> list[str]:
    masks = [name for name in table.names if _mask_period(name) is not None and name not in (*SPLIT_WORDS, "is_valid")]
    return masks or [name for name in table.names if name in SPLIT_WORDS and {"train", "test"} <= set(table.names)]


def _has_split_words(cells: pa.ChunkedArray) -> bool:
    if not pa.types.is_string(cells.type):
        return False
    found = set(words(cells.unique().slice(0, 50), NO_SPLIT).drop_null().to_pylist())
    # A sorted file starts with one split. But train alone among bus and car is a way to travel.
    return bool(found) and (found <= set(SPLIT_WORDS) or len({SPLIT_WORDS.get(word) for word in found} - {None}) == 3)


def _mask_period(name: str) -> int | None:
    return SPLIT_WORDS.get(name.removeprefix("is_").removesuffix("_mask"))
