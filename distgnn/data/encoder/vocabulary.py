"""Encodes text by the terms that recur in it.

A cell's term is the whole of it. In a column of kind "words", its words are terms too. A fitted vocabulary is JSON:
`categories` lists the terms, and each has a column of its own unless there is a smaller `width`.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgnn.data.tables.values import is_list, words

FEW_TERMS = 20  # so few are all kept, whether or not they recur
MOST_TERMS = 200_000
LONGEST_TERM, LONGEST_TEXT = 100, 2000  # characters, in a column of words
LEAST_WIDTH, MOST_WIDTH, MOST_VALUES = 256, 4096, 1 << 28  # between these widths, a column takes at most 1 GB
BAG_NORM = 4  # a longer text's vector is shortened to this

Vocabulary = dict[str, Any]


def categories_of(cells: pa.Array) -> pa.Array:
    """Being missing is a category too. A column of integers with gaps is often saved as 3.0."""
    if is_list(cells.type):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "|")
    return pc.replace_substring_regex(words(cells), r"^(-?\d+)[.,]0$", r"\1").fill_null("")


def terms_of(cells: pa.Array, kind: str) -> tuple[np.ndarray, pa.Array]:
    """Each term's row, and the terms."""
    rows = np.arange(len(cells))
    if kind == "category":
        return rows, categories_of(cells)
    text = categories_of(pc.utf8_slice_codeunits(cells, 0, LONGEST_TEXT) if cells.type == pa.string() else cells)
    lists = pc.split_pattern_regex(text, r"[^\pL\pM\pN\p{So}_#+-]+")
    found = pa.table({"row": pc.list_parent_indices(lists), "term": pc.list_flatten(lists)})
    found = pa.concat_tables([found.filter(pc.field("term") != ""), pa.table({"row": rows, "term": text})])
    found = found.filter(pc.utf8_length(pc.field("term")) <= LONGEST_TERM).group_by(["row", "term"]).aggregate([])
    return found["row"].to_numpy(), found["term"].combine_chunks()


def has_shared_words(sample: pa.Array) -> bool:
    """Whether the cells are keyword lists or free text: most of their words also occur in other cells."""
    cells = categories_of(sample).unique()
    counts = pc.value_counts(terms_of(cells, "words")[1]).field("counts").to_numpy()
    shared = counts[(counts > 1) & (counts < len(cells))]  # a word that all have tells nothing
    return len(cells) > FEW_TERMS / 4 and shared.sum() > len(cells)


def fit_vocabulary(parts: Iterable[pa.Array], kind: str, num_nodes: int) -> Vocabulary:
    """`parts` are the cells to fit on. `unknown` is the share of such cells that would be empty or have no term."""
    counts, rows = [pa.table({"values": pa.array([], pa.string()), "counts": pa.array([], pa.int64())})], 0
    for cells in parts:
        counts.append(pa.Table.from_struct_array(pc.value_counts(terms_of(cells, kind)[1])))
        rows += len(cells)
    totals = pa.concat_tables(counts).group_by("values").aggregate([("counts", "sum")])
    totals = totals.sort_by([("counts_sum", "descending"), ("values", "ascending")])
    recurs = pc.field("counts_sum") > 1
    terms = (totals if len(totals) <= FEW_TERMS else totals.filter(recurs))["values"][:MOST_TERMS].to_pylist()
    known = pc.sum(totals.filter(recurs & (pc.field("values") != ""))["counts_sum"], min_count=0).as_py()
    empty = pc.sum(totals.filter(pc.field("values") == "")["counts_sum"], min_count=0).as_py()
    unknown = (max(empty, rows - known) + 1) / (rows + 2)
    width = max(LEAST_WIDTH, min(MOST_WIDTH, MOST_VALUES // num_nodes))
    if kind == "words":  # the rarest words go, whereas categories get the width that tells them all apart
        terms = terms[: max(width, (width // 4) ** 2)]
    else:
        width = max(width, 4 * math.isqrt(len(terms)) + 4)
    if len(terms) <= width:
        return {"categories": sorted(terms), "unknown": unknown}
    return {"categories": terms, "unknown": unknown, "width": width // 4 * 4}


def known_terms(cells: pa.Array, kind: str, known: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The row of each term that is `known`, and its place there."""
    rows, terms = terms_of(cells, kind)
    ranks = pc.index_in(terms, known).fill_null(-1).to_numpy()
    return rows[ranks >= 0], ranks[ranks >= 0]


def apply_vocabulary(cells: pa.Array, kind: str, known: pa.Array, width: int) -> np.ndarray:
    """`[n, width]`, with zeros for a term that is not `known`."""
    rows, ranks = known_terms(cells, kind, known)
    encoded = np.zeros((len(cells), width), np.float32)
    # Where columns are too few, the commonest terms get half of them, and each other term a pair that no other has.
    own, quarter = (width if len(known) <= width else width // 2), max(1, width // 4)
    encoded[rows[ranks < own], ranks[ranks < own]] = 1
    high, low = np.divmod(ranks[ranks >= own] - own, quarter)
    encoded[rows[ranks >= own], own + low] = 1
    encoded[rows[ranks >= own], own + quarter + (high + low) % quarter] = 1
    if kind == "words":
        encoded /= np.maximum(1, np.sqrt(encoded.sum(axis=1, keepdims=True)) / BAG_NORM)
    return encoded
