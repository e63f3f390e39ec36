"""The kernels of probes.cu."""

from pathlib import Path

import torch

from distgnn.ops.cuda import Kernel, f32, f64, i32, i64, u32, u64

SOURCE = str(Path(__file__).with_suffix(".cu"))
ECHO = Kernel(SOURCE, "echo")
CONVERT = Kernel(SOURCE, "convert", [[torch.float16], [torch.bfloat16]], options=["--fmad=false"])
COLLECTIVES = Kernel(SOURCE, "collectives")
COUNT_THREADS = Kernel(SOURCE, "count_threads")
REVERSE = Kernel(SOURCE, "reverse")
MISBEHAVE = Kernel(SOURCE, "misbehave")

ECHOED = [-7, 2**32 - 1, -(2**40), 2**63, 1.5, 0.1, 15, 1]


def echo_arguments(out, span):
    scalars = i32(-7), u32(2**32 - 1), i64(-(2**40)), u64(2**63), f32(1.5), f64(0.1)
    return [out, *scalars, (span, i64(3), f64(0.5)), None]
