#pragma once

#include <vector>

#include "common/hash.h"

namespace distgnn {

// The slots picked in one row or segment. A bit per slot makes `has` cost the same at any fanout.
// A thread may have only one at a time.
class SlotSet {
 public:
  SlotSet(i64 size, i64* out) : out_(out) {
    thread_local std::vector<u64> all_clear;
    if (std::ssize(all_clear) <= size / 64) all_clear.resize(size / 64 + 1);
    bits_ = all_clear.data();
  }
  SlotSet(const SlotSet&) = delete;
  ~SlotSet() {
    for (i64 i = 0; i < count_; ++i) bits_[out_[i] >> 6] = 0;
  }

  i64 count() const { return count_; }
  bool has(i64 slot) const { return bits_[slot >> 6] >> (slot & 63) & 1; }
  void add(i64 slot) {
    bits_[slot >> 6] |= u64{1} << (slot & 63);
    out_[count_++] = slot;
  }

 private:
  u64* bits_;
  i64* out_;
  i64 count_ = 0;
};

}  // namespace distgnn
