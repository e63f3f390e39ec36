// Dot products of pairs of rows.
#pragma once

#include "sparse/kernels/vec.h"

namespace distgnn::sparse {
namespace {

// Width is 0 where it is known only at run time.
template <class T, int L, int Width>
DISTGNN_INLINE void dot_entries(const DotRun& given) {
  using A = Acc<T>;
  using V = Vec<A, L>;
  const DotRun run = given;  // stores to out cannot alias a local
  const T *a = static_cast<const T*>(run.a), *b = static_cast<const T*>(run.b);
  A* out = static_cast<A*>(run.out);
  const i64 width = Width ? Width : run.width, whole = width / L * L, bytes = run.heads * width * sizeof(T);
  const i64 ahead = bytes > 1024 ? 2 : bytes > 256 ? 8 : bytes > 128 ? 16 : kLookahead;

  // A ragged width ends with a vector that overlaps the one before it, of which only the fresh lanes count.
  A lane_numbers[L];
  for (int i = 0; i < L; ++i) lane_numbers[i] = i;
  const auto fresh = load<L>(lane_numbers) >= A(L - (width - whole));

  for (i64 e = 0; e < run.entries; ++e) {
    prefetch(b + run.cols[e + ahead] * run.b_stride, bytes);
    if (!run.rows_sorted) prefetch(a + run.rows[e + ahead] * run.a_stride, bytes);
    const T *left = a + run.rows[e] * run.a_stride, *right = b + run.cols[e] * run.b_stride;
    for (i64 head = 0; head < run.heads; ++head, left += width, right += width) {
      V even = load<L>(left) * load<L>(right), odd{};
      i64 c = L;
      for (; c + 2 * L <= whole; c += 2 * L) {
        odd = multiply_add(load<L>(left + c), load<L>(right + c), odd);
        even = multiply_add(load<L>(left + c + L), load<L>(right + c + L), even);
      }
      if (c < whole) odd = multiply_add(load<L>(left + c), load<L>(right + c), odd);
      if (whole < width) even += fresh ? load<L>(left + width - L) * load<L>(right + width - L) : V{};
      *out++ = sum_lanes<A, L>(Width == L ? even : even + odd);
    }
  }
}

template <class T, int L>
void dot(const DotRun& run) {
  run.width == L ? dot_entries<T, L, L>(run) : dot_entries<T, L, 0>(run);
}

}  // namespace
}  // namespace distgnn::sparse
