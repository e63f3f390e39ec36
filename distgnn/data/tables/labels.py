"""Turns label columns into classes, several labels per node, or numbers."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.config import DataConfig
from distgnn.data.labels import Labels, are_strays, classes, labels_of_numbers, several_labels
from distgnn.data.tables.names import LABELS, MISSING, NO_NUMBER
from distgnn.data.tables.table import Table
from distgnn.data.tables.values import BadCell, Values, flags, is_list, parse_numbers, words
from distgnn.errors import DataError

MOST_CLASSES, MOST_LABELS = 100_000, 10_000


def named_labels(table: Table, taken: Collection[str | None]) -> list[str]:
    """The columns that are named like a label. Beside x, y is a position."""
    return [
        name for name in LABELS if name in table.names and name not in taken and (name != "y" or "x" not in table.names)
    ]


def read_labels(values: Values, names: list[str], config: DataConfig, notes: list[str]) -> Labels:
    where = f"{values.table.given}: {', '.join(names)}"
    try:
        if len(names) == 1:
            return _from_column(values, names[0], config, where, notes)
        matrix = np.column_stack([_zero_or_one(values, name, config) for name in names])
        return several_labels(matrix, names, config, where)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise DataError(f"{where} cannot be labels ({error}). Check data.label.") from None


def _from_column(values: Values, name: str, config: DataConfig, where: str, notes: list[str]) -> Labels:
    cells, kind, asked = _labelled_cells(values, name, config), values.kind(name), config.label_kind
    if kind == "vector" and asked != "several" and (matrix := _regular_flags(values, name)) is not None:
        return several_labels(matrix, list(map(str, range(matrix.shape[1]))), config, where)
    is_text = pa.types.is_string(cells.type)
    if is_list(cells.type) or asked == "several" or (asked is None and is_text and _are_lists(cells, where)):
        return _from_lists(cells, config, where)
    if asked == "number" or (kind == "number" and (values.table.is_text or not is_text)):  # Parquet says what is text
        try:
            numbers = values.convert(cells, name, "number", 0)
            values.refuse(np.abs(numbers) > 1e38, cells, name, 0, "is too large for a label")
        except BadCell as error:
            if asked != "class":
                remedy = "If it means no label, list it in data.unlabelled; if a class, set data.label_kind=class."
                raise DataError(f"{error}\n{remedy}") from None
        else:
            labels = labels_of_numbers(numbers, config, where)
            if labels.kind == "number":
                return labels._replace(names=[name])
            if not (np.abs(numbers) >= 2**53).any():  # larger codes are exact only as text
                return labels
    labels = _from_text(cells, NO_NUMBER if kind == "boolean" else MISSING, where, notes)
    if [word.lower() for word in labels.names] == ["false", "true"] and (values.table.is_text or not is_text):
        labels = Labels(labels.values, ["false", "true"], "bool")
    return classes(labels, config, where)


def _labelled_cells(values: Values, name: str, config: DataConfig) -> pa.ChunkedArray:
    cells, listed = values.spool.column(name), [word.lower() for word in config.listed("unlabelled")]
    listed += [f"{word}.0" for word in listed if word.lstrip("-").isdecimal()]
    return pc.if_else(pc.is_in(words(cells), pa.array(listed, pa.string())), None, cells) if listed else cells


def _zero_or_one(values: Values, name: str, config: DataConfig) -> np.ndarray:
    cells = _labelled_cells(values, name, config)
    numbers = values.convert(cells, name, "boolean" if values.kind(name) == "boolean" else "number", 0)
    bad = ~np.isnan(numbers) & ~np.isin(numbers, (0, 1, -1))
    values.refuse(bad, cells, name, 0, "is not 0, 1 or empty, as each of several labels must be")
    return numbers


def _from_text(cells: pa.ChunkedArray, missing: tuple[str, ...], where: str, notes: list[str]) -> Labels:
    """Spellings that differ only in letter case are one class, under the commonest."""
    spelled = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    if pc.all(pc.match_substring_regex(spelled, "^([A-Z]{2})?$")).as_py():  # among codes, NA is North America
        missing = ("",)
    lowered = words(spelled, missing)
    pairs = pa.table({"key": lowered, "text": spelled}).drop_null()
    counts = pairs.group_by(["key", "text"]).aggregate([([], "count_all")])
    _require_few(where, len(counts), MOST_CLASSES)
    spelling: dict[str, str] = {}
    for row in counts.sort_by([("count_all", "descending"), ("text", "ascending")]).to_pylist():
        if spelling.setdefault(row["key"], row["text"]) != row["text"] and len(notes) < 20:
            notes.append(f"warning: the label {row['text']!r} is taken as {spelling[row['key']]!r}")
    keys = _in_order(list(spelling))
    codes = pc.index_in(lowered, pa.array(keys, pa.string())).fill_null(-1).to_numpy().astype(np.int64)
    return Labels(codes, [spelling[key] for key in keys], "string")


def _are_lists(cells: pa.ChunkedArray, where: str) -> bool:
    """The items of lists turn up in other company too. The parts of a name such as "Hotels; restaurants" do not."""
    text = words(cells).drop_null()
    if len(text) and flags(pc.match_substring_regex(text, r"^\[.*\]$")).mean() > 0.5:
        return True
    listed = text.filter(pc.match_substring_regex(text, "[|;]"))
    if len(listed) == 0:
        return False
    items = {cell: {item.strip() for item in re.split("[|;]", cell)} for cell in text.unique().to_pylist()}
    company = Counter(item for some in items.values() for item in some)
    recur = [company[item] > 1 for item in set().union(*(items[cell] for cell in listed.unique().to_pylist()))]
    if any(recur) and (np.mean(recur) < 0.5 or are_strays(len(listed), len(text))):
        raise DataError(f"{where} has {listed[0]}, which may be a list. Set data.label_kind to several or to class.")
    return any(recur)


def _regular_flags(values: Values, name: str) -> np.ndarray | None:
    """Vectors of 0 and 1 mark labels. Any other lists name them."""
    try:
        matrix = np.concatenate(list(values.stream(name, "vector", max(1, values.width(name)))))
    except BadCell:
        return None
    return matrix if matrix.shape[1] > 1 and np.isin(np.nan_to_num(matrix), (0, 1)).all() else None


def _from_lists(column: pa.ChunkedArray, config: DataConfig, where: str) -> Labels:
    """An empty list has none of the labels. A missing one is unlabelled."""
    if config.label_kind != "several":
        config.refuse(["label_kind"], f"{where} holds lists")
    cells: Any = column.combine_chunks()
    if not is_list(cells.type):
        text = pc.if_else(words(cells).is_valid(), pc.utf8_trim(cells.cast(pa.string()), "[]{} "), None)
        cells = pc.split_pattern_regex(text, "[|;]" if pc.any(pc.match_substring_regex(text, "[|;]")).as_py() else ",")
    items, rows = pc.utf8_trim(pc.list_flatten(cells).cast(pa.string()), " '\""), pc.list_parent_indices(cells)
    names = _in_order([item for item in items.unique().to_pylist() if item])
    _require_few(where, len(names), MOST_LABELS)
    if len(names) < 2:
        raise DataError(f"{where} lists fewer than two different labels. Check data.label and data.label_kind.")
    found = pc.index_in(items, pa.array(names, pa.string()))
    matrix = np.zeros((len(cells), len(names)), np.int8)
    matrix[rows.filter(found.is_valid()).to_numpy(), found.drop_null().to_numpy()] = 1
    matrix[flags(cells.is_null())] = -1
    return Labels(matrix, names, "string")


def _in_order(names: list[str]) -> list[str]:
    numbers, bad = parse_numbers(pa.array(names, pa.string()), "point")
    return sorted(names) if bad.any() else [name for _, name in sorted(zip(numbers.tolist(), names, strict=True))]


def _require_few(where: str, count: int, most: int) -> None:
    if count > most:
        raise DataError(f"{where} has {count:,} different labels, and the limit is {most:,}. Check data.label.")
