// Counter-based random numbers. Every draw is a pure function of a key and a counter, in integer arithmetic,
// so it is the same on every instruction set, thread count and device. NVRTC compiles this file too, which is
// why it includes nothing. Changing a constant here changes every run.
#pragma once

#if defined(__CUDACC__)
#define DISTGNN_RULE __host__ __device__ __forceinline__
#else
#define DISTGNN_RULE inline __attribute__((always_inline))
#endif

namespace distgnn {

using u8 = unsigned char;
using i32 = int;
using u32 = unsigned int;
#if defined(__CUDACC__)
using i64 = long long;
using u64 = unsigned long long;
#else
using i64 = __INT64_TYPE__;
using u64 = __UINT64_TYPE__;
#endif

// The first counter mixed into a run's seed, so that different uses never share a draw.
enum class Stream : u64 { shuffle = 1, neighbor = 2, labor = 3, dropout = 4, edge_data = 5, evaluation = 6 };

// SplitMix64's finaliser.
DISTGNN_RULE u64 mix64(u64 x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
  return x ^ (x >> 31);
}

// 64 random bits, which also serve as the key of a further level: draw64(draw64(key, node), i).
DISTGNN_RULE u64 draw64(u64 key, u64 counter) { return mix64(key + (counter + 1) * 0x9e3779b97f4a7c15ull); }

DISTGNN_RULE u64 stream_key(u64 seed, Stream stream) { return draw64(mix64(seed), static_cast<u64>(stream)); }

// 32 random bits from 32-bit multiplies alone, so that a loop over counters vectorises.
// The key must come from draw64.
DISTGNN_RULE u32 draw32(u64 key, u32 counter) {
  u32 x = (counter ^ static_cast<u32>(key)) * 0xed5ad4bbu;
  x = ((x ^ (x >> 15)) + static_cast<u32>(key >> 32)) * 0xac4c1b51u;
  x = (x ^ (x >> 15)) * 0x31848babu;
  return x ^ (x >> 14);
}

}  // namespace distgnn
