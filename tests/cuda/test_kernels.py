"""Each primitive's CUDA kernels equal its CPU kernels: in the emulator, and on a GPU if there is one."""

import itertools

import pytest
import torch

from distgnn.ops import primitives
from distgnn.ops.cuda import dispatch, doctor, spmm
from distgnn.ops.cuda.dispatch import IMPLEMENTATIONS
from distgnn.ops.cuda.operands import FLOATS, PACK
from distgnn.ops.primitives import REDUCTIONS, accumulator
from tests.ops.reference import randn

pytestmark = pytest.mark.cuda

ALL = ",".join(REDUCTIONS)
COLUMNS = 23
# Pieces are 128 entries long here. Long rows begin and end on a cut and next to one, and they end the matrix.
SKEWED = [0, 256, 129, 0, 0, 1, 2, 3, 4, 5, 31, 32, 33, 128, 127, 145, 700, 0, 9, 130, 56, 131]
SHORT = [3, 0, 1, 2, 0, 0, 5, 1] * 9 + [300, 1, 0]
INF, NAN = float("inf"), float("nan")


def pattern(lengths, compressed=True, dtype=torch.int32):
    lengths, generator = torch.tensor(lengths, dtype=torch.int64), torch.Generator().manual_seed(0)
    entries = int(lengths.sum())
    cols = torch.randint(COLUMNS, (entries,), generator=generator, dtype=dtype)
    if compressed:
        return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)), cols, True
    return torch.repeat_interleave(lengths)[torch.randperm(entries, generator=generator)].to(dtype), cols, False


def assert_same(device, primitive, *arguments):
    shapes = [list(a.shape) if isinstance(a, torch.Tensor) else a for a in arguments]
    assert doctor.compare(primitive, arguments, device) <= 1, shapes


def assert_same_spmm(device, lengths, reduce, width, dtype=torch.float32, heads=1, weighted=True, **layout):
    values = randn(sum(lengths), heads, dtype=accumulator(dtype), seed=1) if weighted else None
    x = randn(COLUMNS, heads, width, dtype=dtype)
    assert_same(device, "spmm", *pattern(lengths, **layout), len(lengths), values, x, reduce, True)


def assert_same_sddmm(device, lengths, width, dtype=torch.float32, heads=1, **layout):
    a, b = randn(len(lengths), heads, width, dtype=dtype, seed=1), randn(COLUMNS, heads, width, dtype=dtype)
    assert_same(device, "sddmm", *pattern(lengths, **layout), a, b)


def run(device, primitive, *arguments):
    return IMPLEMENTATIONS[primitive](*[a.to(device) if isinstance(a, torch.Tensor) else a for a in arguments])


@pytest.fixture(autouse=True)
def poisoned_outputs(monkeypatch):
    """Makes torch fill new tensors with NaN, so that an element which no kernel wrote shows."""
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: False)
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    yield
    torch._C._set_deterministic_algorithms(False)


@pytest.fixture(params=[False, True], ids=["scalar atomics", "packed atomics"])
def either_atomics(request, monkeypatch):
    monkeypatch.setattr(spmm, "adds_packs_atomically", lambda device: request.param)


def test_every_primitive_has_a_cuda_kernel():
    names = {name.removeprefix("distgnn::") for name in primitives.LIBRARY._op_defs}
    assert names <= set(IMPLEMENTATIONS)
    assert all(torch._C._dispatch_has_kernel_for_dispatch_key(f"distgnn::{name}", "CUDA") for name in names)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_variant_equals_the_cpu(device, dtype, monkeypatch, request):
    pack, lengths = PACK[dtype], [0, 3, 200, 37, 0, 1]
    for width in (1, 3 * pack, 7, 9 * pack, 47, 67, 33 * pack):
        for reduce in ("mean", "max", "min", ALL):
            assert_same_spmm(device, lengths, reduce, width, dtype)
        for packed in (False, True):
            monkeypatch.setattr(spmm, "adds_packs_atomically", lambda device, packed=packed: packed)
            assert_same_spmm(device, lengths, "sum", width, dtype, compressed=False)
        assert_same_sddmm(device, lengths, width, dtype)
        x = randn(5, width, dtype=dtype)
        assert_same(device, "dropout", x, None, torch.arange(5), 1, 2, 0.4)
        scores = randn(sum(lengths), width, dtype=accumulator(dtype))
        assert_same(device, "edge_softmax", pattern(lengths)[0], True, len(lengths), scores)

    if device.type == "cpu":
        kernels = (spmm.SPMM, spmm.SCATTER, spmm.SCATTER_VECTOR, dispatch.SDDMM, dispatch.DROPOUT, dispatch.NORMALIZE)
        declared = {variant for kernel in kernels for key, variant in kernel.variants.items() if dtype in key}
        assert declared - set(request.getfixturevalue("emulator").launched) == set()


@pytest.mark.parametrize("lengths", [SKEWED, SHORT], ids=["skewed", "short"])
@pytest.mark.parametrize("reduce", ["sum", "max", "std,min,mean,max"])
def test_rows_of_any_length_and_width(device, lengths, reduce):
    for width in (1, 2, 3, 4, 5, 8, 16, 17, 32, 33, 64, 100) + ((129, 260, 512) if reduce == "sum" else (132,)):
        assert_same_spmm(device, lengths, reduce, width, weighted=width % 3 == 0)


@pytest.mark.usefixtures("either_atomics")
def test_coo_sums_at_any_width(device):
    for width, dtype in zip((1, 2, 3, 4, 12, 32, 33, 100, 129, 260), itertools.cycle((torch.int32, torch.int64))):
        assert_same_spmm(device, SHORT, "sum", width, compressed=False, weighted=width % 3 != 2)
        rows, cols, _ = pattern(SHORT, False, dtype)
        x = randn(COLUMNS, 1, width, dtype=torch.float32)
        assert_same(device, "spmm", rows.sort().values, cols, False, len(SHORT), None, x, "sum", False)


@pytest.mark.usefixtures("either_atomics")
@pytest.mark.parametrize("compressed", [True, False], ids=["csr", "coo"])
def test_heads(device, compressed):
    for heads, width in ((3, 1), (8, 8), (2, 47), (2, 136)):
        for reduce in ("sum", "max,var"):
            assert_same_spmm(device, SHORT, reduce, width, heads=heads, compressed=compressed)
        assert_same_spmm(device, SHORT, "sum", width, heads=heads, compressed=compressed, weighted=False)
        assert_same_sddmm(device, SHORT, width, heads=heads, compressed=compressed)


@pytest.mark.parametrize("compressed", [True, False], ids=["csr", "coo"])
def test_sddmm_at_any_width(device, compressed):
    for width in (0, 1, 2, 3, 4, 8, 9, 32, 36, 47, 128, 131, 256, 516):
        assert_same_sddmm(device, SHORT, width, compressed=compressed)


@pytest.mark.parametrize("compressed", [True, False], ids=["csr", "coo"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_both_index_widths_and_no_columns(device, compressed, dtype):
    rows, cols, _ = pattern(SKEWED, compressed, dtype)
    for given, width in itertools.product((cols, None), (1, 32)):
        x = randn(COLUMNS if given is not None else len(cols), 1, width, dtype=torch.float32)
        for reduce in ("sum", "min"):
            assert_same(device, "spmm", rows, given, compressed, len(SKEWED), None, x, reduce, True)
        assert_same(device, "sddmm", rows, given, compressed, randn(len(SKEWED), 1, width, dtype=torch.float32), x)


@pytest.mark.parametrize("lengths", [SKEWED, SHORT, [0] * 3000 + [2], [0, 0], []], ids=lambda lengths: len(lengths))
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_conversions(device, lengths, dtype):
    assert_same(device, "expand_rows", pattern(lengths)[0], sum(lengths), dtype)
    assert_same(device, "sort_rows", pattern(lengths, False, dtype)[0], len(lengths), dtype)


@pytest.mark.parametrize("compressed", [True, False], ids=["csr", "coo"])
@pytest.mark.parametrize(("lengths", "width"), [([], 4), ([0, 0, 0], 1), ([0, 0, 0], 32), ([2, 1], 0)])
def test_empty_matrices(device, compressed, lengths, width):
    for reduce in ("sum", "max", ALL):
        assert_same_spmm(device, lengths, reduce, width, compressed=compressed)
    assert_same_sddmm(device, lengths, width, compressed=compressed)
    scores = randn(sum(lengths), width, dtype=torch.float32)
    assert_same(device, "edge_softmax", pattern(lengths, compressed)[0], compressed, len(lengths), scores)
    assert_same(device, "dropout", scores, None, torch.arange(len(scores)), 1, 2, 0.5)


@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda t: t[:, :, :32], id="aligned slice"),
        pytest.param(lambda t: t[:, :, 1:33], id="unaligned slice"),
        pytest.param(lambda t: t.flatten()[: 33 * len(t)].view(-1, 1, 33)[:, :, :32], id="unaligned rows"),
        pytest.param(lambda t: t[:, :, ::2], id="every other column"),
        pytest.param(lambda t: t[:1, :, :1].expand(len(t), 1, 32), id="broadcast"),
    ],
)
@pytest.mark.parametrize("compressed", [True, False], ids=["csr", "coo"])
def test_views_equal_their_copies(device, view, compressed, monkeypatch):
    monkeypatch.setattr(spmm, "adds_packs_atomically", lambda device: True)
    rows, cols = (index.to(device).repeat_interleave(2)[::2] for index in pattern(SHORT, compressed)[:2])
    a, x = (view(randn(n, 1, 64, dtype=torch.float32).to(device)) for n in (len(SHORT), COLUMNS))
    values = randn(len(cols), 3, dtype=torch.float32).to(device)[:, 1:2]
    for primitive, arguments in (
        ("spmm", (rows, cols, compressed, len(SHORT), values, x, "sum", False)),
        ("sddmm", (rows, cols, compressed, a, x)),
        ("edge_softmax", (rows, compressed, len(SHORT), values)),
        ("dropout", (x[:, 0].contiguous(), x[:, 0], cols[:COLUMNS], 1, 2, 0.5)),
    ):
        copies = [t.cpu().contiguous() if isinstance(t, torch.Tensor) else t for t in arguments]
        expected, actual = getattr(primitives, primitive)(*copies), IMPLEMENTATIONS[primitive](*arguments)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, check_device=False)


@pytest.mark.parametrize("width", [1, 32])
@pytest.mark.parametrize("reduce", ["sum", "max", "min", ALL])
def test_infinity_and_nan_reach_their_own_rows_only(device, width, reduce):
    lengths = [3, 300, 1, 300, 2, 300, 5]
    indptr, x = pattern(lengths)[0], randn(sum(lengths), 1, width, dtype=torch.float32)
    x[2], x[200], x[304:604], x[604] = INF, NAN, -INF, NAN
    arguments = indptr, None, True, len(lengths), None, x, reduce, True
    out, arg = (result.cpu() for result in run(device, "spmm", *arguments))
    expected = primitives.spmm(*arguments)[0]
    torch.testing.assert_close(out, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    assert (arg[[1, 3, 4]] == torch.tensor([200, 304, 604]).view(3, 1, 1, 1)).all()


@pytest.mark.parametrize("width", [1, 32])
def test_equal_messages_have_no_variance_and_the_first_wins(device, width):
    indptr, cols, _ = pattern(SKEWED)
    values, x = torch.full((len(cols), 1), 0.3), torch.full((COLUMNS, 1, width), 1e4 / 7)
    out, arg = run(device, "spmm", indptr, cols, True, len(SKEWED), values, x, "std,max", True)
    assert out[:, 0].eq(0).all()
    assert (arg.cpu() == torch.where(indptr.diff() > 0, indptr[:-1], -1).view(-1, 1, 1, 1)).all()


@pytest.mark.parametrize("compressed", [True, False], ids=["csr", "coo"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_accumulates_in_float32(device, compressed, dtype):
    rows, cols, _ = pattern([4096], compressed)
    for width in (1, 7):
        x = torch.ones(COLUMNS, 1, width, dtype=dtype)
        assert run(device, "spmm", rows, cols, compressed, 1, None, x, "sum", False)[0].eq(4096).all()


@pytest.mark.parametrize("compressed", [True, False], ids=["csr", "coo"])
def test_softmax_of_extreme_scores(device, compressed):
    rows = pattern(SKEWED, compressed)[0]
    of_entry = primitives.expand_rows(rows, sum(SKEWED), torch.int64) if compressed else rows
    scores = 300 * randn(sum(SKEWED), 3, dtype=torch.float32)
    scores[::3] = scores[of_entry == 1] = scores[of_entry == 7] = -INF
    scores[(of_entry == 16).nonzero()[500], 0] = NAN
    actual = run(device, "edge_softmax", rows, compressed, len(SKEWED), scores).cpu()
    torch.testing.assert_close(actual, primitives.edge_softmax(rows, compressed, len(SKEWED), scores), equal_nan=True)
    assert actual[of_entry == 1].eq(0).all()


@pytest.mark.parametrize("width", [1, 47, 256])
@pytest.mark.parametrize("p", [0.0, 0.1, 0.5, 0.999])
def test_dropout_has_the_bits_of_the_cpu(device, width, p):
    x, gate = (randn(70, width, dtype=torch.float32, seed=seed) for seed in (0, 1))
    nodes = torch.arange(70) * (2**35 + 1)
    assert_same(device, "dropout", x, None, nodes, 2**63 - 1, 5, p)
    assert_same(device, "dropout", x, gate, nodes.int().abs(), 7, 2**40, p)


def test_deterministic_mode_uses_no_atomics(emulator, monkeypatch):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    assert_same_spmm(torch.device("cpu"), SHORT, "sum", 32, compressed=False)
    assert {variant.name for variant in emulator.launched} == {"entry_rows", "row_offsets", "spmm"}


def test_offsets_beyond_32_bits(device, tmp_path):
    """On the host, x is a sparse file."""
    stride, dtype = 2**30 + 4, torch.float16
    if device.type == "cpu":
        flat = torch.from_file(str(tmp_path / "x"), shared=True, size=4 * stride + 36, dtype=dtype)
    elif torch.cuda.mem_get_info(device)[0] < 10 << 30:
        pytest.skip("needs 10 GB of free GPU memory")
    else:
        flat = torch.empty(4 * stride + 36, dtype=dtype, device=device)
    x = flat.as_strided((5, 1, 36), (stride, 36, 1)).copy_(torch.arange(1, 6).view(5, 1, 1))
    cols = torch.tensor([4, 2], dtype=torch.int32)
    for rows, compressed in (
        (torch.tensor([0, 0, 0, 0, 0, 2]), True),
        (torch.tensor([4, 4], dtype=torch.int32), False),
    ):
        assert run(device, "spmm", rows, cols, compressed, 5, None, x, "sum", False)[0][4].eq(8).all()
        assert run(device, "sddmm", rows, cols, compressed, x, x).flatten().tolist() == [36 * 25, 36 * 15]
    assert run(device, "dropout", x[:, 0], None, torch.arange(5), 0, 0, 0.0).equal(x[:, 0])


def test_the_doctor_passes_sound_kernels(device):
    checks = doctor.check_kernels(device)
    assert [check for check in checks if not check.ok] == []
    assert len(checks) == 14


def test_the_doctor_names_a_wrong_and_a_failing_kernel(emulator, monkeypatch):
    monkeypatch.setitem(IMPLEMENTATIONS, "sddmm", lambda *args: dispatch.sddmm(*args) * 1.001)
    monkeypatch.setitem(IMPLEMENTATIONS, "dropout", lambda *args: 1 / 0)
    failed = {check.name: check.detail for check in doctor.check_kernels("cpu", [torch.float32]) if not check.ok}
    assert failed.keys() == {"SDDMM", "dropout"}
    assert "differs from the CPU for torch.float32" in failed["SDDMM"]
    assert "ZeroDivisionError" in failed["dropout"]
