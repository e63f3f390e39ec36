// Features as how far each has passed through its bins, read straight from their table.
#pragma once

#include "sparse/slots.h"

namespace distgnn::sparse {

// One node type's code: clamp((x[columns[j]] - lows[j]) * slopes[j], 0, span) - means[j] for each bin j, and then
// columns [first_other, first_other + num_others) of x.
template <class A>
struct Code {
  std::span<const i64> columns;
  const A *lows, *slopes, *means;
  i64 first_other, num_others;
};

// Row i of `out` is the code of type types[i] for row index[i] of the table, padded with zeros.
template <class A>
void encode_bins(Matrix<const A> table, const i64* index, const i32* types, const std::vector<Code<A>>& codes, A span,
                 Matrix<A> out, int threads);

}  // namespace distgnn::sparse
