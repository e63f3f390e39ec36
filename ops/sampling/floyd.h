// pick_distinct() for many rows at once, with one row in each lane of a vector.
#pragma once

#include "graph/csc.h"

namespace distgnn {

constexpr i64 kMostLaneFanout = 32;
constexpr i64 kLongestLaneRow = (i64{1} << 32) - 1;

// Writes each row's picks as positions, row after row. A row of at most `fanout` edges gives them all, in order.
// `ids` are the rows' nodes, `key` is the hop's, and `out` needs room for `fanout` more than the picks.
void pick_distinct_in_lanes(std::span<const Row> rows, const i64* ids, u64 key, i64 fanout, i64* out);

}  // namespace distgnn
