"""Gives node types with different numbers of features rows of one width."""

from collections.abc import Iterable, Iterator

import numpy as np

from distgnn.graph.arrays import row_slices, slices


def blank_rows(count: int) -> Iterator[np.ndarray]:
    """A stream of rows without columns."""
    for part in slices(count, 1 << 16):
        yield np.empty((part.stop - part.start, 0), np.float32)


def padded(stream: Iterable[np.ndarray], width: int) -> Iterator[np.ndarray]:
    """The same rows with zeros on their right, in parts that stay small."""
    for rows in stream:
        if rows.shape[1] == width:
            yield rows
        else:
            for part in row_slices(len(rows), width):
                yield np.pad(rows[part], [(0, 0), (0, width - rows.shape[1])])
