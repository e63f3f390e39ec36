// Walking a CSR pattern's rows in an order from row_order.h.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "common/prefetch.h"
#include "sparse/entries.h"
#include "sparse/row_order.h"

namespace distgnn::sparse {

// Asks for the cache lines of an array's items [begin, end), or the first few of them.
inline void prefetch_items(const void* array, i64 item_bytes, i64 begin, i64 end) {
  const i64 first = begin * item_bytes & -64, last = std::min(end * item_bytes, first + 1024);
  for (i64 at = first; at < last; at += 64) prefetch(static_cast<const char*>(array), at);
}

// One thread's walk. Several rows' columns are read into one list, so that kernels prefetch across the rows' ends.
class OrderedRows {
 public:
  OrderedRows(const Pattern& pattern, const RowOrder& order) : pattern_(pattern), order_(order), entries_(pattern) {}

  // Calls visit(row, cols) for the rows at places [from, to) that fit in a window, and announce(row) a little earlier.
  void walk(i64 from, i64 to, auto announce, auto visit) {
    const i64* indptr = pattern_.indptr;
    i64 next = from, filled = 0, used = 0;
    for (i64 place = from; place < to; ++place) {
      if (place + 1 < to) announce(order_[place + 1]);
      const i64 row = order_[place], length = indptr[row + 1] - indptr[row];
      if (length > kWindow) continue;
      if (used > kWindow) {
        std::copy(cols_ + used, cols_ + filled, cols_);
        filled -= std::exchange(used, 0);
      }
      while (filled < used + length + kLookahead && next < to) filled += read_row(next++, to, cols_ + filled);
      if (next == to) std::fill_n(cols_ + filled, kLookahead, 0);
      visit(row, cols_ + used);
      used += length;
    }
  }

 private:
  // Returns how many columns it wrote, which is none for a long row.
  i64 read_row(i64 place, i64 to, i64* out) {
    const i64* indptr = pattern_.indptr;
    const i64 far = order_[std::min(place + 8, to - 1)], near = order_[std::min(place + 2, to - 1)];
    prefetch_items(indptr, sizeof(i64), far, far + 2);
    prefetch_items(pattern_.cols->data, pattern_.cols->wide ? 8 : 4, indptr[near], indptr[near + 1]);
    const i64 begin = indptr[order_[place]], end = indptr[order_[place] + 1];
    if (end - begin > kWindow) return 0;
    entries_.copy_cols(begin, end, out);
    return end - begin;
  }

  const Pattern& pattern_;
  const RowOrder& order_;
  EntryReader entries_;
  alignas(64) i64 cols_[3 * kWindow + 2 * kLookahead];
};

// Covers the places of an order with ranges, which are long so that one thread has a community to itself.
inline void parallel_places(const RowOrder& order, int threads, const std::function<void(i64 from, i64 to)>& run) {
  const i64 rows = std::ssize(order), size = std::clamp<i64>(rows / (16 * std::max(threads, 1)), 256, 16384);
  const auto run_task = [&](i64 task) { run(task * size, std::min(rows, (task + 1) * size)); };
  parallel_tasks(divide_up(rows, size), threads, run_task);
}

// The rows that a walk leaves out.
inline std::vector<i64> rows_longer_than_a_window(const Pattern& pattern) {
  std::vector<i64> rows;
  for (i64 row = 0; row < pattern.num_rows; ++row)
    if (pattern.indptr[row + 1] - pattern.indptr[row] > kWindow) rows.push_back(row);
  return rows;
}

}  // namespace distgnn::sparse
