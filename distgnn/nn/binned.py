"""Turns features into how far each has passed through its bins, which `data/bins.py` has fitted."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from distgnn import _native
from distgnn.graph.batch import Block
from distgnn.nn.aggregate import Features, gathered, table_of
from distgnn.nn.arrangement import ArrangedBlock
from distgnn.nn.relational import join_types, split_by_type
from distgnn.ops import direct
from distgnn.ops.cpu import dense_rows
from distgnn.ops.rows import Rows

# A bin's column spans this much, so that it spreads about as widely as a standardised feature.
_SPAN = 2.0


class Binned(nn.Module):
    """`[n, width]`: `2 (clamp((x[column] - low) / (high - low), 0, 1) - mean)` for each bin, then x's `others` columns.

    The bins are saved with the weights, so a model reads any later graph as it read its own.
    """

    columns: Tensor
    lows: Tensor
    slopes: Tensor
    means: Tensor

    def __init__(self, bins: Mapping[str, Sequence[float]], others: slice) -> None:
        super().__init__()
        lows, highs = (torch.tensor(bins[end], dtype=torch.float64) for end in ("low", "high"))
        self.register_buffer("columns", torch.tensor(bins["column"], dtype=torch.int64))
        self.register_buffer("lows", lows.float())
        self.register_buffer("slopes", (_SPAN / (highs - lows)).float())
        self.register_buffer("means", _SPAN * torch.tensor(bins["mean"], dtype=torch.float32))
        self.others, self.width = others, len(lows) + others.stop - others.start

    def forward(self, x: Tensor) -> Tensor:
        values = x.detach().gather(1, self.columns.expand(len(x), -1))
        code = values.sub_(self.lows).mul_(self.slopes).clamp_(0, _SPAN).sub_(self.means)
        return code if self.others.start == self.others.stop else torch.cat([code, x[:, self.others]], dim=1)


def codes_of(encoders: Sequence[Binned], block: Block, x: Features, width: int) -> Features:
    """`[num_src, width]`: each src node's code by its type's encoder, padded with zeros."""
    table = table_of(x)
    has_kernel = table.dtype == encoders[0].lows.dtype and table.dtype in (torch.float32, torch.float64)
    if not (has_kernel and direct.on_plain_cpu(table)) or direct.needs_gradient(table):
        return composed_codes(encoders, block, x, width)

    index = (x.index if isinstance(x, Rows) else torch.arange(len(x))).numpy()
    types, places = _src_types(block), None
    if isinstance(x, Rows) and block.src_times is not None and block.num_src > 0:  # a node may come at many times
        index, places = _distinct(index, len(table))
        distinct_types = np.empty(len(index), np.int32)
        distinct_types[places] = types
        types = distinct_types
    codes, out = [_native_code(encoder) for encoder in encoders], table.new_empty(len(index), width)
    rows = dense_rows(table.detach()).numpy()
    _native.slots.encode_bins(rows, index.astype(np.int64), types, codes, _SPAN, out.numpy(), torch.get_num_threads())
    return out if places is None else Rows(out, torch.from_numpy(places))


def composed_codes(encoders: Sequence[Binned], block: Block, x: Features, width: int) -> Tensor:
    """`codes_of` in torch's ops."""

    def padded(kind: int, rows: Tensor) -> Tensor:
        code = encoders[kind](rows)
        return code if code.shape[1] == width else functional.pad(code, (0, width - code.shape[1]))

    if not isinstance(block, ArrangedBlock):
        return padded(0, gathered(x))
    order = block.src_order
    return join_types(list(map(padded, order.types, split_by_type(gathered(x), order))), order)


def _native_code(encoder: Binned) -> tuple[np.ndarray, np.ndarray, int, int]:
    numbers, others = torch.stack([encoder.lows, encoder.slopes, encoder.means]), encoder.others
    return encoder.columns.numpy(), numbers.numpy(), others.start, others.stop - others.start


def _src_types(block: Block) -> np.ndarray:
    if not isinstance(block, ArrangedBlock):
        return np.zeros(block.num_src, np.int32)
    order = block.src_order
    types = np.repeat(np.array(order.types, np.int32), order.sizes)
    return types if order.places is None else types.take(order.places.numpy())


def _distinct(index: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct numbers, and each one's place among them. Numbering as at one time needs no table of `limit`."""
    one_time, one_row = np.zeros(1, np.int64), np.array([0, len(index)])
    distinct, _, places = _native.relabel_timed(index[:1], one_time, one_row, index, limit, 1)
    return distinct, places.astype(np.int64)
