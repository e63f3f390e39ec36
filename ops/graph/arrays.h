// Whole-array steps of building and reading a graph.
#pragma once

#include <utility>

#include "common/buffer.h"
#include "graph/csc.h"

namespace distgnn {

// A stable counting sort: items order[indptr[g]:indptr[g + 1]] are those with key g. Returns {indptr, order}.
template <class Id>
std::pair<Buffer<i64>, Buffer<i64>> group_by(std::span<const Id> keys, i64 num_groups);

// Per entry of a CSC: 0 if it is marked `added` and an earlier, unmarked entry of its row has the same source.
template <class Id>
Buffer<u8> keep_new_edges(Csc<Id> rows, const u8* added, i64 num_sources);

// table[index], for rows of `row_bytes`.
template <class Id>
Buffer<u8> take(const u8* table, i64 num_rows, i64 row_bytes, std::span<const Id> index, int threads);

struct Tally {
  Buffer<i32> degrees;  // these three as in Block
  Buffer<double> weighted_degrees, loop_values;
  Buffer<i32> lost;            // the eligible edges that are banned; only with `banned`, as is the next
  Buffer<double> kept_shares;  // the part of the row's weight that is not; 1 if it has none
};

// Adds up the rows of `nodes`. Row i of `banned` lists, sorted, the sources to leave out for nodes[i]. It and `values`
// may be null.
template <class Id, class Value>
Tally tally(Csc<Id> graph, Weights weights, const Value* values, std::span<const Id> nodes, const Csc<Id>* banned,
            int threads);

}  // namespace distgnn
