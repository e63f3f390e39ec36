// Sums over unsorted COO entries, by atomic additions to zeroed accumulators.
// Neighbouring entries of one row are added up first, so sorted or clustered input makes few atomics.
#include "cuda/matrix.h"

namespace distgnn {

template <class A, int V>
__device__ __forceinline__ void add_atomically(A* to, Pack<A, V> pack) {
#if __CUDA_ARCH__ >= 900
  if constexpr (V == 4 && sizeof(A) == 4) {
    atomicAdd(reinterpret_cast<float4*>(to), float4{pack.at[0], pack.at[1], pack.at[2], pack.at[3]});
  } else
#endif
  {
#pragma unroll
    for (int v = 0; v < V; ++v) atomicAdd(to + v, pack.at[v]);
  }
}

// A warp takes 32 entries for one tile of one head. Each team of 2^team_bits lanes takes as many of them as it has
// lanes, and each lane N packs of V columns.
template <class T, int V, int N>
__global__ void __launch_bounds__(kBlock) scatter(Pattern pattern, Values<Acc<T>> values, Dense<T> x, i64 heads,
                                                  i64 width, i64 tiles, i32 team_bits, Acc<T>* out) {
  using A = Acc<T>;
  struct Entry {
    i64 from, to;
    A weight;
  };
  __shared__ Entry cache[kBlock];

  const i64 warp = thread_id() >> 5, stretch = warp / (heads * tiles), slab = warp - stretch * (heads * tiles);
  const i64 head = heads == 1 ? 0 : slab / tiles, tile = slab - head * tiles;
  const i64 entry = 32 * stretch + (threadIdx.x & 31);
  if (entry < pattern.entries) {
    cache[threadIdx.x] = {pattern.column_of(entry) * x.stride, pattern.row_of(entry) * heads * width,
                          values.at(entry, head)};
  }
  __syncwarp();

  const int lanes = 1 << team_bits, lane = threadIdx.x & (lanes - 1);
  const Entry* mine = cache + (threadIdx.x - lane);
  const int count = min(pattern.entries - (entry - lane), i64(lanes));
  const i64 within_head = (tile * N * lanes + lane) * V, column = head * width + within_head;
  Pack<A, V> sums[N] = {};
  constexpr int kInFlight = 4;
  for (int first = 0; first < count; first += kInFlight) {
    Pack<T, V> packs[kInFlight][N] = {};
#pragma unroll
    for (int i = 0; i < kInFlight * N; ++i) {
      const int u = i / N, shift = i % N * lanes * V;
      if (first + u < count && within_head + shift < width) {
        packs[u][i % N] = load<V>(x.data + mine[first + u].from + column + shift);
      }
    }
#pragma unroll
    for (int u = 0; u < kInFlight; ++u) {
      if (first + u >= count) break;
      const Entry e = mine[first + u];
      const bool run_ends = first + u + 1 == count || mine[first + u + 1].to != e.to;
#pragma unroll
      for (int n = 0; n < N; ++n) {
#pragma unroll
        for (int v = 0; v < V; ++v) sums[n].at[v] += widen(packs[u][n].at[v]) * e.weight;
        if (run_ends && within_head + n * lanes * V < width)
          add_atomically(out + e.to + column + n * lanes * V, sums[n]);
#pragma unroll
        for (int v = 0; v < V; ++v) sums[n].at[v] = run_ends ? 0 : sums[n].at[v];
      }
    }
  }
}

// The same for a vector: a thread takes an entry, and the warp adds up each run of one row by shuffles.
template <class T>
__global__ void __launch_bounds__(kBlock)
    scatter_vector(Pattern pattern, Values<Acc<T>> values, Dense<T> x, Acc<T>* out) {
  const i64 entry = thread_id();
  const int lane = threadIdx.x & 31;
  i64 row = -1;
  Acc<T> sum = 0;
  if (entry < pattern.entries) {
    row = pattern.row_of(entry);
    sum = widen(x.data[pattern.column_of(entry) * x.stride]) * values.at(entry, 0);
  }
  const i64 next_row = __shfl_down_sync(kWholeWarp, row, 1);
  const u32 run_ends = __ballot_sync(kWholeWarp, lane == 31 || next_row != row);
  if (run_ends != kWholeWarp) {
    const int run_begins = 32 - __clz(run_ends & ((1u << lane) - 1));
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const Acc<T> before = __shfl_up_sync(kWholeWarp, sum, distance);
      if (lane - distance >= run_begins) sum += before;
    }
  }
  if (row >= 0 && run_ends >> lane & 1) atomicAdd(out + row, sum);
}

}  // namespace distgnn
