#include "sparse/bins.h"

#include <algorithm>

#include "graph/csc.h"
#include "sparse/runtime.h"

namespace distgnn::sparse {
namespace {

template <class A>
void encode_row(const A* __restrict x, const Code<A>& code, A span, i64 width, A* __restrict out) {
  const i64 bins = std::ssize(code.columns);
  const i64* columns = code.columns.data();
  const A *lows = code.lows, *slopes = code.slopes, *means = code.means;
#pragma GCC unroll 8
  for (i64 j = 0; j < bins; ++j) out[j] = x[columns[j]];
  for (i64 j = 0; j < bins; ++j) {  // apart from the reads above, this vectorises
    const A passed = (out[j] - lows[j]) * slopes[j];
    out[j] = std::min(std::max(passed, A(0)), span) - means[j];  // in this order, NaN stays NaN
  }
  std::fill(std::copy_n(x + code.first_other, code.num_others, out + bins), out + width, A(0));
}

}  // namespace

template <class A>
void encode_bins(Matrix<const A> table, const i64* index, const i32* types, const std::vector<Code<A>>& codes, A span,
                 Matrix<A> out, int threads) {
  for (const Code<A>& code : codes) {
    for (const i64 column : code.columns) check_range("a bin's column", column, table.width);
    check_range("the first column without bins", code.first_other, table.width + 1);
    check_range("the number of columns without bins", code.num_others, table.width - code.first_other + 1);
    check_range("a code's width", std::ssize(code.columns) + code.num_others, out.width + 1);
  }
  parallel_ranges(out.rows, out.width, threads, [&](i64 from, i64 to) {
    constexpr i64 kAhead = 8, kLine = 64 / sizeof(A);
    for (i64 i = from; i < to; ++i) {
      const u64 ahead = static_cast<u64>(index[std::min(i + kAhead, to - 1)]) * table.stride;
      for (i64 at = 0; at < std::min(table.width, 4 * kLine); at += kLine) prefetch(table.data, ahead + at);
      check_range("row", index[i], table.rows);
      check_range("node type", types[i], std::ssize(codes));
      encode_row(table.row(index[i]), codes[types[i]], span, out.width, out.row(i));
    }
  });
}

template void encode_bins(Matrix<const float>, const i64*, const i32*, const std::vector<Code<float>>&, float,
                          Matrix<float>, int);
template void encode_bins(Matrix<const double>, const i64*, const i32*, const std::vector<Code<double>>&, double,
                          Matrix<double>, int);

}  // namespace distgnn::sparse
