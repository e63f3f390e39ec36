// Dot products of pairs of rows.
#pragma once

#include "sparse/kernels/vec.h"

namespace distgnn::sparse {
namespace {

// A ragged width ends with a vector that overlaps the one before it. This marks the lanes that do not.
template <class A, int L>
DISTGNN_INLINE auto fresh_lanes(i64 width) {
  A numbers[L];
  for (int i = 0; i < L; ++i) numbers[i] = i;
  return load<L>(numbers) >= A((L - width % L) % L);
}

template <class A, int L>
DISTGNN_INLINE A sum_lanes(Vec<A, L> v) {
  return fold_lanes<A, L>(v, [](auto p, auto q) { return p + q; });
}

// One head of N vectors. The fewer instructions an entry takes, the more entries' misses the CPU overlaps.
template <class T, int L, int N>
void short_dot(const DotRun& given) {
  using A = Acc<T>;
  using V = Vec<A, L>;
  constexpr i64 bytes = N * L * sizeof(T), ahead = bytes > 128 ? kLookahead / 2 : kLookahead;
  const DotRun run = given;  // stores to out cannot alias a local
  const T *a = static_cast<const T*>(run.a), *b = static_cast<const T*>(run.b);
  A* out = static_cast<A*>(run.out);
  const i64 last = run.width - L;
  const auto fresh = fresh_lanes<A, L>(run.width);
  for (i64 e = 0; e < run.entries; ++e) {
    if constexpr (L > 1) {
      prefetch(b + run.cols[e + ahead] * run.b_stride, bytes);
      if (!run.rows_sorted) prefetch(a + run.rows[e + ahead] * run.a_stride, bytes);
    }
    const T *left = a + run.rows[e] * run.a_stride, *right = b + run.cols[e] * run.b_stride;
    V sums[2] = {load<L>(left + last) * load<L>(right + last), V{}};
    if constexpr (N > 1) sums[0] = fresh ? sums[0] : V{};
    DISTGNN_UNROLL for (int n = 1; n < N; ++n)
      sums[n % 2] = multiply_add(load<L>(left + (n - 1) * L), load<L>(right + (n - 1) * L), sums[n % 2]);
    out[e] = sum_lanes<A, L>(N > 1 ? sums[0] + sums[1] : sums[0]);
  }
}

template <class T, int L>
void dot(const DotRun& given) {
  using A = Acc<T>;
  using V = Vec<A, L>;
  const DotRun run = given;
  const T *a = static_cast<const T*>(run.a), *b = static_cast<const T*>(run.b);
  A* out = static_cast<A*>(run.out);
  const i64 width = run.width, last = width - L, bytes = run.heads * width * sizeof(T);
  const i64 ahead = bytes > 512 ? kLookahead / 4 : kLookahead / 2;
  const auto fresh = fresh_lanes<A, L>(width);
  for (i64 e = 0; e < run.entries; ++e) {
    prefetch(b + run.cols[e + ahead] * run.b_stride, bytes);
    if (!run.rows_sorted) prefetch(a + run.rows[e + ahead] * run.a_stride, bytes);
    const T *left = a + run.rows[e] * run.a_stride, *right = b + run.cols[e] * run.b_stride;
    for (i64 head = 0; head < run.heads; ++head, left += width, right += width) {
      V sums[4] = {};
      i64 c = 0;
      for (; c + 3 * L < last; c += 4 * L)
        DISTGNN_UNROLL for (int n = 0; n < 4; ++n)
          sums[n] = multiply_add(load<L>(left + c + n * L), load<L>(right + c + n * L), sums[n]);
      for (; c < last; c += L) sums[0] = multiply_add(load<L>(left + c), load<L>(right + c), sums[0]);
      sums[1] += fresh ? load<L>(left + last) * load<L>(right + last) : V{};
      *out++ = sum_lanes<A, L>((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
  }
}

}  // namespace
}  // namespace distgnn::sparse
