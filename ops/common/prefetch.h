#pragma once

#include "common/hash.h"

namespace distgnn {

// Asks for base[i], which may lie outside its array. Locality is that of __builtin_prefetch.
template <int Locality = 3, class T>
inline void prefetch(const T* base, i64 i) {
  const u64 address = reinterpret_cast<u64>(base) + static_cast<u64>(i) * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, Locality);
  asm volatile("");  // or GCC takes a function that only prefetches for pure, and drops its calls
}

// Only as far as the second-level cache. That cache can wait for several times as many lines as the first, so this is
// the hint for scattered reads: give it hundreds of lines early.
template <class T>
inline void prefetch_far(const T* base, i64 i) {
  prefetch<2>(base, i);
}

}  // namespace distgnn
