// An order of a large matrix's rows in which rows that read the same columns follow one another.
//
// A whole graph's product waits on memory, since each entry reads a dense row from anywhere in gigabytes. Taken one
// community at a time, most of those reads hit the cache. Finding the communities costs about as much as a product, so
// it is done when a matrix comes for the second time, and the order is kept for later calls.
//
// A matrix is known again by a sample of its contents. That can be wrong without harm: a row's result depends on its
// own entries alone, which are always read from the caller's arrays, so any order gives the same bits.
#pragma once

#include <memory>
#include <vector>

#include "sparse/sparse.h"

namespace distgnn::sparse {

using RowOrder = std::vector<i32>;

// Null where no order is known or none would help. `row_bytes` is what an entry reads. The offsets must be checked.
std::shared_ptr<const RowOrder> row_order(const Pattern& pattern, i64 row_bytes, int threads);

// How many orders have been found in this process. No result shows that one was used, so the tests ask here.
i64 row_orders_found();

}  // namespace distgnn::sparse
