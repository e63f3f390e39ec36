// Vectorised passes over one whole row. Rows are copied to scratch arrays and padded with ineligible edges, so that
// no loop has a scalar tail.
#pragma once

#include <bit>
#include <cstring>

#include "sampling/hop.h"

namespace distgnn {

constexpr i32 kLanes = 16;

class RowScan {
 public:
  i32 size = 0, padded = 0;
  float* __restrict weights = nullptr;
  float* __restrict variates = nullptr;
  i32* __restrict ranks = nullptr;

  void start(Row row, i64 num_edges) {
    if (row.size > INT_MAX - 128) throw BadData("Weighted and LABOR sampling need fewer than 2^31 in-edges per node.");
    begin_ = row.begin;
    size = static_cast<i32>(row.size);
    padded = (size + kLanes - 1) / kLanes * kLanes;
    readable_ = begin_ + padded <= num_edges ? padded : size;
    weights = weights_.reserve(padded);
    variates = variates_.reserve(padded);
    ranks = ranks_.reserve(padded);
    flags_.reserve(padded + 64);
  }

  // Calls visit(offset) in whole vectors, which tells the compiler that there is no tail.
  template <class Visit>
  void each(const Visit& visit) const {
    for (i32 base = 0, end = padded; base < end; base += kLanes) {
#pragma GCC ivdep
#pragma GCC unroll 1
      for (i32 lane = 0; lane < kLanes; ++lane) visit(static_cast<i64>(base) + lane);
    }
  }

  // out[offset] = convert(offset's item of `edge_array`), or of 0 in the padding.
  template <class In, class Out, class Convert>
  void load(const In* edge_array, Out* out, const Convert& convert) const {
    const In* row = edge_array + begin_;
    if (readable_ == padded) {
      each([=, size = size](i64 i) {
        const In item = row[i];
        out[i] = convert(static_cast<i32>(i) < size ? item : In{0}, i);
      });
    } else {
      for (i32 i = 0; i < padded; ++i) out[i] = convert(i < size ? row[i] : In{0}, i);
    }
  }

  // Fills `weights`, and returns how many edges are eligible.
  i32 load_weights(Weights from) {
    float* w = weights;
    if (from.prob) {
      load(from.prob, w, [](float prob, i64) { return prob > 0 ? prob : 0.0f; });
    } else {
      each([=, size = size](i64 i) { w[i] = static_cast<i32>(i) < size ? 1.0f : 0.0f; });
    }
    if (from.mask) {
      load(from.mask, w, [=](u8 keep, i64 i) { return float_of(bits_of(w[i]) & (0u - (keep != 0))); });
    }
    i32 eligible = 0;
    for (i32 i = 0; i < padded; ++i) eligible += w[i] > 0;
    return eligible;
  }

  // Calls emit(offset), in order, for each edge where test(offset) holds.
  template <class Test, class Emit>
  void where(const Test& test, const Emit& emit) {
    u8* flags = flags_.data();
    each([=](i64 i) { flags[i] = test(i); });
    for (i32 base = 0; base < size; base += 64) {
      u64 found = 0;
      for (int part = 0; part < 8; ++part) {
        u64 bytes;
        std::memcpy(&bytes, flags + base + 8 * part, 8);
        found |= ((bytes & 0x0101010101010101ull) * 0x0102040810204080ull >> 56) << (8 * part);  // a bit per byte
      }
      if (size - base < 64) found &= (1ull << (size - base)) - 1;
      for (; found; found &= found - 1) emit(base + std::countr_zero(found));
    }
  }

  // Writes the positions of the eligible edges, and returns their count.
  i64 keep_eligible(i64* out) {
    i64 count = 0;
    where([w = weights](i64 i) { return w[i] > 0; }, [&](i32 i) { out[count++] = begin_ + i; });
    return count;
  }

  // Writes the positions of the `wanted` eligible edges of lowest (rank, offset) in row order; returns their count.
  i64 keep_lowest(i64 wanted, i64* out) {
    u64* candidates = candidates_.reserve(2 * static_cast<i64>(size));
    i64 found = 0, count = 0;
    where([r = ranks, bound = rank_bound(wanted)](i64 i) { return r[i] <= bound; },
          [&](i32 i) { candidates[found++] = static_cast<u64>(static_cast<u32>(ranks[i])) << 32 | i; });
    u64 cut = ~0ull;
    if (found > wanted)
      cut = quickselect(std::copy_n(candidates, found, candidates + found) - found, found, wanted - 1);
    for (i64 i = 0; i < found && count < wanted; ++i) {
      out[count] = begin_ + static_cast<u32>(candidates[i]);
      count += candidates[i] <= cut;
    }
    return count;
  }

 private:
  // A rank that at least `wanted` edges reach and few more: the wanted-th lowest of the lanes' minima.
  i32 rank_bound(i64 wanted) const {
    if (wanted > kLanes) return kNever - 1;
    i32 lowest[kLanes];
    std::fill_n(lowest, kLanes, kNever - 1);
    for (const i32* group = ranks; group < ranks + padded; group += kLanes) {
#pragma GCC ivdep
#pragma GCC unroll 1
      for (i32 lane = 0; lane < kLanes; ++lane) {
        const i32 rank = group[lane], low = lowest[lane];
        lowest[lane] = rank < low ? rank : low;
      }
    }
    i32 below[kLanes] = {};
    for (const i32 other : lowest) {
#pragma GCC unroll 1
      for (i32 lane = 0; lane < kLanes; ++lane) below[lane] += other < lowest[lane];
    }
    i32 bound = 0;
    for (i32 lane = 0; lane < kLanes; ++lane) bound = std::max(bound, below[lane] < wanted ? lowest[lane] : 0);
    return bound;
  }

  // The n-th lowest of distinct items. They arrive in random order, so any pivot will do, and a branch on the
  // comparison would be mispredicted half the time.
  static u64 quickselect(u64* items, i64 count, i64 n) {
    while (true) {
      std::swap(items[count / 2], items[count - 1]);
      const u64 pivot = items[--count];
      i64 low = 0;
      for (i64 i = 0; i < count; ++i) {
        const u64 item = items[i];
        items[i] = items[low];
        items[low] = item;
        low += item < pivot;
      }
      if (low == n) return pivot;
      if (low > n) {
        count = low;
      } else {
        items += low, count -= low, n -= low + 1;
      }
    }
  }

  i64 begin_ = 0;
  i32 readable_ = 0;  // `padded`, unless that would read past the graph's last edge
  Buffer<float> weights_, variates_;
  Buffer<i32> ranks_;
  Buffer<u8> flags_;
  Buffer<u64> candidates_;
};

template <class Term>
double row_sum(const RowScan& scan, const Term& term) {
  double lanes[kSumLanes] = {};
  for (i64 base = 0; base < scan.padded; base += kSumLanes) {
#pragma GCC unroll 1
    for (i64 lane = 0; lane < kSumLanes; ++lane) lanes[lane] += term(base + lane);
  }
  return combine_lanes(lanes);
}

inline double total_weight(const RowScan& scan) {
  return row_sum(scan, [weights = scan.weights](i64 i) { return double{weights[i]}; });
}

// Appends all of the row's `eligible` edges to the chunk, and with `weighs` each one's share of their weight.
template <class Id>
void keep_whole_row(Chunk<Id>& chunk, Row row, RowScan& scan, i64 eligible, bool weighs) {
  i64* edges = chunk.room(eligible);
  scan.keep_eligible(edges);
  if (weighs) {
    float* shares = chunk.room_for_weights(eligible);
    const double total = total_weight(scan);
    for (i64 j = 0; j < eligible; ++j) shares[j] = share_of(scan.weights[edges[j] - row.begin], total);
  }
  chunk.size += eligible;
}

// Asks for a row's first lines. The hardware's prefetcher follows on from there.
template <class T>
inline void prefetch_row(const T* edge_array, Row row) {
  if (!edge_array) return;
  constexpr i64 kLine = 64 / sizeof(T);
  for (i64 i = 0, end = std::min(row.size + kLine - 1, 16 * kLine); i < end; i += kLine)
    prefetch_far(edge_array, row.begin + i);
}

// Calls pick(i, scan) for each of the chunk's nodes, and then loads the sources of what it picked.
template <class Id, class Pick>
void scan_chunk(const HopRequest<Id>& request, Chunk<Id>& chunk, bool reads_sources, const Pick& pick) {
  constexpr i64 kAhead = 4;
  Row rows[kChunkNodes];
  RowScan scan;
  chunk.load_rows(request.graph, rows);
  for (i64 i = 0, count = std::ssize(chunk.nodes); i < count; ++i) {
    if (i + kAhead < count) {
      prefetch_row(request.weights.prob, rows[i + kAhead]);
      prefetch_row(request.weights.mask, rows[i + kAhead]);
      if (reads_sources) prefetch_row(request.graph.indices, rows[i + kAhead]);
    }
    const i64 before = chunk.size;
    scan.start(rows[i], request.graph.num_edges);
    pick(i, rows[i], scan);
    chunk.ends[i] = chunk.size;
    if (!reads_sources) {
      for (i64 e = before; e < chunk.size; ++e) prefetch_far(request.graph.indices, chunk.edges[e]);
    }
  }
  chunk.load_sources(request.graph);
}

}  // namespace distgnn
