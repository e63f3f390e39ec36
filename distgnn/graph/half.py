"""A store's features in half precision."""

from collections.abc import Iterator

import numpy as np

from distgnn._progress import report_progress
from distgnn.errors import DataError
from distgnn.graph.arrays import row_slices
from distgnn.graph.derived import Arrays
from distgnn.graph.store import Store


def to_half(rows: np.ndarray, store: Store) -> np.ndarray:
    if rows.size and (largest := float(np.abs(rows).max())) > float(np.finfo(np.float16).max):
        raise DataError(
            f"{store.name} has a feature of size {largest:g}, and float16 ends at 65504. "
            "Scale the features, or set train.feature_precision=float32."
        )
    return rows.astype(np.float16)


def half_features(store: Store) -> np.ndarray:
    table = store.features

    def pieces() -> Iterator[Arrays]:
        for part in row_slices(*table.shape):
            yield {"rows": to_half(table[part], store)}
            report_progress(f"converting features to float16, {part.stop / len(table):.0%}")

    return store.graph._derived.get(("half-v1",), pieces)["rows"]
