"""Every variant of every kernel compiles for A100 and H100, without warnings, and keeps its values in registers."""

import importlib
import re
from pathlib import Path

import pytest

import distgnn
from distgnn.ops.cuda import compiler
from distgnn.ops.cuda.kernel import KERNELS

pytestmark = pytest.mark.cuda


def shipped_kernels():
    package = Path(distgnn.__file__).parent
    for path in sorted(package.rglob("*.py")):
        if re.search(r"\bKernel\(", path.read_text()):
            importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    return [kernel for kernel in KERNELS if not Path(kernel.source).is_absolute()]


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("kernel", shipped_kernels(), ids=lambda kernel: kernel.name)
def test_every_variant_compiles_without_spills(kernel, target):
    variants = list(kernel.variants.values())
    # Where a driver is installed, NVRTC may answer from the driver's cache, without the assembler's report.
    binary = compiler.build(variants, target, ["--ptxas-options=-v", "--no-cache"])
    assert binary.image.startswith(b"\x7fELF")
    assert "warning" not in binary.log
    report = r"Function properties for (\S+)\n.*?(\d+) bytes spill stores, (\d+) bytes spill loads"
    spills = {name.encode(): int(stores) + int(loads) for name, stores, loads in re.findall(report, binary.log)}
    spilled = {v.expression: spills[symbol] for v, symbol in zip(variants, binary.symbols, strict=True)}
    assert {expression: size for expression, size in spilled.items() if size} == {}
