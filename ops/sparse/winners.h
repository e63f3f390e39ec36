// The gradient of a max or min without values. All arrays are contiguous.
#pragma once

#include "sparse/sparse.h"

namespace distgnn::sparse {

// of_x[cols[arg[row, c]], c] += grad[row, c] in the order of the rows, except where arg is negative. The pattern's
// rows are not read.
template <class A>
void add_to_winners(const Pattern& pattern, i64 columns, const i64* arg, const A* grad, A* of_x, int threads);

}  // namespace distgnn::sparse
