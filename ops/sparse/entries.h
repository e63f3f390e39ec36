// Reading a pattern a window at a time.
//
// Whatever the type and stride of the caller's arrays, kernels get checked, contiguous 64-bit indices from here. That
// costs a fraction of a cycle per entry, and spares a copy of every kernel for each kind of index.
#pragma once

#include <algorithm>

#include "sparse/runtime.h"
#include "sparse/sparse.h"

namespace distgnn::sparse {

// Throws unless indptr rises from 0 to the number of entries. Does nothing for a pattern without one.
void check_indptr(const Pattern& pattern);

// Each read returns entries [begin, end), and then kLookahead more valid indices. It lasts until the next of its kind.
class EntryReader {
 public:
  explicit EntryReader(const Pattern& pattern, const std::optional<Index>& order = std::nullopt)
      : pattern_(pattern), order_(order) {}

  const i64* rows(i64 begin, i64 end);
  const i64* cols(i64 begin, i64 end);
  // Those columns alone, with none after them. The pattern must have cols.
  void copy_cols(i64 begin, i64 end, i64* out) const;

 private:
  const Pattern& pattern_;
  const std::optional<Index> order_;
  i64 row_ = 0;  // where the last read of CSR rows began
  alignas(64) i64 rows_[kWindow + kLookahead + 8], cols_[kWindow + kLookahead];
};

// Calls visit(reader, begin, end) for each window of entries [from, to).
void each_window_in(const Pattern& pattern, i64 from, i64 to, auto visit) {
  EntryReader reader(pattern);
  for (i64 begin = from; begin < to; begin += kWindow) visit(reader, begin, std::min(begin + kWindow, to));
}

// The same for one of `parts` equal shares of the entries.
void each_window(const Pattern& pattern, i64 part, i64 parts, auto visit) {
  const i64 share = divide_up(pattern.entries, parts);
  each_window_in(pattern, part * share, std::min(pattern.entries, (part + 1) * share), visit);
}

// Reads values as EntryReader reads indices. They are all 1 where there are none.
class WeightReader {
 public:
  explicit WeightReader(const Product& product, const std::optional<Index>& order = std::nullopt);

  void read(i64 begin, i64 end);
  const void* of_head(i64 head) const { return advance(window_, head * head_bytes_); }

 private:
  template <class A>
  void gather(i64 begin, i64 end);

  const Product& product_;
  const std::optional<Index> order_;
  const i64 head_bytes_;
  Scratch buffer_;
  const void* window_;
};

}  // namespace distgnn::sparse
