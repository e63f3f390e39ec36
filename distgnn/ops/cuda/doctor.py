"""Checks each kernel against the CPU's, on the user's own GPU, with generated inputs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from distgnn.ops import cpu, primitives
from distgnn.ops.attention import SLOPE, composed_attention
from distgnn.ops.cuda import faults
from distgnn.ops.cuda.dispatch import IMPLEMENTATIONS
from distgnn.ops.cuda.operands import FLOATS
from distgnn.ops.pattern import Pattern

# Of the largest result. Half precision may round a sum the other way, by one unit in its last place.
_TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2**-9, torch.bfloat16: 2**-6}

# A kernel's name and arguments.
Call = tuple[str, tuple[Any, ...]]


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def check_kernels(device: torch.device | str = "cuda", dtypes: Sequence[torch.dtype] = FLOATS) -> list[Check]:
    """One row for each kernel. The first run compiles them, a fraction of a second for each variant."""
    device, cases = torch.device(device), _Cases()
    calls: dict[str, list[Call]] = {}
    for dtype in dtypes:
        for name, call in cases.of(dtype):
            calls.setdefault(name, []).append(call)
    return [_check(name, group, device) for name, group in calls.items()]


def compare(primitive: str, arguments: Sequence[Any], device: torch.device) -> float:
    """How far a primitive's results on `device` are from the CPU's, as a share of what rounding allows."""
    moved = [argument.to(device) if isinstance(argument, Tensor) else argument for argument in arguments]
    actual = [result.cpu() for result in _as_tuple(IMPLEMENTATIONS[primitive](*moved))]
    faults.raise_pending()
    expected = _as_tuple(_ON_THE_CPU[primitive](*arguments))
    return max(_distance(a, e, exact=primitive == "dropout") for a, e in zip(actual, expected, strict=True))


def _attention(indptr: Tensor, cols: Tensor, terms: Tensor, counts: Tensor, slope: float) -> Tensor:
    return composed_attention(Pattern(indptr, cols, True, len(indptr) - 1, len(terms)), terms, counts)


def _attention_gradient(indptr: Tensor, cols: Tensor, terms: Tensor, out: Tensor, grad: Tensor, slope: float) -> Tensor:
    """The doctor's entries each count once."""
    terms, counts = terms.detach().requires_grad_(), out.new_ones(len(cols), 1)
    with torch.enable_grad():
        return torch.autograd.grad(_attention(indptr, cols, terms, counts, slope), terms, grad)[0]


_ON_THE_CPU = dict(cpu.IMPLEMENTATIONS)
_ON_THE_CPU.update(attention=_attention, attention_gradient=_attention_gradient)


def _as_tuple(results: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def _distance(actual: Tensor, expected: Tensor, exact: bool) -> float:
    if actual.equal(expected):
        return 0.0
    if exact or not expected.is_floating_point():
        return float("inf")
    error = (actual.double() - expected.double()).abs().nan_to_num(nan=float("inf")).max()
    return float(error / (_TOLERANCE[expected.dtype] * expected.double().abs().max()))


def _check(name: str, calls: list[Call], device: torch.device) -> Check:
    for primitive, arguments in calls:
        floats = [a for a in arguments if isinstance(a, Tensor) and a.is_floating_point()]
        case = f" for {floats[-1].dtype} {list(floats[-1].shape)}" if floats else ""
        try:
            distance = compare(primitive, arguments, device)
        except Exception as error:  # whatever went wrong is the diagnosis, and the other kernels still get theirs
            return Check(name, False, f"{type(error).__name__}{case}: {error}")
        if not distance <= 1:
            return Check(name, False, f"differs from the CPU{case}, by {distance:.3g} times what rounding allows")
    return Check(name, True, f"equals the CPU in {len(calls)} cases")


class _Cases:
    """A matrix with empty rows, short ones and one that is split into pieces, as CSR and as shuffled COO."""

    def __init__(self) -> None:
        self.generator = torch.Generator().manual_seed(0)
        lengths = torch.tensor([0, 1, 5, 33, 0, 400, 2, 64, 7, 0])
        self.num_rows, self.num_cols, self.entries = len(lengths), 50, int(lengths.sum())
        self.indptr = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        self.rows = torch.repeat_interleave(lengths)[torch.randperm(self.entries, generator=self.generator)]
        self.cols = torch.randint(self.num_cols, (self.entries,), generator=self.generator)

    def random(self, dtype: torch.dtype, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=dtype, generator=self.generator)

    def of(self, dtype: torch.dtype) -> Iterator[tuple[str, Call]]:
        csr, coo = (self.indptr, self.cols.int(), True), (self.rows, self.cols, False)
        wide = primitives.accumulator(dtype)
        for name, pattern, reduce, heads, width in (
            ("SpMM, narrow", csr, "sum", 1, 1),
            ("SpMM, cached rows", csr, "mean", 2, 100),
            ("SpMM, merged warps", csr, "sum", 1, 256),
            ("SpMM, max", csr, "max", 1, 47),
            ("SpMM, all reductions", csr, ",".join(primitives.REDUCTIONS), 1, 47),
            ("SpMM, COO", coo, "sum", 1, 128),
            ("SpMM, COO by a vector", coo, "sum", 1, 1),
        ):
            values, x = self.random(wide, self.entries, heads), self.random(dtype, self.num_cols, heads, width)
            yield name, ("spmm", (*pattern, self.num_rows, values, x, reduce, True))
        for pattern in (csr, coo):
            a, b = self.random(dtype, self.num_rows, 2, 100), self.random(dtype, self.num_cols, 2, 100)
            yield "SDDMM", ("sddmm", (*pattern, a, b))
            scores = self.random(wide, self.entries, 4)
            yield "edge softmax", ("edge_softmax", (pattern[0], pattern[2], self.num_rows, scores))
        x = self.random(dtype, self.entries, 100)
        yield "dropout", ("dropout", (x, x, self.cols, 2**62 + 1, 3, 0.3))
        yield "CSR to COO", ("expand_rows", (self.indptr, self.entries, torch.int32))
        yield "COO to CSR", ("sort_rows", (self.rows, self.num_rows, torch.int32))
        yield from self._of_layers(wide)

    def _of_layers(self, dtype: torch.dtype) -> Iterator[tuple[str, Call]]:
        block = self.indptr, self.cols.int()
        degrees = torch.randint(1, 500, (self.num_cols,), dtype=torch.int32, generator=self.generator)
        values = self.random(dtype, self.entries)
        for weighting in primitives.WEIGHTINGS:
            arguments = *block, self.num_cols, None, degrees, None, values, None, None, weighting, dtype, True
            yield "a layer's matrix", ("own_entries", arguments)
        terms, counts = self.random(dtype, self.num_cols, 8), torch.ones(self.entries, 1, dtype=dtype)
        out, grad = _attention(*block, terms, counts, SLOPE), self.random(dtype, self.entries, 4)
        yield "attention", ("attention", (*block, terms, counts, SLOPE))
        yield "attention", ("attention_gradient", (*block, terms, out, grad, SLOPE))
