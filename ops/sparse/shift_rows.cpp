// The two steps of an edge softmax that are not reductions: subtracting a row's max and dividing by its sum.
#include <algorithm>
#include <functional>

#include "sparse/entries.h"

namespace distgnn::sparse {
namespace {

template <class A, class Combine>
void shift(const Pattern& pattern, const Dense& dense, const void* row_values, void* result, int threads) {
  const i64 columns = dense.columns();
  parallel_ranges(pattern.entries, columns, threads, [&](i64 from, i64 to) {
    EntryReader entries(pattern);
    const A* by = static_cast<const A*>(row_values);
    for (i64 begin = from; begin < to; begin += kWindow) {
      const i64 n = std::min(kWindow, to - begin), *rows = entries.rows(begin, begin + n);
      const A* x = static_cast<const A*>(dense.data) + begin * columns;
      A* out = static_cast<A*>(result) + begin * columns;
      if (columns == 1) {
#pragma omp simd
        for (i64 e = 0; e < n; ++e) out[e] = Combine()(x[e], by[rows[e]]);
        continue;
      }
      for (i64 e = 0; e < n; ++e, x += columns, out += columns) {
        __builtin_prefetch(by + rows[e + kLookahead] * columns);
        const A* own = by + rows[e] * columns;
#pragma omp simd
        for (i64 c = 0; c < columns; ++c) out[c] = Combine()(x[c], own[c]);
      }
    }
  });
}

}  // namespace

void shift_rows(const Pattern& pattern, const Dense& x, const void* by, bool divide, void* out, int threads) {
  check_indptr(pattern);
  prefer_huge_pages(out, pattern.entries * x.columns() * size_of(x.dtype));
  const auto in_double = divide ? shift<double, std::divides<>> : shift<double, std::minus<>>;
  const auto in_float = divide ? shift<float, std::divides<>> : shift<float, std::minus<>>;
  (x.dtype == Dtype::f64 ? in_double : in_float)(pattern, x, by, out, threads);
}

}  // namespace distgnn::sparse
