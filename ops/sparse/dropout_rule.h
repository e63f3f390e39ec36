// Which elements keyed dropout keeps. NVRTC compiles this file too, so that every device drops the same ones.
#pragma once

#include "common/hash.h"

namespace distgnn {

// `site` tells apart the places where one block's key is used.
DISTGNN_RULE u64 dropout_key(u64 block_key, u64 site) { return draw64(block_key, site); }

DISTGNN_RULE u64 dropout_row_key(u64 key, i64 node) { return draw64(key, static_cast<u64>(node)); }

// For a probability 0 <= p < 1 of being dropped.
DISTGNN_RULE u32 dropout_threshold(double p) { return static_cast<u32>(p * 4294967296.0); }

DISTGNN_RULE bool dropout_keeps(u64 row_key, u32 column, u32 threshold) {
  return draw32(row_key, column) >= threshold;
}

}  // namespace distgnn
