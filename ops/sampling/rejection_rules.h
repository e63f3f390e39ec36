// Weighted draws by rejection, for C++ and CUDA alike, on the terms of rules.h.
//
// A node makes trials 0, 1, 2 and so on. Each proposes one of the row's edges evenly, and is accepted with the chance
// weight / the row's highest weight. Accepted edges are the picks, in that order, but without replacement a repeat is
// passed over. Each pick thus goes by weight among the edges left, whatever the trials before it. That is why a scan of
// those edges can complete the picks once the trials are used up, and the law stays exact.
#pragma once

#include "sampling/rules.h"

namespace distgnn {

// A function of a row's weights alone, so that it does not matter which changes led to them.
struct RowBound {
  double total;  // in the order of combine_lanes()
  float highest;
  i32 eligible;
};

class Trials {
 public:
  // `size` counts all of the row's edges. The key is apart from those of a scan's draws, which must not depend on the
  // trials before them.
  DISTGNN_RULE Trials(u64 node_key, i64 size, const RowBound& bound)
      : key_(draw64(node_key, ~1ull)), size_(static_cast<u32>(size)), highest_(bound.highest) {}

  DISTGNN_RULE u32 offset(u32 trial) const { return static_cast<u32>(u64{draw32(key_, 2 * trial)} * size_ >> 32); }

  // The least weight that is accepted. It is above 0.
  DISTGNN_RULE float threshold(u32 trial) const { return unit(draw32(key_, 2 * trial + 1)) * highest_; }

 private:
  u64 key_;
  u32 size_;
  float highest_;
};

// A warp of trials for each 32 edges, and for each of the first 16 picks. Beyond those, a fanout near the row's size
// would spend its time on repeats. There are no trials where the weights are so uneven that half of them would not do,
// or so small that thresholds would lose precision.
DISTGNN_RULE u32 most_trials(i64 size, i64 fanout, const RowBound& bound) {
  const i64 warps = size / 32 + (fanout < 16 ? fanout : 16);
  const i64 most = 32 * (warps < (1 << 25) ? warps : 1 << 25);
  const double expected_by_total = static_cast<double>(fanout) * static_cast<double>(size) * bound.highest;
  const bool pays = 2 * expected_by_total <= static_cast<double>(most) * bound.total;
  return pays && bound.highest >= 0x1p-90f ? static_cast<u32>(most) : 0;
}

}  // namespace distgnn
