#pragma once

#include "common/hash.h"

namespace distgnn {

// Asks for base[i], which may lie outside its array, as far as the second-level cache. That cache can wait for
// several times as many lines as the first, so this is the hint for scattered reads: give it hundreds of lines early.
template <class T>
inline void prefetch_far(const T* base, i64 i) {
  const u64 address = reinterpret_cast<u64>(base) + static_cast<u64>(i) * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  asm volatile("");  // or GCC takes a function that only prefetches for pure, and drops its calls
}

}  // namespace distgnn
