// Weighted draws by a scan of the whole row: the quickselect pick, and what completes the other weighted picks.
#pragma once

#include "sampling/scan.h"

namespace distgnn {

// Draws `count` positions by the weights in `scan`, of which enough are positive.
inline i64 draw_by_scan(u64 node_key, bool replace, Row row, RowScan& scan, i64 count, i64* out) {
  if (count == 0) return 0;
  if (!replace) {
    scan.each([key = race_key(node_key), ranks = scan.ranks, weights = scan.weights](i64 i) {
      ranks[i] = neighbor_rank(key, static_cast<u32>(i), weights[i]);
    });
    return scan.keep_lowest(count, out);
  }
  Buffer<double> sums(row.size);
  double total = 0;
  for (i64 i = 0; i < row.size; ++i) sums[i] = total += scan.weights[i];
  const double* last = std::lower_bound(sums.data(), sums.data() + row.size, total);
  for (i64 j = 0; j < count; ++j) {
    const double point = unit53(draw64(node_key, j)) * total;
    out[j] = row.begin + (std::upper_bound<const double*>(sums.data(), last, point) - sums.data());
  }
  return count;
}

// The edge weights of the `count` edges at `picks`, which a race has just picked. It drew them in order of rank.
inline void weigh_race(const RowScan& scan, Row row, const i64* picks, i64 count, DrawWeigher weigher, float* out) {
  const auto order = [&](i64 j) { return race_order(scan.ranks[picks[j] - row.begin], j); };
  const auto weigh = [&](u32 j) { out[j] = weigher.next(scan.weights[picks[j] - row.begin]); };
  constexpr i64 kFew = 32;
  if (count > kFew) {
    Buffer<i64> sorted(count);
    for (i64 j = 0; j < count; ++j) sorted[j] = order(j);
    std::sort(sorted.data(), sorted.data() + count);
    for (i64 turn = 0; turn < count; ++turn) weigh(static_cast<u32>(sorted[turn]));
    return;
  }
  // Counting has no branch to mispredict, so for few items it beats a sort.
  i64 orders[kFew];
  u32 by_turn[kFew];
  for (i64 j = 0; j < count; ++j) orders[j] = order(j);
  for (i64 j = 0; j < count; ++j) {
    i64 turn = 0;
    for (i64 other = 0; other < count; ++other) turn += orders[other] < orders[j];
    by_turn[turn] = static_cast<u32>(j);
  }
  for (i64 turn = 0; turn < count; ++turn) weigh(by_turn[turn]);
}

}  // namespace distgnn
