#include "sampling/floyd.h"

#include <algorithm>

#include "common/isa.h"

namespace distgnn {
namespace {

constexpr i64 kLanes = 32;

// high_product(draw, limit) from 32-bit factors, which vectors can multiply.
inline u32 scale_below(u64 draw, u32 limit) {
  const u64 high = (draw >> 32) * limit, low = (draw & 0xffffffff) * limit;
  return static_cast<u32>((high + (low >> 32)) >> 32);
}

inline void pick_group(std::span<const Row> rows, const i64* ids, u64 key, i64 fanout, i64*& next_out) {
  u64 node_keys[kLanes] = {};
  u32 firsts[kLanes] = {};  // Floyd's first `last`. Where it is 0, the algorithm picks 0, 1, 2, ... whatever it draws
  for (i64 lane = 0; lane < std::ssize(rows); ++lane) {
    node_keys[lane] = draw64(key, ids[lane]);
    firsts[lane] = static_cast<u32>(std::max<i64>(rows[lane].size - fanout, 0));
  }

  u32 slots[kMostLaneFanout][kLanes];
  for (u32 turn = 0; turn < fanout; ++turn) {
    u32 drawn[kLanes], taken[kLanes] = {};
    for (i64 lane = 0; lane < kLanes; ++lane) {
      drawn[lane] = scale_below(draw64(node_keys[lane], turn), firsts[lane] + turn + 1);
    }
    for (u32 earlier = 0; earlier < turn; ++earlier) {
#pragma GCC unroll 4  // or it is unrolled before it can be vectorised
      for (i64 lane = 0; lane < kLanes; ++lane) taken[lane] |= slots[earlier][lane] == drawn[lane] ? ~0u : 0;
    }
    for (i64 lane = 0; lane < kLanes; ++lane) slots[turn][lane] = taken[lane] ? firsts[lane] + turn : drawn[lane];
  }

  i64* out = next_out;
  for (i64 lane = 0; lane < std::ssize(rows); ++lane) {
    const Row row = rows[lane];
    for (i64 turn = 0; turn < fanout; ++turn) out[turn] = row.begin + slots[turn][lane];
    out += std::min(row.size, fanout);
  }
  next_out = out;
}

inline void pick_groups(std::span<const Row> rows, const i64* ids, u64 key, i64 fanout, i64* out) {
  for (i64 first = 0; first < std::ssize(rows); first += kLanes) {
    pick_group(rows.subspan(first, std::min(kLanes, std::ssize(rows) - first)), ids + first, key, fanout, out);
  }
}

#if defined(__x86_64__)
__attribute__((target("avx2"), flatten)) void pick_groups_avx2(std::span<const Row> rows, const i64* ids, u64 key,
                                                               i64 fanout, i64* out) {
  pick_groups(rows, ids, key, fanout, out);
}

__attribute__((target("avx512f,avx512dq,avx512vl,avx512bw"), flatten)) void pick_groups_avx512(
    std::span<const Row> rows, const i64* ids, u64 key, i64 fanout, i64* out) {
  pick_groups(rows, ids, key, fanout, out);
}
#endif

}  // namespace

void pick_distinct_in_lanes(std::span<const Row> rows, const i64* ids, u64 key, i64 fanout, i64* out) {
#if defined(__x86_64__)
  if (active_isa() == Isa::avx512) return pick_groups_avx512(rows, ids, key, fanout, out);
  if (active_isa() == Isa::avx2) return pick_groups_avx2(rows, ids, key, fanout, out);
#endif
  pick_groups(rows, ids, key, fanout, out);
}

}  // namespace distgnn
