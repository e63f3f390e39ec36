// The matrices that a relational layer multiplies by its weights, one for each node type, and their gradient.
//
// A dst node has a row in its type's matrix. That holds its own input, a 1 for the bias, and a slot for each relation,
// in which one group of entries is reduced. distgnn/nn/slot_layout.py says which columns are whose. A is float or
// double. Indices are checked as they are read, and no result depends on the number of threads.
#pragma once

#include <span>
#include <vector>

#include "sparse/kernels/table.h"

namespace distgnn::sparse {

constexpr i64 kAgeColumns = 16;

template <class A>
struct Matrix {
  A* data;
  i64 rows, width, stride;

  A* row(i64 i) const { return data + i * stride; }
};

// From `column` on: each reduction of the sources, each of the edges' inputs, each of the ages, 1, log2(1 + count).
struct Slot {
  i64 matrix;  // -1 for a relation that has no entries
  i64 column;
  i64 width;  // how many of the table's columns its sources have
  i64 first_age, num_ages;
  i64 is_single;  // no group has a second edge, so one copy stands for all reductions, and the 1 for the logarithm
};

template <class A>
struct SlotInputs {
  // Row v has groups [row_groups[v], row_groups[v + 1]), and group g entries [group_entries[g], group_entries[g + 1]).
  std::span<const i64> row_groups, group_entries;
  const i32 *relations, *counts;  // per group
  std::span<const i32> sources;   // per entry, a src node
  const i64* ages;                // per entry, or null
  std::span<const i64> index;     // per src node, its row in the table
  const i64* places;              // per dst node, its row once the matrices are laid end to end; null for the same

  Matrix<const A> table;
  Matrix<const A> edges;           // a row for each entry; it may have no columns
  std::vector<Slot> slots;         // by relation
  std::vector<i64> own_widths;     // each matrix starts with so many columns of its nodes' own rows, and then the 1
  std::vector<Reduce> reductions;  // among sum, mean, max and min
  bool estimates;                  // a sum stands for all of the group's `count` edges

  // Age column k is age_scale * clamp(k + 1 - (log2(age) - age_start) / age_step, 0, 1).
  double age_start, age_step, age_scale;
};

template <class A>
void fill_slots(const SlotInputs<A>& inputs, const std::vector<Matrix<A>>& matrices, int threads);

// Adds to `of_table` and `of_edges`, which are shaped like the inputs, or have no data where none is wanted. A max or
// min passes its gradient to the first entry that gave it.
template <class A>
void add_slot_gradients(const SlotInputs<A>& inputs, const std::vector<Matrix<const A>>& matrices,
                        const std::vector<Matrix<const A>>& gradients, Matrix<A> of_table, Matrix<A> of_edges,
                        int threads);

}  // namespace distgnn::sparse
