// What a timed batch needs besides its picks: its numbering, its degrees, and the history of its pairs.
#include <bit>
#include <numeric>

#include "sampling/hop.h"
#include "sampling/segment_finder.h"

namespace distgnn {

template <class Id>
TimedTally tally_at(const SegmentedGraph<Id>& graph, TimedNodes<Id> asked, TallyInputs inputs, int threads) {
  const i64 count = std::ssize(asked.nodes);
  const bool has_values = inputs.values32 || inputs.values64;
  TimedTally out{Buffer<i32>(count), {}, {}};
  if (has_values || inputs.has_loop) out.weighted_degrees = Buffer<double>(count);
  if (has_values) out.loop_values = Buffer<double>(count);

  const auto add_segment = [&](const SegmentFinder<Id>& finder, const Segment& segment) {
    const i64 place = segment.place;
    const Id row = asked.nodes[place];
    i64 eligible = 0;
    double sum = 0;
    if (has_values || segment.has_stale || (inputs.has_loop && inputs.has_loop[row])) {
      for (i64 e = segment.begin; e < segment.end; ++e) {
        if (!(graph.weights[e] > 0) || !finder.is_recent(segment, e)) continue;
        ++eligible;
        const double value = inputs.values32 ? inputs.values32[e] : inputs.values64 ? inputs.values64[e] : 1;
        if (graph.csc.indices[e] != graph.csc.id_of(row)) {
          sum += value;
        } else if (has_values) {
          out.loop_values[place] = value;
        }
      }
    } else {
      eligible = count_eligible(graph.weights, segment.begin, segment.end);
      sum = static_cast<double>(eligible);
    }
    out.degrees[place] = saturated(out.degrees[place] + eligible);
    if (out.weighted_degrees) out.weighted_degrees[place] += sum;
  };

  parallel_ranges(threads, count, task_size(count, threads), [&](i64 begin, i64 end) {
    std::fill_n(&out.degrees[begin], end - begin, 0);
    if (out.weighted_degrees) std::fill_n(&out.weighted_degrees[begin], end - begin, 0.0);
    if (out.loop_values) std::fill_n(&out.loop_values[begin], end - begin, 1.0);
    SegmentFinder<Id> finder(graph, asked);
    for (i64 first = begin; first < end; first += kGroupNodes) {
      const i64 last = std::min(first + kGroupNodes, end);
      for (const Segment& segment : finder.find(first, last, has_values)) add_segment(finder, segment);
    }
  });
  return out;
}

template <class Id>
TimedRelabelled<Id> relabel_timed(TimedNodes<Id> known, std::span<const Id> ids, std::span<const i64> indptr,
                                  const i64* row_times, i64 num_nodes) {
  const i64 num_known = std::ssize(known.nodes), num_ids = std::ssize(ids), most = num_known + num_ids;
  check_block_size(most);
  // An open-addressed table of places in `nodes`. It is at most half full, and small enough to stay in the cache.
  const u64 capacity = std::bit_ceil(static_cast<u64>(2 * most + 2));
  const int shift = 64 - std::countr_zero(capacity);
  Buffer<i32> table(static_cast<i64>(capacity));
  std::fill_n(table.data(), capacity, -1);
  const auto home = [=](Id node, i64 time) {
    const u64 mixed = static_cast<u64>(time) * 0xbf58476d1ce4e5b9ull;
    return (((mixed ^ (mixed >> 32)) + static_cast<u64>(node)) * 0x9e3779b97f4a7c15ull) >> shift;
  };

  TimedRelabelled<Id> out{{Buffer<Id>(most), Buffer<i32>(num_ids)}, Buffer<i64>(most), 0};
  Id* nodes = out.nodes.data();
  i64* times = out.times.data();
  i32 *places = table.data(), count = 0;
  const auto place_of = [&](Id node, i64 time) {
    for (u64 slot = home(node, time);; slot = (slot + 1) & (capacity - 1)) {
      const i32 place = places[slot];
      if (place < 0) {
        nodes[count] = node;
        times[count] = time;
        return places[slot] = count++;
      }
      if (nodes[place] == node && times[place] == time) return place;
    }
  };

  constexpr i64 kAhead = 16;
  for (i64 i = 0; i < num_known; ++i) {
    if (i + kAhead < num_known) prefetch(places, home(known.nodes[i + kAhead], known.times[i + kAhead]));
    place_of(known.nodes[i], known.times[i]);
  }
  // An id's time waits in the output's unused end, which the nodes found before that id cannot have reached.
  i64* id_times = times + num_known;
  for (i64 row = 0; row + 1 < std::ssize(indptr); ++row) {
    check_range("the hop's offset", indptr[row + 1], num_ids + 1);
    check_range("the hop's offset", indptr[row], indptr[row + 1] + 1);
    for (i64 i = indptr[row]; i < indptr[row + 1]; ++i) id_times[i] = row_times[row];
  }
  for (i64 i = 0; i < num_ids; ++i) {
    if (i + kAhead < num_ids) prefetch(places, home(ids[i + kAhead], id_times[i + kAhead]));
    check_range("node id", ids[i], num_nodes);
    out.indices[i] = place_of(ids[i], id_times[i]);
  }
  out.count = count;
  return out;
}

template <class Id>
Buffer<u32> order_by_source(Csc<Id> graph, int threads) {
  Buffer<u32> order(graph.num_edges);
  parallel_ranges(threads, graph.num_nodes, 1024, [&](i64 begin, i64 end) {
    for (i64 node = begin; node < end; ++node) {
      const Row row = graph.row(node);
      if (row.size > INT_MAX) throw BadData("A pair's history needs fewer than 2^31 in-edges per node.");
      u32* offsets = order.data() + row.begin;
      const Id* sources = graph.indices + row.begin;
      std::iota(offsets, offsets + row.size, 0u);
      std::sort(offsets, offsets + row.size,
                [=](u32 a, u32 b) { return std::pair(sources[a], a) < std::pair(sources[b], b); });
    }
  });
  return order;
}

template <class Id>
Buffer<i64> pair_history(const SegmentedGraph<Id>& graph, const u32* by_source, TimedNodes<Id> dst, const Id* sources,
                         const u8* counted, int threads) {
  const i64 count = std::ssize(dst.nodes);
  Buffer<i64> out(2 * count);
  parallel_ranges(threads, count, 1024, [&](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) {
      const Row row = graph.csc.row(dst.nodes[i]);
      const auto source_at = [&](u32 offset) {
        check_range("the pair index's edge", offset, row.size);
        return graph.csc.indices[row.begin + offset];
      };
      const u32 *first = by_source + row.begin, *last = first + row.size;
      first = std::partition_point(first, last, [&](u32 offset) { return source_at(offset) < sources[i]; });
      i64 found = 0, latest = kTimeless;
      for (; first < last && source_at(*first) == sources[i]; ++first) {
        const i64 e = row.begin + *first, relation = graph.relations ? graph.relations[e] : 0;
        check_range("the graph's relation", relation, graph.num_relations);
        if (graph.times[e] >= dst.times[i] || !counted[relation] || !(graph.weights[e] > 0)) continue;
        ++found;
        latest = std::max(latest, graph.times[e]);
      }
      out[2 * i] = found;
      out[2 * i + 1] = found > 0 ? age_of(latest, dst.times[i]) : 0;
    }
  });
  return out;
}

#define DISTGNN_INSTANTIATE(Id)                                                                                     \
  template TimedTally tally_at(const SegmentedGraph<Id>&, TimedNodes<Id>, TallyInputs, int);                        \
  template TimedRelabelled<Id> relabel_timed(TimedNodes<Id>, std::span<const Id>, std::span<const i64>, const i64*, \
                                             i64);                                                                  \
  template Buffer<u32> order_by_source(Csc<Id>, int);                                                               \
  template Buffer<i64> pair_history(const SegmentedGraph<Id>&, const u32*, TimedNodes<Id>, const Id*, const u8*, int);
DISTGNN_INSTANTIATE(i32)
DISTGNN_INSTANTIATE(i64)

}  // namespace distgnn
