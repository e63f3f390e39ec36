// Reads from arrays that may be in pinned host memory. There each warp's load is a request across the bus, and one
// that straddles two 128-byte lines is two.
#include "common/hash.h"
#include "cuda/numbers.h"

namespace distgnn {

// A warp copies `count` items. Its loads start at multiples of 32 items in memory, wherever `from` starts, and several
// are in flight before the first store waits for one.
template <class T>
__device__ __forceinline__ void copy_aligned(const T* from, i64 count, T* to) {
  constexpr int kInFlight = 5;
  const i64 lead = static_cast<i64>(reinterpret_cast<u64>(from) / sizeof(T) % 32);
  for (i64 first = static_cast<i64>(threadIdx.x % 32) - lead; first < count; first += 32 * kInFlight) {
    T items[kInFlight] = {};
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const i64 i = first + 32 * j;
      if (i >= 0 && i < count) items[j] = from[i];
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      const i64 i = first + 32 * j;
      if (i >= 0 && i < count) to[i] = items[j];
    }
  }
}

__device__ __forceinline__ i64 thread_number() { return static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x; }

// out[i] = table[index[i]], a thread each. An index out of range gives 0.
template <class T>
__global__ void take(const T* table, i64 size, const i64* index, i64 count, T* out) {
  const i64 i = thread_number();
  if (i < count) out[i] = static_cast<u64>(index[i]) < static_cast<u64>(size) ? table[index[i]] : T{0};
}

// Warps take rows in turn, so that a small grid can do all the work and leave the other SMs to training.
__device__ __forceinline__ i64 warp_count() { return static_cast<i64>(gridDim.x) * blockDim.x / 32; }

template <class Word>
struct RowArray {
  const Word* data;
  i64 count;

  // Null if there is no such row.
  __device__ __forceinline__ const Word* row(i64 place, i64 words) const {
    return static_cast<u64>(place) < static_cast<u64>(count) ? data + place * words : nullptr;
  }
};

// out[i] = the row of nodes[i], which is `words` long. It comes from `cache` where slots[node] >= 0, and otherwise from
// `table` at its place, or from `fetched` at -1 - place. Without `places`, a node is its own place. A row that none of
// them has gives zeros.
template <class Word, class Id>
__global__ void gather_rows(RowArray<Word> cache, RowArray<Word> table, RowArray<Word> fetched, i64 words,
                            const i32* slots, i64 num_slots, const Id* nodes, const Id* places, i64 count, Word* out) {
  for (i64 i = thread_number() / 32; i < count; i += warp_count()) {
    const i64 node = nodes[i];
    const i64 slot = static_cast<u64>(node) < static_cast<u64>(num_slots) ? slots[node] : -1;
    const Word* row = cache.row(slot, words);
    if (!row) {
      const i64 place = places ? places[i] : node;
      row = place >= 0 ? table.row(place, words) : fetched.row(-1 - place, words);
    }
    if (row) {
      copy_aligned(row, words, out + i * words);
    } else {
      for (i64 word = threadIdx.x % 32; word < words; word += 32) out[i * words + word] = Word{};
    }
  }
}

// Copies the rows that start at `begins` in an edge array to out[offsets[i]:offsets[i + 1]].
template <class T>
__global__ void extract_rows(const T* edge_array, const i64* begins, const i64* offsets, i64 count, T* out) {
  for (i64 i = thread_number() / 32; i < count; i += warp_count()) {
    copy_aligned(edge_array + begins[i], offsets[i + 1] - offsets[i], out + offsets[i]);
  }
}

}  // namespace distgnn
