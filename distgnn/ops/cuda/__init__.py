"""CUDA kernels, compiled on first use. Nothing here imports cuda-bindings until a kernel is compiled or launched."""

from distgnn.ops.cuda.kernel import Kernel
from distgnn.ops.cuda.words import address, f32, f64, i32, i64, u32, u64

__all__ = ["Kernel", "address", "f32", "f64", "i32", "i64", "u32", "u64"]
