"""Chooses and launches the SpMM kernels, from sizes alone: nothing is read back from the GPU."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from distgnn.ops.cuda.kernel import Kernel
from distgnn.ops.cuda.operands import (
    BLOCK,
    FLOATS,
    PACK,
    WARP,
    Matrix,
    bits_for,
    dense,
    divide_up,
    index,
    pack_for,
    size,
    weights,
)
from distgnn.ops.cuda.words import i32, i64
from distgnn.ops.primitives import EXTREMES, REDUCTIONS, accumulator

# The states of ops/cuda/reductions.h, and their largest sizes in bytes.
_STATE_BYTES = {"Sum": 8, "Max": 16, "Min": 16, "Statistics": 64, "Exponentials": 16}


class Tile(NamedTuple):
    """A team's columns: `2**team_bits` lanes, each with `packs` packs of `pack`."""

    pack: int
    packs: int
    team_bits: int

    @property
    def cached(self) -> bool:
        """Fewer than 8 lanes gain nothing from sharing their row's indices through shared memory."""
        return self.team_bits >= 3

    @property
    def columns(self) -> int:
        return self.pack * self.packs << self.team_bits


def tile_for(state: str, width: int, pack: int) -> Tile:
    if state in ("Statistics", "Exponentials"):  # too large for a lane to hold several
        pack = 1
    lanes, packs = width // pack, 1
    if state == "Sum" and lanes > WARP:  # GE-SpMM's warp merging: one read of the indices serves more columns
        packs = 4 if pack == 1 and lanes > 2 * WARP else 2
    return Tile(pack, packs, min(bits_for(lanes), 5))


def _spmm_variants() -> list[tuple[str, torch.dtype, int, int, bool]]:
    return [
        (state, dtype, tile.pack, tile.packs, tile.cached)
        for state in _STATE_BYTES
        for dtype in (FLOATS[:2] if state == "Exponentials" else FLOATS)
        for tile in (tile_for(state, lanes * pack, pack) for pack in (1, PACK[dtype]) for lanes in (1, 32, 64, 128))
    ]


SPMM = Kernel("spmm.cu", "spmm", _spmm_variants())
SCATTER = Kernel("scatter.cu", "scatter", [(t, *shape) for t in FLOATS for shape in ((1, 1), (1, 4), (PACK[t], 1))])
SCATTER_VECTOR = Kernel("scatter.cu", "scatter_vector", [(dtype,) for dtype in FLOATS])


def state_for(reductions: tuple[str, ...]) -> str:
    if reductions in (("max",), ("min",)):
        return reductions[0].title()
    return "Sum" if {*reductions} <= {"sum", "mean"} else "Statistics"


def group_bits_for(tile: Tile, mean_degree: float) -> int:
    """Give a row as many teams as find four entries each, the number that a lane loads at once."""
    teams_bits = max(int(mean_degree / 4).bit_length() - 1, 0)
    return min(max(tile.team_bits + teams_bits, 2), 5)


def piece_bits_for(entries: int) -> int:
    """Pieces short enough that the longest is a small share of the launch, and few enough to merge quickly."""
    return min(max(bits_for(entries) - 15, 7), 12)


@cache
def _slots(reductions: tuple[str, ...], with_arg: bool) -> i64:
    extremes = [name for name in reductions if name in EXTREMES and with_arg]
    places = [names.index(name) if name in names else 15 for names in (reductions, extremes) for name in REDUCTIONS]
    return i64(sum(place << 4 * i for i, place in enumerate(places)))


def _heads_and_width(x: Tensor, values: Tensor | None) -> tuple[int, int]:
    _, heads, width = x.shape
    return (1, heads * width) if values is None else (heads, width)


def reduce_rows(
    matrix: Matrix,
    order: Tensor | None,
    values: Tensor | None,
    x: Tensor,
    state: str,
    reductions: tuple[str, ...],
    out: Tensor,
    arg: Tensor | None,
) -> None:
    """Fill `out` and `arg` from a CSR matrix, whose k-th entry is entry `order[k]` of its columns and values."""
    heads, width = _heads_and_width(x, values)
    tile = tile_for(state, width, pack_for(width, x))
    variant = SPMM[state, x.dtype, tile.pack, tile.packs, tile.cached]
    piece_bits = piece_bits_for(matrix.entries)
    pieces = max(matrix.entries - 1, 0) >> piece_bits
    partials = x.new_empty(pieces * heads * width * _STATE_BYTES[state], dtype=torch.uint8) if pieces else None

    operands = matrix.struct(), index(order), weights(values), dense(x)
    extremes = 0 if arg is None else arg.shape[1]
    results = out, arg, size(len(reductions)), size(extremes), _slots(reductions, extremes > 0)
    by_rows = (False, matrix.num_rows, group_bits_for(tile, matrix.entries / matrix.num_rows))
    for by_pieces, units, group_bits in ((True, pieces, 5), by_rows) if pieces else (by_rows,):
        blocks = divide_up(units * heads << group_bits, BLOCK)
        plan = (heads, width, tile.team_bits, group_bits, piece_bits, by_pieces, units * heads, blocks)
        grid = blocks * divide_up(width, tile.columns)
        variant.launch(grid, BLOCK, *operands, tuple(map(size, plan)), partials, results)


def prefers_atomics(matrix: Matrix, columns: int) -> bool:
    """Whether to sum a COO matrix as it is. An atomic moves its row twice, so large products repay a sort."""
    if torch.are_deterministic_algorithms_enabled():
        return False
    return columns < 64 or matrix.entries < max(1 << 22, 8 * matrix.num_rows)


@cache
def adds_packs_atomically(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)


def scatter_sum(matrix: Matrix, values: Tensor | None, x: Tensor, out: Tensor) -> None:
    """Fill `out` with the product of a COO matrix and x."""
    heads, width = _heads_and_width(x, values)
    dtype = accumulator(x.dtype)
    sums = out.zero_() if out.dtype == dtype else torch.zeros_like(out, dtype=dtype)
    operands = matrix.struct(), weights(values), dense(x)
    if heads * width == 1:
        SCATTER_VECTOR[x.dtype].launch(matrix.blocks_by_entries(), BLOCK, *operands, sums)
    else:
        # Where each number is an atomic of its own, neighbouring lanes should add neighbouring numbers.
        pack = pack_for(width, x) if adds_packs_atomically(x.device) else 1
        tile = Tile(pack, 4 if pack == 1 and width > WARP else 1, min(bits_for(width // pack), 5))
        tiles = divide_up(width, tile.columns)
        grid = divide_up(divide_up(matrix.entries, WARP) * heads * tiles, BLOCK // WARP)
        sizes = size(heads), size(width), size(tiles), i32(tile.team_bits)
        SCATTER[x.dtype, tile.pack, tile.packs].launch(grid, BLOCK, *operands, *sizes, sums)
    if sums is not out:
        out.copy_(sums)
