"""Fits a node table's features. Each is a dict that can be saved as JSON: a column, its kind, and what was fitted."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn._text import shortened
from distgnn.data.config import DataConfig
from distgnn.data.encoder.columns import listed_columns, safe_columns
from distgnn.data.encoder.leaks import gives_away
from distgnn.data.encoder.vocabulary import categories_of, fit_vocabulary
from distgnn.data.scaling import Stream, fit_scaling
from distgnn.data.tables.binary_files import array_rows
from distgnn.data.tables.names import is_like_label
from distgnn.data.tables.values import BadCell, Values, flags
from distgnn.errors import DataError
from distgnn.graph.arrays import with_slices

MOST_FEATURES = 100_000
LEAK_ROWS = 100_000  # the training rows on which a column is compared with the label
WORD_ROWS = 200_000  # the training rows in which words are counted
TEXT_KINDS = ("category", "words")
Feature = dict[str, Any]


@dataclass(frozen=True)
class TrainingRows:
    """What an encoder may look at. The arrays have a row per node, and the table's rows come first.

    Attributes:
        train, held_out: Masks of the training nodes (all nodes, if there are none), and of validation's and test's.
        edges: Yields `(src, dst)` arrays of the edges that training sees.
    """

    train: np.ndarray
    held_out: np.ndarray
    edges: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]
    labels: np.ndarray | None = None

    @cached_property
    def with_neighbours(self) -> np.ndarray:
        """Training also learns from these, and a column may describe only them, as a price does a buyer's items."""
        near = self.train
        for _ in range(2):
            reached = near.copy()
            for src, dst in self.edges():
                reached[src[near[dst]]] = reached[dst[near[src]]] = True
            near = reached
        return self.train | (near & ~self.held_out)


def fit_columns(
    values: Values, config: DataConfig, taken: Mapping[str, str], rows: TrainingRows, notes: list[str]
) -> list[Feature]:
    """`taken` has the roles of the columns that may not be features, such as "label"."""
    listed, left_out = listed_columns(values, config, taken), dict[str, str]()
    kinds = listed
    if not config.listed("features"):
        free = [name for name in values.table.names if name not in taken]
        kinds = safe_columns(values, [name for name in free if name not in listed], left_out) | listed
        kinds = {name: kinds[name] for name in free if name in kinds}
    features, label_names = [], [name for name, role in taken.items() if role == "label"]
    for name, kind in kinds.items():
        try:
            numbers = None if kind in (*TEXT_KINDS, "vector") else values.whole(name, kind)
            if kind != "vector" and restates_label(values, name, numbers, rows, label_names):
                use = "but is used as listed" if name in listed else "and is left out unless data.features lists it"
                notes.append(f"warning: {name} alone gives the label away, {use}")
                if name not in listed:
                    continue
            features.append(_fit_column(values, name, kind, numbers, rows, config.scale))
        except BadCell as error:
            if kind != "time" or name in listed:
                remedy = f"Or list {name} in data.categorical, or list the columns to use in data.features."
                raise DataError(f"{error}\n{remedy}") from None
            notes.append(f"warning: {error} Until then, the column is not used")
    for kind in dict.fromkeys(feature["kind"] for feature in features):
        notes.append(f"{kind} features: {shortened([each['column'] for each in features if each['kind'] == kind])}")
    if idle := [feature["column"] for feature in features if not varies(feature)]:
        notes.append(f"without effect, as training sees one value or none: {shortened(idle)}")
    if left_out:
        reasons = [f"{name} ({reason})" for name, reason in left_out.items()]
        notes.append(f"not used as features, unless data.features lists them: {shortened(reasons)}")
    return features


def fit_array(array: np.ndarray, path: str, rows: TrainingRows, scale: bool) -> Feature:
    require_narrow(array.shape[1], path)
    return {"kind": "array"} | _fit(partial(_fit_numbers, partial(array_rows, array), len(array), scale), rows)


def varies(feature: Feature) -> bool:
    """Whether training could learn anything from the feature's values."""
    return len(feature["categories"]) > 1 if "categories" in feature else any(feature.get("varies", [True]))


def require_narrow(width: int, where: str) -> None:
    if width > MOST_FEATURES:
        raise DataError(f"{where} gives {width:,} features per node, and the limit is {MOST_FEATURES:,}. Use fewer.")


def _fit_column(
    values: Values, name: str, kind: str, numbers: np.ndarray | None, rows: TrainingRows, scale: bool
) -> Feature:
    feature: Feature = {"column": name, "kind": kind}
    if kind in TEXT_KINDS:
        return feature | _fit(partial(_fit_terms, values, name, kind), rows)
    if numbers is None:
        width = max(1, values.width(name))
        require_narrow(width, values.table.given)
        stream: Stream = partial(values.stream, name, kind, width)
    else:
        stream = partial(iter, [numbers[:, None]])
    feature |= _fit(partial(_fit_numbers, stream, values.spool.count, scale or kind == "time"), rows)
    return feature | {"deviation": None} if kind == "boolean" else feature


def _fit(fit_on: Callable[[np.ndarray], Feature], rows: TrainingRows) -> Feature:
    fitted = fit_on(rows.train)
    return fitted if varies(fitted) or rows.train.all() else fit_on(rows.with_neighbours)


def _fit_numbers(stream: Stream, count: int, scale: bool, mask: np.ndarray) -> Feature:
    return fit_scaling(stream, mask[:count], scale)


def _fit_terms(values: Values, name: str, kind: str, mask: np.ndarray) -> Feature:
    chosen = thinned(mask[: values.spool.count], WORD_ROWS) if kind == "words" else mask
    return fit_vocabulary(_cells(values, name, chosen), kind, len(mask))


def thinned(mask: np.ndarray, most: int) -> np.ndarray:
    """The mask of at most so many of its rows, evenly spaced."""
    rows, fewer = np.flatnonzero(mask), np.zeros_like(mask)
    fewer[rows[:: 1 + len(rows) // most]] = True
    return fewer


def _cells(values: Values, name: str, mask: np.ndarray) -> Iterator[pa.Array]:
    for part, batch in with_slices(values.spool.batches([name])):
        yield batch[name].filter(mask[part])


def restates_label(
    values: Values, name: str, numbers: np.ndarray | None, rows: TrainingRows, label_names: list[str]
) -> bool:
    """`numbers` is None for a column of text."""
    if rows.labels is None:
        return False
    mask = thinned(rows.train[: values.spool.count], LEAK_ROWS)
    if numbers is None:
        starts = [pc.utf8_slice_codeunits(categories_of(cells), 0, 200) for cells in _cells(values, name, mask)]
        texts = pa.concat_arrays(starts)
        column = np.where(flags(pc.equal(texts, "")), np.nan, texts.dictionary_encode().indices.to_numpy())
    else:
        column = numbers[mask]
    labels = rows.labels[: len(mask)][mask]
    return gives_away(column, labels, numbers is None, is_like_label(name, label_names))
