"""Whether matrix products may use TF32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def matmul_precision(tf32: bool) -> Iterator[None]:
    """Torch has one general switch and one per backend, and reading any of them raises while they disagree.

    Setting the general one sets them all. The caller may have set either kind, so all are put back as they were.
    """
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    usual = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"  # which agrees with any general setting
    usual_general = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(usual_general)
        for backend, precision in zip(backends, usual, strict=True):
            backend.fp32_precision = precision
