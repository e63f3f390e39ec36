#include "sampling/rejection.h"

#include <memory>

#include "common/prefetch.h"
#include "sampling/race.h"
#include "sampling/slot_set.h"

namespace distgnn {
namespace {

RowBound bound_of(RowScan& scan, Weights weights) {
  const i32 eligible = scan.load_weights(weights);
  i32 highest = 0;  // floats that are not negative sort as their bits do, and a maximum of integers vectorises
  for (i32 i = 0; i < scan.padded; ++i) highest = std::max(highest, static_cast<i32>(bits_of(scan.weights[i])));
  return {total_weight(scan), float_of(highest), eligible};
}

// A row that is making trials. It draws them kLanes at a time, as vectors.
struct TryingRow {
  Row row;
  Trials trials;
  u32 made = 0, most;
  i64* accepted;  // offsets in the row, with room for kLanes more than the fanout
  i64 count = 0;
  u32 offsets[kLanes];
  float thresholds[kLanes];

  TryingRow(Row row, Trials trials, u32 most, i64* room) : row(row), trials(trials), most(most), accepted(room) {}

  void draw_trials(Weights weights) {
    const Trials rule = trials;
#pragma GCC unroll 1
    for (u32 lane = 0, first = made; lane < kLanes; ++lane) {
      offsets[lane] = rule.offset(first + lane);
      thresholds[lane] = rule.threshold(first + lane);
    }
    made += kLanes;
    prefetch_trials(weights.prob);
    prefetch_trials(weights.mask);
  }

  template <class T>
  void prefetch_trials(const T* edge_array) const {
    if (!edge_array) return;
    for (const u32 offset : offsets) prefetch_far(edge_array + row.begin, offset);
  }

  void judge_trials(Weights weights) {
    if (!weights.mask) return keep_accepted([prob = weights.prob + row.begin](u32 offset) { return prob[offset]; });
    keep_accepted([&](u32 offset) {
      const i64 edge = row.begin + offset;
      return (weights.prob ? weights.prob[edge] : 1.0f) * static_cast<float>(weights.mask[edge] != 0);
    });
  }

  // Each trial is a coin toss, so none is branched on.
  template <class WeightAt>
  void keep_accepted(const WeightAt& weight_at) {
    i64* out = accepted + count;
#pragma GCC unroll 4
    for (i32 lane = 0; lane < kLanes; ++lane) {
      *out = offsets[lane];
      out += weight_at(offsets[lane]) >= thresholds[lane];
    }
    count = out - accepted;
  }

  void drop_repeats(i64 fanout) {
    SlotSet distinct(row.size, accepted);
    for (i64 j = 0; j < count && distinct.count() < fanout; ++j) {
      if (!distinct.has(accepted[j])) distinct.add(accepted[j]);
    }
    count = distinct.count();
  }
};

template <class Id>
class RejectionPick {
 public:
  RejectionPick(const HopRequest<Id>& request, u64 key, bool replace, const RowBound* bounds)
      : request_(request), fanout_(request.fanout), key_(key), replace_(replace), bounds_(bounds) {}

  void operator()(Chunk<Id>& chunk) const {
    const i64 count = std::ssize(chunk.nodes);
    Row rows[kChunkNodes];
    RowBound bounds[kChunkNodes];
    for (const Id node : chunk.nodes) prefetch_far(bounds_, node);
    chunk.load_rows(request_.graph, rows);
    i64 whole_row_edges = 0, drawing = 0;
    for (i64 i = 0; i < count; ++i) {
      bounds[i] = bounds_[chunk.nodes[i]];
      check_range("a row's count of eligible edges", bounds[i].eligible, rows[i].size + 1);
      whole_row_edges += takes_all(bounds[i]) ? bounds[i].eligible : 0;
      drawing += !takes_all(bounds[i]);
    }
    chunk.room(whole_row_edges + drawing * fanout_);
    if (request_.want_weights) chunk.room_for_weights(whole_row_edges + drawing * fanout_);

    // Prefetches in a short loop of their own let the rows' page walks overlap.
    for (i64 i = 0; i < count && request_.weights.prob; ++i) {
      prefetch_far(request_.weights.prob, rows[i].begin + rows[i].size / 2);
    }
    const Buffer<TryingRow> trying(drawing);
    const Buffer<i64> accepted(drawing * (fanout_ + kLanes));
    for (i64 i = 0, place = 0; i < count; ++i) {
      if (takes_all(bounds[i])) {
        prefetch_row(request_.weights.prob, rows[i]);
        prefetch_row(request_.weights.mask, rows[i]);
        prefetch_far(request_.graph.indices, rows[i].begin);
        continue;
      }
      const Trials trials(key_of(chunk.nodes[i]), rows[i].size, bounds[i]);
      const u32 most = most_trials(rows[i].size, fanout_, bounds[i]);
      std::construct_at(&trying[place], rows[i], trials, most, &accepted[place * (fanout_ + kLanes)]);
      ++place;
    }
    const std::span tried(trying.data(), drawing);
    make_trials(tried);
    for (const TryingRow& each : tried) {
      for (i64 j = 0; j < each.count; ++j) prefetch_far(request_.graph.indices, each.row.begin + each.accepted[j]);
    }

    RowScan scan;
    for (i64 i = 0, place = 0; i < count; ++i) {
      if (!takes_all(bounds[i])) {
        append_picks(chunk, chunk.nodes[i], trying[place++], bounds[i], scan);
      } else if (bounds[i].eligible > 0) {
        load_row(scan, rows[i], bounds[i]);
        keep_whole_row(chunk, rows[i], scan, bounds[i].eligible, request_.want_weights);
      }
      chunk.ends[i] = chunk.size;
    }
    chunk.load_sources(request_.graph);
  }

 private:
  u64 key_of(Id node) const { return draw64(key_, request_.graph.id_of(node)); }
  bool takes_all(const RowBound& bound) const { return keeps_every_edge(bound.eligible, fanout_, replace_); }

  // Leaves each row with its picks: as many as the fanout, unless its trials are used up. The rows go in rounds, since
  // one row's trials, reads and branches would each wait for the one before.
  void make_trials(std::span<TryingRow> rows) const {
    const Weights weights = request_.weights;
    const i64 fanout = fanout_;
    TryingRow* unfinished[kChunkNodes];
    i64 count = 0;
    for (TryingRow& row : rows) {
      unfinished[count] = &row;
      count += row.most > 0;
    }
    while (count > 0) {
      const std::span round(unfinished, std::exchange(count, 0));
      for (TryingRow* row : round) row->draw_trials(weights);
      for (TryingRow* row : round) row->judge_trials(weights);
      for (TryingRow* row : round) {
        const bool is_used_up = row->made >= row->most;
        if (replace_) {
          row->count = std::min(row->count, fanout);
        } else if (row->count >= fanout || is_used_up) {
          row->drop_repeats(fanout);
        }
        unfinished[count] = row;
        count += (row->count < fanout) & !is_used_up;
      }
    }
  }

  // Appends the picks of the row's trials, and any that a scan must add to them.
  void append_picks(Chunk<Id>& chunk, Id node, const TryingRow& tried, const RowBound& bound, RowScan& scan) const {
    i64* out = chunk.edges.data() + chunk.size;
    float* parts = request_.want_weights ? chunk.weights.data() + chunk.size : nullptr;
    const Row row = tried.row;
    const i64 picked = tried.count;
    DrawWeigher weigher(bound.total, bound.eligible, fanout_);
    for (i64 j = 0; j < picked; ++j) {
      const i64 edge = out[j] = row.begin + tried.accepted[j];
      if (parts) parts[j] = weigher.next(request_.weights.prob[edge]);
    }
    chunk.size += picked;
    if (picked == fanout_) [[likely]] return;

    load_row(scan, row, bound);
    if (!replace_) {
      for (i64 j = 0; j < picked; ++j) scan.weights[tried.accepted[j]] = 0;
    }
    const i64 rest = draw_by_scan(key_of(node), replace_, row, scan, fanout_ - picked, out + picked);
    if (parts) weigh_race(scan, row, out + picked, rest, weigher, parts + picked);
    chunk.size += rest;
  }

  void load_row(RowScan& scan, Row row, const RowBound& bound) const {
    scan.start(row, request_.graph.num_edges);
    if (scan.load_weights(request_.weights) != bound.eligible) {
      throw BadData("Edge weights changed after their sampler was built. Change them with set_weights().");
    }
  }

  const HopRequest<Id>& request_;
  const i64 fanout_;
  const u64 key_;
  const bool replace_;
  const RowBound* const bounds_;
};

}  // namespace

template <class Id>
void fill_bounds(const HopRequest<Id>& request, RowBound* bounds) {
  parallel_ranges(request.threads, std::ssize(request.nodes), 2048, [&](i64 first, i64 last) {
    vectorised([&] {
      RowScan scan;
      for (i64 i = first; i < last; ++i) {
        if (i + 2 < last) prefetch_row(request.weights.prob, request.graph.row(request.nodes[i + 2]));
        scan.start(request.graph.row(request.nodes[i]), request.graph.num_edges);
        bounds[request.nodes[i]] = bound_of(scan, request.weights);
      }
    });
  });
}

template <class Id>
Hop<Id> pick_by_rejection(const HopRequest<Id>& request, u64 key, bool replace, const RowBound* bounds) {
  return collect_hop(request, request.want_weights, RejectionPick<Id>(request, key, replace, bounds));
}

template void fill_bounds(const HopRequest<i32>&, RowBound*);
template void fill_bounds(const HopRequest<i64>&, RowBound*);
template Hop<i32> pick_by_rejection(const HopRequest<i32>&, u64, bool, const RowBound*);
template Hop<i64> pick_by_rejection(const HopRequest<i64>&, u64, bool, const RowBound*);

}  // namespace distgnn
