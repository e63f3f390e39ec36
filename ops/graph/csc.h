// Views of a graph's arrays. The arrays may be damaged files or a user's memory, so every offset and id is
// checked where it is read.
#pragma once

#include <span>
#include <stdexcept>
#include <string>

#include "common/hash.h"
#include "common/prefetch.h"

namespace distgnn {

// Reaches Python as distgnn.errors.DataError.
struct BadData : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] __attribute__((noinline, cold)) inline void throw_out_of_range(const char* what, i64 value, i64 limit) {
  throw BadData(std::string(what) + " " + std::to_string(value) + " is out of range: it must be at least 0 and below " +
                std::to_string(limit) + ".");
}

inline void check_range(const char* what, i64 value, i64 limit) {
  if (static_cast<u64>(value) >= static_cast<u64>(limit)) [[unlikely]] throw_out_of_range(what, value, limit);
}

// A node's in-edges, as positions in the graph's edge arrays.
struct Row {
  i64 begin, size;
};

template <class Id>
struct Csc {
  const i64* indptr;
  const Id* indices;
  i64 num_nodes, num_edges;
  // A partition has only some nodes' rows. It is asked by row, while its sources and its draws go by node id.
  const Id* row_ids = nullptr;

  // `row` must have been checked.
  Id id_of(Id row) const { return row_ids ? row_ids[row] : row; }

  Row row(i64 node) const {
    check_range("node id", node, num_nodes);
    const i64 begin = indptr[node], end = indptr[node + 1];
    check_range("the graph's offset", end, num_edges + 1);
    check_range("the graph's offset", begin, end + 1);
    return {begin, end - begin};
  }
};

// An edge weighs prob * mask, where a null array stands for ones. Edges that weigh more than 0 are "eligible".
struct Weights {
  const float* prob = nullptr;
  const u8* mask = nullptr;

  explicit operator bool() const { return prob || mask; }
  float operator[](i64 edge) const { return mask && !mask[edge] ? 0.0f : prob ? prob[edge] : 1.0f; }
};

}  // namespace distgnn
