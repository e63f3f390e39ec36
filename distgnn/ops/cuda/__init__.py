"""CUDA kernels, compiled on first use. Nothing here imports cuda-bindings until a kernel is compiled or launched.

None has run on a GPU. Their block sizes and thresholds come from reasoning and from reading the machine code, not from
timing. They run on torch's current stream, and their sources are in the top-level ops/cuda/:

    spmm.cu, reductions.h   SpMM over CSR and segment reductions, as one template with the reduction as a parameter
    scatter.cu              Sums over COO and transposed products, by atomic adds, of four floats at a time from compute
                            capability 9.0. From 64 columns, 2^22 entries and 8 entries a row, they are sorted instead.
    entries.cu              Other reductions over COO sort the rows with torch.sort, and take SpMM through the order.
                            Edge softmax takes one pass for each row's maximum and sum, and one to normalise.
    sddmm.cu                A warp takes 32 entries, whatever their rows. In CSR each finds its row by binary search.
    dropout.cu              The hash of ops/sparse/dropout_rule.h, so the CPU drops the same elements
    own_entries.cu          A built-in layer's matrix, with a thread for each entry
    attention.cu            GAT's attention on a sampled block, with 8 to 32 lanes for each row and head

To add one, write it there in namespace `distgnn`, with no toolkit or standard header. Declare it at the top level of a
module, with every variant that may be launched, so that the tests find and compile them:

    SCALE = Kernel("scale.cu", "scale", variants=[(torch.float32,), (torch.bfloat16,)])
    SCALE[x.dtype].launch(blocks, 128, x, x.numel(), f32(factor))

A tensor is passed as a pointer, None as a null one, a plain int (never negative) as an i64, and a tuple as a struct of
8-byte members. A test that takes the `device` fixture runs once in the emulator and once on the GPU.
"""

from distgnn.ops.cuda.kernel import Kernel
from distgnn.ops.cuda.words import f32, f64, i32, i64, u32, u64

__all__ = ["Kernel", "f32", "f64", "i32", "i64", "u32", "u64"]
