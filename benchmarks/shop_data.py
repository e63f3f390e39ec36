"""A generated shop's database, as Parquet tables. The peer's Python reads it too, so this needs only NumPy and Arrow.

The shop has 1M customers, 100k products and 20M orders over two years. An order has a time, a customer and a product.
A question asks, of a customer or a product at the start of a month, whether that month will pass without an order.
"""

import argparse
import mmap
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks import harness

FANOUTS, BATCH, WIDTH, LEARNING_RATE = [128, 64], 512, 128, 0.005
ROWS = {"customers": 1_000_000, "products": 100_000, "orders": 20_000_000}
COLUMNS = {"customers": 16, "products": 32, "orders": 8}
# The kinds of seed, and the spread of the logarithm of how often each of their rows is ordered.
SKEWS = {"customers": 1.0, "products": 1.5}
_FIRST_DAY, _DAYS, _MONTH, _QUESTIONS = np.datetime64("2023-01-01", "s"), 730, 30 * 86_400, 200_000
_FIRST_VALID_MONTH, _FIRST_TEST_MONTH, _LAST_MONTH = 20, 22, 23


def key_of(kind: str) -> str:
    return f"{kind.removesuffix('s')}_id"


def questions_of(kind: str) -> str:
    return f"{kind.removesuffix('s')}_churn"


def parser(description: str | None) -> argparse.ArgumentParser:
    options = harness.parser(description)
    options.add_argument("--scale", type=float, default=1, help="the shop's size, from 0.01 up")
    return options


def tables(options: argparse.Namespace) -> Path:
    """The folder of the shop that `parser`'s options ask for. It is generated on first use."""
    folder: Path = options.folder.absolute() / ("shop" if options.scale == 1 else f"shop-{options.scale:g}")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            generate(Path(scratch, "shop"), options.scale)
            Path(scratch, "shop").rename(folder)
    return folder


def data_keys(folder: Path | str, kind: str) -> dict[str, Any]:
    """The keys for a run with seeds of this kind. Its store is kept beside the shop's folder."""
    return {"data.tables": str(folder), "data.target": questions_of(kind), "data.cache": f"{folder}_cache"}


def loaded_store(folder: Path | str, kind: str) -> Any:
    """The store for `data_keys`, in the page cache, as the peer's tables are in its memory."""
    from distgnn import prepare
    from distgnn.graph.folder import open_folder

    store = prepare(None, data_keys(folder, kind))
    for array in open_folder(store.path).values():
        array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()
    return store


def generate(folder: Path, scale: float) -> None:
    rng, rows = np.random.default_rng(0), {kind: int(count * scale) for kind, count in ROWS.items()}
    seconds = np.sort(rng.integers(_DAYS * 86_400, size=rows["orders"]))
    links = {key_of(kind): _skewed_rows(rng, rows[kind], skew, len(seconds)) for kind, skew in SKEWS.items()}
    folder.mkdir()
    for kind, count in rows.items():
        columns = {key_of(kind): np.arange(count)} | (
            links | {"time": _FIRST_DAY + seconds} if kind == "orders" else {}
        )
        columns |= {f"x{i}": rng.standard_normal(count, np.float32) for i in range(COLUMNS[kind])}
        parquet.write_table(pa.table(columns), folder / f"{kind}.parquet")
    for kind in SKEWS:
        questions = _questions(rng, key_of(kind), links[key_of(kind)], seconds // _MONTH)
        parquet.write_table(questions, folder / f"{questions_of(kind)}.parquet")


def _skewed_rows(rng: np.random.Generator, count: int, skew: float, orders: int) -> np.ndarray:
    weights = rng.lognormal(0, skew, count)
    return rng.permutation(np.repeat(np.arange(count), rng.multinomial(orders, weights / weights.sum())))


def _questions(rng: np.random.Generator, key: str, ordered: np.ndarray, months: np.ndarray) -> pa.Table:
    """About the rows of some random orders, when those orders' months end."""
    row_months = ordered * (_LAST_MONTH + 2) + months
    asked = np.unique(row_months[rng.integers(np.searchsorted(months, _LAST_MONTH), size=_QUESTIONS)] + 1)
    ids, month = np.divmod(asked, _LAST_MONTH + 2)
    splits = np.array(["train", "valid", "test"])[np.digitize(month, [_FIRST_VALID_MONTH, _FIRST_TEST_MONTH])]
    labels = np.isin(asked, row_months, invert=True).astype(np.int64)
    return pa.table({key: ids, "time": _FIRST_DAY + month * _MONTH, "label": labels, "split": splits})
