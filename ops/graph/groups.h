// The two passes over a block that distgnn/nn/arrangement.py describes.
#pragma once

#include <vector>

#include "common/buffer.h"
#include "graph/csc.h"

namespace distgnn {

// Ids from starts[i] up to the next start have the type types[i]. Starts rise.
struct TypeRanges {
  std::span<const i64> starts, types;
  i64 num_types;
};

// `order` and `places` are null if the nodes of each type already stand together.
struct TypeOrder {
  std::vector<i64> types, sizes;
  Buffer<i64> order, places;
  Buffer<i32> node_types;
};

template <class Id>
TypeOrder order_by_type(std::span<const Id> nodes, TypeRanges ranges);

// Per entry. Each may be null, though not both `counts` and `degrees`, which is per row.
struct EntryFields {
  const i32 *relations, *counts;
  const i64* ages;
  const i32* degrees;
};

// What a block holds of one relation.
struct RelationSpan {
  i64 relation, largest;  // of its groups' entries and counts
  i64 youngest, oldest;
};

// The per-group arrays have room for more groups than there are.
struct Groups {
  i64 count = 0;
  Buffer<i64> row_groups, indptr;
  Buffer<i32> dst, relations, counts;
  std::vector<RelationSpan> spans;  // of the relations that occur
};

// Throws unless each relation ends at the type that `dst_types` gives it.
Groups find_groups(std::span<const i64> indptr, i64 num_entries, EntryFields fields, const i32* row_types,
                   std::span<const i64> dst_types);

}  // namespace distgnn
