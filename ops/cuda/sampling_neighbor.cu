// Neighbor sampling, with the picks of ops/sampling/neighbor.cpp and rejection.cpp.
// Row i's go to out[indptr[i]:indptr[i + 1]].
#include "cuda/sampling.h"
#include "sampling/rejection_rules.h"

namespace distgnn {

struct NeighborHop {
  const i64* indptr;
  i64* out;
  i64* orders;  // null, or beside `out`: numbers that sort each row's picks into the order of their draws
  i64 fanout;
  u64 key;
  i64 replace;

  __device__ bool takes_all(i64 size) const { return keeps_every_edge(size, fanout, replace != 0); }
};

// Picks with equal chances from begins[i] ... + sizes[i]: a graph's edges, or an index's slots.
__global__ void pick_evenly(const i64* nodes, const i64* begins, const i64* sizes, i64 count, NeighborHop hop) {
  const i64 row = warp_number();
  if (row >= count) return;
  const i64 begin = begins[row], size = sizes[row];
  const u64 node_key = draw64(hop.key, nodes[row]);
  i64* out = hop.out + hop.indptr[row];
  if (hop.takes_all(size)) {
    for (i64 j = lane(); j < size; j += 32) out[j] = begin + j;
  } else if (hop.replace) {
    for (i64 j = lane(); j < hop.fanout; j += 32) out[j] = begin + draw_below(node_key, j, size);
  } else if (lane() == 0) {
    PickList picks{out, begin, 0};
    pick_distinct(node_key, size, hop.fanout, picks);
  }
}

// Draws `count` edges by weight, and emits each as emit(number, edge). The edges in `taken`, which lists them by
// the member `listed_by`, are left out.
template <class Emit>
__device__ __forceinline__ void draw_by_scan(const HopRows& rows, i64 row, const NeighborHop& hop,
                                             const PickList& taken, i64 Edge::*listed_by, i64 count, Emit emit) {
  const u64 node_key = draw64(hop.key, rows.nodes[row]);
  if (!hop.replace) {
    const auto rank = [&, key = race_key(node_key)](const Edge& edge) {
      return neighbor_rank(key, static_cast<u32>(edge.offset), taken.has(edge.*listed_by) ? 0.0f : edge.weight);
    };
    const i64 cut = nth_lowest(rows, row, count, rank);
    return keep_up_to(rows, row, count, cut, rank, [&](i64 j, const Edge& edge) {
      if (hop.orders) hop.orders[hop.indptr[row] + taken.count + j] = race_order(rank(edge), edge.offset);
      emit(j, edge);
    });
  }
  // Each lane adds up the whole row, since the sums must round as the CPU's do.
  const i64 size = rows.sizes[row], start = rows.starts[row];
  double total = 0;
  for (i64 offset = 0; offset < size; ++offset) total += rows.weight(start + offset);
  for (i64 j = lane(); j < count; j += 32) {
    const double point = unit53(draw64(node_key, j)) * total;
    double sum = 0;
    for (i64 offset = 0, slot = 0; offset < size; ++offset) {
      const float weight = rows.weight(start + offset);
      sum += weight;
      if (sum > point || sum >= total) {
        emit(j, Edge{offset, slot, weight});
        break;
      }
      slot += weight > 0;
    }
  }
}

// The quickselect pick's edges, as positions in the graph, and each row's sum of weights unless `totals` is null.
__global__ void pick_by_scan(HopRows rows, const i64* eligible, NeighborHop hop, double* totals) {
  const i64 row = warp_number();
  if (row >= rows.count) return;
  i64* out = hop.out + hop.indptr[row];
  const auto emit = [&, begin = rows.begins[row]](i64 j, const Edge& edge) { out[j] = begin + edge.offset; };
  if (totals) {
    const double total = total_weight(rows, row);
    if (lane() == 0) totals[row] = total;
  }
  if (hop.takes_all(eligible[row])) {
    keep_whole_row(rows, row, eligible[row], out, nullptr);
  } else {
    draw_by_scan(rows, row, hop, PickList{out, 0, 0}, &Edge::offset, hop.fanout, emit);
  }
}

// Completes the `picks` that a row's draws have made so far, which only lane 0 has written.
__device__ __forceinline__ void complete_by_scan(const HopRows& rows, i64 row, const NeighborHop& hop,
                                                 const PickList& picks, i64 Edge::*listed_by) {
  if (hop.orders) {  // negative, so before those of any race
    for (i64 j = lane(); j < picks.count; j += 32) hop.orders[hop.indptr[row] + j] = j - hop.fanout;
  }
  if (picks.count == hop.fanout) return;
  __syncwarp();  // every lane now reads lane 0's picks
  draw_by_scan(rows, row, hop, picks, listed_by, hop.fanout - picks.count,
               [&](i64 j, const Edge& edge) { picks.out[picks.count + j] = picks.begin + edge.*listed_by; });
}

// The same as pick_by_scan for the rejection pick. `bounds` has an item for each node of the graph.
__global__ void pick_by_rejection(HopRows rows, const i64* eligible, const RowBound* bounds, NeighborHop hop,
                                  double* totals) {
  const i64 row = warp_number();
  if (row >= rows.count) return;
  const RowBound bound = bounds[rows.nodes[row]];
  PickList picks{hop.out + hop.indptr[row], rows.begins[row], 0};
  if (totals && lane() == 0) totals[row] = bound.total;
  if (hop.takes_all(eligible[row])) return keep_whole_row(rows, row, eligible[row], picks.out, nullptr);
  const Trials trials(draw64(hop.key, rows.nodes[row]), rows.sizes[row], bound);
  const u32 most = most_trials(rows.sizes[row], hop.fanout, bound);
  for (u32 first = 0; picks.count < hop.fanout && first < most; first += 32) {
    // Each lane makes a trial, and lane 0 then takes the accepted ones in order.
    const u32 trial = first + lane(), offset = trials.offset(trial);
    const float weight = rows.weight(rows.starts[row] + offset);
    const unsigned accepted = __ballot_sync(kWholeWarp, weight >= trials.threshold(trial));
    for (int j = 0; j < 32; ++j) {
      if ((accepted >> j & 1) == 0) continue;
      const u32 drawn = __shfl_sync(kWholeWarp, offset, j);
      if (lane() == 0 && picks.count < hop.fanout && (hop.replace || !picks.has(drawn))) picks.add(drawn);
    }
    picks.count = __shfl_sync(kWholeWarp, picks.count, 0);
  }
  complete_by_scan(rows, row, hop, picks, &Edge::offset);
}

// The index pick's slots. A row's are first_slots[i] ... + eligible[i], and a slot is `stride` words.
__global__ void pick_by_alias(HopRows rows, const i64* eligible, const i64* first_slots, const u32* words,
                              i64 stride, NeighborHop hop) {
  const i64 row = warp_number();
  if (row >= rows.count) return;
  const i64 size = eligible[row];
  PickList picks{hop.out + hop.indptr[row], first_slots[row], 0};
  if (hop.takes_all(size)) {
    for (i64 j = lane(); j < size; j += 32) picks.out[j] = picks.begin + j;
    return;
  }
  const u64 node_key = draw64(hop.key, rows.nodes[row]);
  const i64 tries = size <= kLongestAliasRow ? alias_tries(hop.fanout) : 0;
  for (i64 tried = 0; picks.count < hop.fanout && tried < tries;) {
    // The lanes fetch as many draws as are missing all at once, and lane 0 then accepts them in order.
    const i64 round = min(min(hop.fanout - picks.count, tries - tried), i64{32});
    u32 slot = 0;
    if (lane() < round) {
      const u64 draw = draw64(node_key, tried + lane());
      const u32 slots = static_cast<u32>(size), first = alias_slot(draw, slots);
      const u32 word = words[stride * (picks.begin + first) + 1];
      slot = min(alias_resolve(draw, first, word, alias_coin_bits(slots)), slots - 1);
    }
    for (int j = 0; j < round; ++j) {
      const u32 drawn = __shfl_sync(kWholeWarp, slot, j);
      if (lane() == 0 && (hop.replace || !picks.has(drawn))) picks.add(drawn);
    }
    picks.count = __shfl_sync(kWholeWarp, picks.count, 0);
    tried += round;
  }
  complete_by_scan(rows, row, hop, picks, &Edge::slot);
}

// Turns the picked edges' `weights` into the block's edge weights, in place. `by_turn` is room for a number per pick.
__global__ void weigh_picks(const i64* eligible, const double* totals, i64 count, NeighborHop hop, i64* by_turn,
                            float* weights) {
  const i64 row = warp_number();
  if (row >= count) return;
  const i64 first = hop.indptr[row], end = hop.indptr[row + 1];
  if (hop.takes_all(eligible[row])) {
    for (i64 e = first + lane(); e < end; e += 32) weights[e] = share_of(weights[e], totals[row]);
    return;
  }
  for (i64 e = first + lane(); e < end; e += 32) {
    i64 turn = first;
    for (i64 other = first; other < end; ++other) turn += hop.orders[other] < hop.orders[e];
    by_turn[turn] = e;
  }
  __syncwarp();
  if (lane() > 0) return;
  DrawWeigher weigher(totals[row], eligible[row], hop.fanout);
  for (i64 turn = first; turn < end; ++turn) weights[by_turn[turn]] = weigher.next(weights[by_turn[turn]]);
}

}  // namespace distgnn
