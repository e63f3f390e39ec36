// Checked reads of a relational layer's inputs, for the forward and the backward pass.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "sparse/slots.h"

namespace distgnn::sparse {

[[noreturn]] __attribute__((noinline, cold)) inline void throw_misfit(const char* what) {
  throw std::invalid_argument(std::string("The block does not fit the relational layer: ") + what + ".");
}

inline void expect_fit(bool holds, const char* what) {
  if (!holds) [[unlikely]] throw_misfit(what);
}

inline bool is_below(i64 index, i64 limit) { return static_cast<u64>(index) < static_cast<u64>(limit); }

struct MatrixRow {
  i64 matrix, row;
};

struct Group {
  const Slot& slot;
  i64 first, size, count;  // its entries, and its edges in the whole graph
};

template <class A>
class SlotReader {
 public:
  // Checks all but the per-entry and per-node arrays.
  template <class Element>
  SlotReader(const SlotInputs<A>& inputs, const std::vector<Matrix<Element>>& matrices) : in_(inputs), starts_{0} {
    check_offsets(in_.row_groups, std::ssize(in_.group_entries) - 1);
    check_offsets(in_.group_entries, std::ssize(in_.sources));
    expect_fit(matrices.size() == in_.own_widths.size(), "each matrix needs its own columns");
    for (size_t m = 0; m < matrices.size(); ++m) {
      check_width(in_.own_widths[m]);
      expect_fit(in_.own_widths[m] < matrices[m].width, "a matrix is too narrow");
      starts_.push_back(starts_.back() + matrices[m].rows);
    }
    expect_fit(starts_.back() == num_dst() && num_dst() <= std::ssize(in_.index), "each dst node needs a row");
    for (const Slot& slot : in_.slots) {
      if (slot.matrix == -1) continue;
      check_width(slot.width);
      expect_fit(is_below(slot.first_age, kAgeColumns + 1) && is_below(slot.num_ages, kAgeColumns - slot.first_age + 1),
                 "a slot's ages are out of range");
      expect_fit(slot.num_ages == 0 || in_.ages, "it has no ages");
      expect_fit(is_below(slot.matrix, std::ssize(matrices)), "a slot has no matrix");
      const i64 width = copies(slot) * (slot.width + in_.edges.width + slot.num_ages) + (slot.is_single ? 1 : 2);
      expect_fit(slot.column >= 0 && slot.column <= matrices[slot.matrix].width - width, "a matrix is too narrow");
    }
  }

  i64 num_dst() const { return std::ssize(in_.row_groups) - 1; }
  i64 copies(const Slot& slot) const { return slot.is_single ? 1 : std::ssize(in_.reductions); }

  MatrixRow row_of(i64 dst) const {
    const i64 place = in_.places ? in_.places[dst] : dst;
    expect_fit(is_below(place, num_dst()), "a dst node's place is out of range");
    const i64 matrix = std::upper_bound(starts_.begin(), starts_.end(), place) - starts_.begin() - 1;
    return {matrix, place - starts_[matrix]};
  }

  Group group(i64 g, i64 matrix) const {
    const i64 relation = in_.relations[g], first = in_.group_entries[g], size = in_.group_entries[g + 1] - first;
    expect_fit(is_below(relation, std::ssize(in_.slots)) && in_.slots[relation].matrix == matrix,
               "a relation ends at another type");
    expect_fit(size > 0, "a group is empty");
    return {in_.slots[relation], first, size, in_.counts[g]};
  }

  i64 table_row(i64 src) const {
    expect_fit(is_below(src, std::ssize(in_.index)), "an entry's source is out of range");
    expect_fit(is_below(in_.index[src], in_.table.rows), "a src node's row is out of range");
    return in_.index[src];
  }

  // What the plain sum of a group's entries is multiplied by.
  A factor(Reduce how, const Group& group) const {
    if (how == kMean) return A(1) / A(group.size);
    return how == kSum && in_.estimates ? A(group.count) / A(group.size) : A(1);
  }

 private:
  static void check_offsets(std::span<const i64> offsets, i64 total) {
    expect_fit(!offsets.empty() && offsets.front() == 0 && offsets.back() == total && std::ranges::is_sorted(offsets),
               "its offsets do not rise from 0 to the end");
  }

  void check_width(i64 width) const { expect_fit(is_below(width, in_.table.width + 1), "the table is too narrow"); }

  const SlotInputs<A>& in_;
  std::vector<i64> starts_;
};

}  // namespace distgnn::sparse
