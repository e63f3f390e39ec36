#include "sparse/winners.h"

#include <algorithm>
#include <stdexcept>

#include "sparse/runtime.h"

namespace distgnn::sparse {
namespace {

constexpr i64 kLine = 16;  // columns that no two threads share

template <class A>
void add_columns(const Pattern& pattern, i64 columns, const i64* arg, const A* grad, A* of_x, i64 from, i64 to) {
  const bool has_cols = pattern.cols.has_value();
  const Index cols = pattern.cols.value_or(Index{});
  const i64 entries = pattern.entries, num_cols = pattern.num_cols;
  // The targets are scattered, so each is prefetched, and added to only when the next row's is looked up.
  A unused = 0;
  std::vector<A*> targets(to - from, &unused);
  for (i64 row = 0; row < pattern.num_rows; ++row) {
    const A* earlier = grad + std::max<i64>(row - 1, 0) * columns;
    for (i64 c = from; c < to; ++c) {
      A*& target = targets[c - from];
      *target += earlier[c];
      const i64 entry = arg[row * columns + c];
      if (entry < 0) {
        target = &unused;
        continue;
      }
      const i64 source = entry >= entries ? -1 : has_cols ? cols[entry] : entry;
      if (source < 0 || source >= num_cols) [[unlikely]]
        throw std::out_of_range("A column index is out of range. Was adj changed after the forward pass?");
      target = of_x + source * columns + c;
      __builtin_prefetch(target, 1);
    }
  }
  for (i64 c = from; c < to; ++c) *targets[c - from] += grad[(pattern.num_rows - 1) * columns + c];
}

}  // namespace

template <class A>
void add_to_winners(const Pattern& pattern, i64 columns, const i64* arg, const A* grad, A* of_x, int threads) {
  if (pattern.num_rows == 0 || columns == 0) return;
  // Rows share their sources, so threads share out the columns.
  const i64 parts = std::clamp<i64>(pattern.num_rows * columns >> 14, 1, std::max(threads, 1));
  const i64 share = kLine * divide_up(columns, kLine * parts);
  parallel_tasks(divide_up(columns, share), threads, [&](i64 part) {
    add_columns(pattern, columns, arg, grad, of_x, part * share, std::min(columns, (part + 1) * share));
  });
}

template void add_to_winners(const Pattern&, i64, const i64*, const float*, float*, int);
template void add_to_winners(const Pattern&, i64, const i64*, const double*, double*, int);

}  // namespace distgnn::sparse
