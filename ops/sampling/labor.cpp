// LABOR (Balın and Çatalyürek 2023): edge t -> s is kept if r_t <= c_s * pi_t, with one r_t for all of t's targets.
#include <atomic>
#include <cfloat>
#include <limits>
#include <memory>

#include "sampling/scan.h"

namespace distgnn {
namespace {

constexpr double kCertain = std::numeric_limits<double>::infinity();

struct Scale {
  double c, total;  // c_s, and the sum of the row's weights
};

// `pi` is scan.weights itself before any importance iteration.
Scale solve_scale(const RowScan& scan, const float* pi, i64 eligible, i64 fanout) {
  const float* a = scan.weights;
  const double total = total_weight(scan);
  if (keeps_every_edge(eligible, fanout, false)) return {kCertain, total};
  const double slack = labor_slack(total, eligible, fanout);
  double c = 0;
  for (i32 certain = 0;;) {
    const auto uncertain = [=](i64 i) { return c * pi[i] < 1 ? double{a[i]} : 0.0; };
    const double squares = row_sum(scan, [=](i64 i) { return uncertain(i) * a[i]; });
    const double scaled = pi != a        ? row_sum(scan, [=](i64 i) { return uncertain(i) * a[i] / pi[i]; })
                          : certain == 0 ? total
                                         : row_sum(scan, uncertain);
    c = std::max(c, scaled / (squares + slack));
    i32 now = 0;
    for (i32 i = 0; i < scan.padded; ++i) now += c * pi[i] >= 1;
    if (now <= std::exchange(certain, now)) return {c, total};
  }
}

// pi_t for every source in the hop's whole neighbourhood.
template <class Id>
class Importance {
 public:
  Importance(const HopRequest<Id>& request, int iterations) {
    HopRequest<Id> whole = request;
    whole.fanout = -1;
    whole.want_edges = whole.want_weights = false;
    Hop<Id> all = pick_neighbors(whole, 0, false, nullptr);
    const std::span<const Id> sources{all.sources.data(), size_t(all.sources.size())};
    i64 num_ids = request.graph.num_nodes;  // a partition's sources lie beyond its rows
    for (const Id source : sources) num_ids = std::max(num_ids, std::min<i64>(source, i64{1} << 40) + 1);
    auto relabelled = relabel<Id>({}, sources, num_ids, request.threads);
    indptr_ = std::move(all.indptr);
    sources_ = std::move(relabelled.indices);
    for (int i = 0; i < iterations; ++i) pi_ = iterate(request, relabelled.nodes.size());
  }

  // pi along the row of the request's node number `place`, whose weights `scan` holds.
  const float* row(i64 place, const RowScan& scan, Buffer<float>& scratch) const {
    if (!pi_) return scan.weights;
    float* out = scratch.reserve(scan.padded);
    std::fill_n(out, scan.padded, FLT_MIN);
    each_source(place, scan, [&](i32 offset, i32 source) { out[offset] = pi_[source]; });
    return out;
  }

 private:
  template <class Visit>
  void each_source(i64 place, const RowScan& scan, const Visit& visit) const {
    i64 next = indptr_[place];
    for (i32 offset = 0; offset < scan.size && next < indptr_[place + 1]; ++offset) {
      if (scan.weights[offset] > 0) visit(offset, sources_[next++]);
    }
  }

  // pi_t <- max over targets s of c_s * pi_t. A target that keeps all its edges needs t for certain: 1.
  Buffer<float> iterate(const HopRequest<Id>& request, i64 num_sources) const {
    Buffer<float> next(num_sources);
    std::fill_n(next.data(), num_sources, FLT_MIN);
    parallel_ranges(request.threads, std::ssize(request.nodes), kChunkNodes, [&](i64 begin, i64 end) {
      vectorised([&] {
        RowScan scan;
        Buffer<float> scratch;
        for (i64 place = begin; place < end; ++place) {
          scan.start(request.graph.row(request.nodes[place]), request.graph.num_edges);
          const i64 eligible = scan.load_weights(request.weights);
          const float* pi = row(place, scan, scratch);
          const double c = solve_scale(scan, pi, eligible, request.fanout).c;
          each_source(place, scan, [&](i32 offset, i32 source) {
            const float chance = c == kCertain ? 1.0f : static_cast<float>(std::min(c * pi[offset], 1e30));
            std::atomic_ref<float> highest(next[source]);
            for (float seen = highest.load(); seen < chance && !highest.compare_exchange_weak(seen, chance);) continue;
          });
        }
      });
    });
    return next;
  }

  Buffer<i64> indptr_;
  Buffer<i32> sources_;
  Buffer<float> pi_;
};

template <class Id>
class LaborPick {
 public:
  LaborPick(const HopRequest<Id>& request, LaborKey key) : request_(request), fanout_(request.fanout), key_(key) {}

  // LABOR-0 without weights, where c_s = fanout / degree.
  void plain(Chunk<Id>& chunk) const {
    scan_chunk(request_, chunk, true, [&](i64, Row row, RowScan& scan) {
      const i64 expected = takes_all(row.size) ? row.size : fanout_;
      if (expected == 0) return;
      load_variates(scan);
      const float weight = 1.0f / static_cast<float>(expected);
      keep(
          chunk, row, scan,
          [r = scan.variates, chance = labor_chance(row.size, expected)](i64 i) { return r[i] <= chance; },
          [=](i32) { return weight; });
    });
  }

  void weighted(Chunk<Id>& chunk, const Importance<Id>* importance) const {
    Buffer<float> scratch;
    scan_chunk(request_, chunk, true, [&](i64 place, Row row, RowScan& scan) {
      const i64 eligible = scan.load_weights(request_.weights);
      const float *a = scan.weights, *pi = importance ? importance->row(chunk.first + place, scan, scratch) : a;
      const Scale scale = solve_scale(scan, pi, eligible, fanout_);
      load_variates(scan);
      keep(chunk, row, scan, [=, r = scan.variates](i64 i) { return (a[i] > 0) & (r[i] <= scale.c * pi[i]); },
           [=](i32 i) { return labor_edge_weight(a[i], scale.c * pi[i], scale.total); });
    });
  }

  void fixed_fanout(Chunk<Id>& chunk) const {
    scan_chunk(request_, chunk, true, [&](i64, Row row, RowScan& scan) {
      const i64 eligible = scan.load_weights(request_.weights);
      if (takes_all(eligible)) return keep_whole_row(chunk, row, scan, eligible, request_.want_weights);
      load_variates(scan);
      scan.each([ranks = scan.ranks, r = scan.variates, a = scan.weights](i64 i) { ranks[i] = race_rank(r[i], a[i]); });
      if (request_.want_weights) return keep_lowest_with_weights(chunk, row, scan);
      chunk.size += scan.keep_lowest(fanout_, chunk.room(fanout_));
    });
  }

 private:
  // Selects one edge too many. The last of them by rank, the runner-up, gives the others' chances.
  void keep_lowest_with_weights(Chunk<Id>& chunk, Row row, RowScan& scan) const {
    i64* edges = chunk.room(fanout_ + 1);
    scan.keep_lowest(fanout_ + 1, edges);
    const auto order = [&](i64 edge) { return race_order(scan.ranks[edge - row.begin], edge - row.begin); };
    i64* last = std::max_element(edges, edges + fanout_ + 1, [&](i64 a, i64 b) { return order(a) < order(b); });
    const i64 runner_up = *last - row.begin;
    std::copy(last + 1, edges + fanout_ + 1, last);

    float* weights = chunk.room_for_weights(fanout_);
    const double total = total_weight(scan);
    for (i64 j = 0; j < fanout_; ++j) {
      const float weight = scan.weights[edges[j] - row.begin];
      const double chance = priority_chance(weight, scan.variates[runner_up], scan.weights[runner_up]);
      weights[j] = labor_edge_weight(weight, chance, total);
    }
    chunk.size += fanout_;
  }

  bool takes_all(i64 size) const { return keeps_every_edge(size, fanout_, false); }

  void load_variates(RowScan& scan) const {
    const LaborKey key = key_;
    const Id* sources = request_.graph.indices;
    if (key.drift) {
      scan.load(sources, scan.variates, [=](Id t, i64) { return labor_drifting_variate(key, labor_counter(t)); });
    } else {
      scan.load(sources, scan.variates, [=](Id t, i64) { return labor_variate(key.key, labor_counter(t)); });
    }
  }

  template <class Test, class Weigh>
  static void keep(Chunk<Id>& chunk, Row row, RowScan& scan, const Test& test, const Weigh& weigh) {
    i64* edges = chunk.room(row.size);
    float* weights = chunk.room_for_weights(row.size);
    i64 count = 0;
    scan.where(test, [&](i32 i) { edges[count] = row.begin + i, weights[count++] = weigh(i); });
    chunk.size += count;
  }

  const HopRequest<Id>& request_;
  const i64 fanout_;
  const LaborKey key_;
};

}  // namespace

template <class Id>
Hop<Id> pick_labor(const HopRequest<Id>& request, LaborKey key, int iterations, bool fixed_fanout) {
  const LaborPick<Id> pick(request, key);
  if (fixed_fanout)
    return collect_hop(request, request.want_weights, [&](Chunk<Id>& chunk) { pick.fixed_fanout(chunk); });
  if (!request.weights && iterations == 0)
    return collect_hop(request, true, [&](Chunk<Id>& chunk) { pick.plain(chunk); });
  const auto importance =
      iterations > 0 && request.fanout > 0 ? std::make_unique<Importance<Id>>(request, iterations) : nullptr;
  return collect_hop(request, true, [&](Chunk<Id>& chunk) { pick.weighted(chunk, importance.get()); });
}

template Hop<i32> pick_labor(const HopRequest<i32>&, LaborKey, int, bool);
template Hop<i64> pick_labor(const HopRequest<i64>&, LaborKey, int, bool);

}  // namespace distgnn
