// out[e, h] = a[row of e, h] . b[column of e, h]. Work is split by entries, so the rows' lengths do not matter.
#include "cuda/matrix.h"

namespace distgnn {

// A thread finds the two ends of one entry. Then each team of 2^team_bits lanes goes through its lanes' entries, with
// each lane reading N packs of V columns at a time; and each thread writes its own entry's result.
template <class T, int V, int N>
__global__ void __launch_bounds__(kBlock, 8)
    sddmm(Pattern pattern, Dense<T> a, Dense<T> b, i64 heads, i64 width, i32 team_bits, Acc<T>* out) {
  using A = Acc<T>;
  struct alignas(16) Ends {
    i64 a, b;
  };
  __shared__ Ends cache[kBlock];

  pattern.check_offsets();
  const i64 entry = thread_id();
  if (entry - (threadIdx.x & 31) >= pattern.entries) return;
  // Threads beyond the last entry repeat it, so that the whole warp meets at every shuffle.
  const i64 read = min(entry, pattern.entries - 1), b_offset = pattern.column_of(read) * b.stride;
  cache[threadIdx.x] = {pattern.row_of(read) * a.stride, b_offset};
  __syncwarp();

  const int lanes = 1 << team_bits, lane = threadIdx.x & (lanes - 1);
  const Ends* mine = cache + (threadIdx.x - lane);
  constexpr int kTogether = N == 1 ? 2 : 1;  // entries; a team of one lane has only one
#pragma unroll 1
  for (i64 head = 0; head < heads; ++head) {
    A result = 0;
#pragma unroll 1
    for (int first = 0; first < lanes; first += kTogether) {
      A dots[kTogether] = {};
#pragma unroll 1
      for (i64 column = lane * V; column < width; column += N * lanes * V) {
        Pack<T, V> left[kTogether * N] = {}, right[kTogether * N] = {};
#pragma unroll
        for (int i = 0; i < kTogether * N; ++i) {
          const Ends ends = mine[(first + i / N) & (lanes - 1)];
          const i64 at = column + i % N * lanes * V;
          if (at < width) {
            left[i] = load<V>(a.data + ends.a + head * width + at);
            right[i] = load<V>(b.data + ends.b + head * width + at);
          }
        }
#pragma unroll
        for (int i = 0; i < kTogether * N; ++i) {
#pragma unroll
          for (int v = 0; v < V; ++v) dots[i / N] += widen(left[i].at[v]) * widen(right[i].at[v]);
        }
      }
#pragma unroll
      for (int u = 0; u < kTogether; ++u) {
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
          if (distance < lanes) dots[u] += __shfl_xor_sync(kWholeWarp, dots[u], distance);
        }
        if (lane == first + u) result = dots[u];
      }
    }
    if (entry < pattern.entries) out[entry * heads + head] = result;
  }
}

}  // namespace distgnn
