// What the sampling kernels share. A warp works on one node's row, and follows sampling/rules.h to the bit.
#pragma once

#include "sampling/rules.h"

namespace distgnn {

constexpr unsigned kWholeWarp = 0xffffffffu;

__device__ __forceinline__ int lane() { return static_cast<int>(threadIdx.x % 32); }
__device__ __forceinline__ i64 warp_number() { return (static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x) / 32; }

// The rows of a hop's nodes. Row i is at begins[i] in the graph, and at starts[i] in `prob` and `mask`, which are
// either the graph's arrays or copies of just these rows. Either may be null.
struct HopRows {
  const i64 *nodes, *begins, *sizes, *starts;
  const float* prob;
  const u8* mask;
  i64 count;

  __device__ float weight(i64 place) const {
    const float w = prob ? prob[place] : 1.0f;
    return w > 0 && (!mask || mask[place]) ? w : 0.0f;
  }
};

// One lane's edge: its offset in the row, its number among the row's eligible edges, and its weight.
struct Edge {
  i64 offset, slot;
  float weight;
};

// Gives the lanes whose `holds` is true consecutive numbers from `next` on.
__device__ __forceinline__ i64 number_lanes(bool holds, i64& next) {
  const unsigned votes = __ballot_sync(kWholeWarp, holds);
  const i64 number = next + __popc(votes & ((1u << lane()) - 1));
  next += __popc(votes);
  return number;
}

// Calls visit(edge) on all lanes, for 32 edges at a time. Past the row's end, the weight is 0.
template <class Visit>
__device__ __forceinline__ void walk_row(const HopRows& rows, i64 row, Visit visit) {
  const i64 size = rows.sizes[row], start = rows.starts[row];
  for (i64 base = 0, slots = 0; base < size; base += 32) {
    const i64 offset = base + lane();
    const float weight = offset < size ? rows.weight(start + offset) : 0.0f;
    visit(Edge{offset, number_lanes(weight > 0, slots), weight});
  }
}

// Calls emit(number, edge) for the first `most` eligible edges that pass `test`, and returns how many pass.
template <class Test, class Emit>
__device__ __forceinline__ i64 keep_where(const HopRows& rows, i64 row, i64 most, Test test, Emit emit) {
  i64 kept = 0;
  walk_row(rows, row, [&](const Edge& edge) {
    const bool keep = edge.weight > 0 && test(edge);
    const i64 number = number_lanes(keep, kept);
    if (keep && number < most) emit(number, edge);
  });
  return kept;
}

// The lowest race_order above `cut` among the row's eligible edges. One pass, so no memory however long the row is.
template <class Rank>
__device__ __forceinline__ i64 next_lowest(const HopRows& rows, i64 row, i64 cut, Rank rank) {
  i64 lowest = race_order(kNever, 0);
  walk_row(rows, row, [&](const Edge& edge) {
    const i64 mine = edge.weight > 0 ? race_order(rank(edge), edge.offset) : cut;
    if (mine > cut && mine < lowest) lowest = mine;
  });
  for (int step = 16; step > 0; step /= 2) {
    const i64 other = __shfl_xor_sync(kWholeWarp, lowest, step);
    if (other < lowest) lowest = other;
  }
  return lowest;
}

// The race_order of the `wanted`-th lowest eligible edge.
template <class Rank>
__device__ __forceinline__ i64 nth_lowest(const HopRows& rows, i64 row, i64 wanted, Rank rank) {
  i64 cut = -1;
  for (i64 found = 0; found < wanted; ++found) cut = next_lowest(rows, row, cut, rank);
  return cut;
}

// Emits, in row order, the `wanted` eligible edges up to `cut`.
template <class Rank, class Emit>
__device__ __forceinline__ void keep_up_to(const HopRows& rows, i64 row, i64 wanted, i64 cut, Rank rank, Emit emit) {
  keep_where(rows, row, wanted, [&](const Edge& edge) { return race_order(rank(edge), edge.offset) <= cut; }, emit);
}

// The sum of term(weight, pi) over a row, in the order of combine_lanes(). Each group of 8 lanes computes all of it.
template <class Term>
__device__ __forceinline__ double row_sum(const HopRows& rows, i64 row, const float* pi, Term term) {
  double sum = 0;
  for (i64 offset = lane() % kSumLanes; offset < rows.sizes[row]; offset += kSumLanes) {
    const i64 place = rows.starts[row] + offset;
    const float a = rows.weight(place);
    if (a > 0) sum += term(a, pi ? pi[place] : a);
  }
  for (int step = kSumLanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kWholeWarp, sum, step);
  return sum;
}

__device__ __forceinline__ double total_weight(const HopRows& rows, i64 row) {
  return row_sum(rows, row, nullptr, [](float weight, float) { return static_cast<double>(weight); });
}

// Writes the positions of all of the row's eligible edges, and their shares of its weight unless `shares` is null.
__device__ __forceinline__ void keep_whole_row(const HopRows& rows, i64 row, i64 eligible, i64* out, float* shares) {
  const double total = shares ? total_weight(rows, row) : 0;
  keep_where(
      rows, row, eligible, [](const Edge&) { return true; },
      [&](i64 j, const Edge& edge) {
        out[j] = rows.begins[row] + edge.offset;
        if (shares) shares[j] = share_of(edge.weight, total);
      });
}

}  // namespace distgnn
