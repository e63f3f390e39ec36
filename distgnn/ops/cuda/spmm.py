"""Chooses and launches the SpMM kernels, from sizes alone: nothing is read back from the GPU.

The shape follows the width, the alignment and the mean degree:

- Where rows are aligned to 4 columns (2 in float64), a lane reads that many in one instruction.
- In a row more than 4 lanes wide, the lanes copy up to 32 indices and values to shared memory in one read.
- In a sum or mean more than 32 lanes wide, a lane owns 2 or 4 packs, so one read of the indices serves more columns.
- In a row at most 16 lanes wide, about one team of lanes for each 4 entries of the mean degree shares the entries.
- A row longer than a piece, of 128 to 4,096 entries, takes a first launch for its pieces, which the second merges in
  order. The built-in layers skip the first where a block's fanout keeps its rows short.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from distgnn.graph.arrays import divide_up
from distgnn.ops.cuda.kernel import Kernel, Variant
from distgnn.ops.cuda.operands import BLOCK, FLOATS, PACK, WARP, Matrix, bits_for, dense, index, pack_for, weights
from distgnn.ops.cuda.words import i32
from distgnn.ops.primitives import EXTREMES, REDUCTIONS, accumulator

# The states of ops/cuda/reductions.h, and their largest sizes in bytes.
_STATE_BYTES = {"Sum": 8, "Max": 16, "Min": 16, "Statistics": 64, "Exponentials": 16}

# With pieces this long, the launch that takes them is all but never needed. The kernel counts a piece in an int.
_LONGEST_PIECE_BITS = 30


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
    variants: list[tuple[str, torch.dtype, int, int, bool]] = []
    for state in _STATE_BYTES:
        for dtype in FLOATS[:2] if state == "Exponentials" else FLOATS:
            tiles = [tile_for(state, lanes * pack, pack) for pack in (1, PACK[dtype]) for lanes in (1, 32, 64, 128)]
            variants += [(state, dtype, tile.pack, tile.packs, tile.cached) for tile in tiles]
    return variants


SPMM = Kernel("spmm.cu", "spmm", _spmm_variants())
SCATTER = Kernel("scatter.cu", "scatter", [(t, *shape) for t in FLOATS for shape in ((1, 1), (1, 4), (PACK[t], 1))])
SCATTER_VECTOR = Kernel("scatter.cu", "scatter_vector", [(dtype,) for dtype in FLOATS])


@cache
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
def _slots(reductions: tuple[str, ...], with_arg: bool) -> int:
    """`Results::slots` of spmm.cu."""
    extremes = [name for name in reductions if name in EXTREMES and with_arg]
    places = [names.index(name) if name in names else 15 for names in (reductions, extremes) for name in REDUCTIONS]
    return sum(place << 4 * i for i, place in enumerate(places))


def _heads_and_width(x: Tensor, values: Tensor | None) -> tuple[int, int]:
    """Heads count only where each has values of its own."""
    if x.dim() == 2:
        return 1, x.shape[1]
    _, heads, width = x.shape
    return (1, heads * width) if values is None else (heads, width)


class Plan(NamedTuple):
    """What the launches for one type and width of rows share, whatever the batch. `tiles` cover the width."""

    variant: Variant
    tile: Tile
    tiles: int


@cache
def _spmm_plan(state: str, dtype: torch.dtype, width: int, pack: int) -> Plan:
    tile = tile_for(state, width, pack)
    return Plan(SPMM[state, dtype, tile.pack, tile.packs, tile.cached], tile, divide_up(width, tile.columns))


@cache
def _scatter_plan(dtype: torch.dtype, width: int, pack: int) -> Plan:
    tile = Tile(pack, 4 if pack == 1 and width > WARP else 1, min(bits_for(width // pack), 5))
    return Plan(SCATTER[dtype, tile.pack, tile.packs], tile, divide_up(width, tile.columns))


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
    variant, tile, tiles = _spmm_plan(state, x.dtype, width, pack_for(width, x))
    piece_bits = _LONGEST_PIECE_BITS if matrix.short_rows else piece_bits_for(matrix.entries)
    pieces = max(matrix.entries - 1, 0) >> piece_bits
    partials = x.new_empty(pieces * heads * width * _STATE_BYTES[state], dtype=torch.uint8) if pieces else None

    operands = matrix.struct(), index(order), weights(values), dense(x)
    extremes = 0 if arg is None else arg.shape[1]
    results = out, arg, len(reductions), extremes, _slots(reductions, extremes > 0)

    def launch(units: int, group_bits: int, by_pieces: bool) -> None:
        blocks = divide_up(units * heads << group_bits, BLOCK)
        sizes = heads, width, tile.team_bits, group_bits, piece_bits, int(by_pieces), units * heads, blocks
        variant.launch(blocks * tiles, BLOCK, *operands, sizes, partials, results)

    if pieces:
        launch(pieces, group_bits=5, by_pieces=True)
    launch(matrix.num_rows, group_bits_for(tile, matrix.entries / matrix.num_rows), by_pieces=False)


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
        variant, tile, tiles = _scatter_plan(x.dtype, width, pack)
        grid = divide_up(divide_up(matrix.entries, WARP) * heads * tiles, BLOCK // WARP)
        variant.launch(grid, BLOCK, *operands, heads, width, tiles, i32(tile.team_bits), sums)
    if sums is not out:
        out.copy_(sums)
