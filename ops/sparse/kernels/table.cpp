// Fills the table named DISTGNN_KERNELS, for the instruction set that this file is being compiled for.
#include "sparse/kernels/table.h"

#include "sparse/kernels/dot.h"
#include "sparse/kernels/dropout.h"
#include "sparse/kernels/rectified.h"
#include "sparse/kernels/reduce.h"
#include "sparse/kernels/scatter.h"

namespace distgnn::sparse {
namespace {

bool widen(const i32* indices, i64 n, i64 limit, i64* out) {
  i32 low = 0, high = -1;
  for (i64 i = 0; i < n; ++i) {
    low = indices[i] < low ? indices[i] : low;
    high = indices[i] > high ? indices[i] : high;
    out[i] = indices[i];
  }
  return low == 0 && high < limit;
}

bool in_range(const i64* indices, i64 n, i64 limit) {
  u64 signs = 0;
  for (i64 i = 0; i < n; ++i) signs |= u64(indices[i]) | (u64(limit - 1) - u64(indices[i]));
  return signs >> 63 == 0;
}

template <class T>
void round_all(const void* accumulators, void* out, i64 n) {
  for (i64 i = 0; i < n; ++i) store<1>(static_cast<T*>(out) + i, static_cast<const Acc<T>*>(accumulators)[i]);
}

template <class T, int L, int N>
constexpr void add_tiles(LaneKernels& kernels) {
  // Each size costs build time, so only float32 has them all.
  constexpr bool every_size = sizeof(T) == sizeof(float) && kVectorBytes > 16 && N * L <= 128;
  if constexpr (L == 1) {
    kernels.sum[0] = reduce_column<T, false>;
    kernels.extreme[0] = reduce_column<T, true>;
  } else if constexpr (N <= kMaxVectors && (every_size || (N & (N - 1)) == 0)) {
    kernels.sum[N - 1] = reduce_one<T, L, N, false>;
    kernels.extreme[N - 1] = reduce_one<T, L, N, true>;
  }
  if constexpr (N == 1 || every_size) kernels.short_dot[N - 1] = short_dot<T, L, N>;
  if constexpr (every_size && (N == 4 || (N == 8 && L == 16))) kernels.winner[N - 1] = reduce_with_winner<T, L, N>;
  if constexpr (N <= 2) {
    kernels.winner[N - 1] = reduce_several<T, L, N, true, false>;
    kernels.several[0][N - 1] = reduce_several<T, L, N, true, false>;
    kernels.several[1][N - 1] = reduce_several<T, L, N, false, true>;
    kernels.several[2][N - 1] = reduce_several<T, L, N, true, true>;
  }
  if constexpr (N > 1) add_tiles<T, L, N - 1>(kernels);
}

template <class T, int L, int MaxVectors>
constexpr LaneKernels lane_kernels() {
  LaneKernels kernels{};
  kernels.lanes = L;
  add_tiles<T, L, MaxVectors>(kernels);
  kernels.scatter = scatter<T, L>;
  kernels.dot = dot<T, L>;
  kernels.dropout = dropout<T, L>;
  return kernels;
}

template <class T>
constexpr TypedKernels typed_kernels() {
  constexpr int widest = kVectorBytes / sizeof(Acc<T>), narrow = 16 / sizeof(Acc<T>);
  return {{lane_kernels<T, widest, kMaxDotVectors>(), lane_kernels<T, narrow, 1>(), lane_kernels<T, 1, 1>()},
          round_all<T>};
}

}  // namespace

constinit const Kernels DISTGNN_KERNELS = {
    {typed_kernels<float>(), typed_kernels<double>(), typed_kernels<BFloat16>(), typed_kernels<Float16>()},
    widen,
    in_range,
    rectified_kernels(),
};

}  // namespace distgnn::sparse
