// What a timed batch needs besides its picks: its numbering, its degrees, and the history of its pairs.
#include <bit>
#include <cstring>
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

namespace {

// Rows [begin, end) have one time.
struct RowRange {
  i64 time, begin, end;
};

// All the rows of one time. Its new nodes wait in a scratch array, from `scratch` on, until all times are counted.
struct Moment {
  std::span<const RowRange> ranges;
  i64 num_rows, num_entries, scratch, num_new, first_new;
};

// Each hop's new nodes are numbered time by time, so the ranges are few. They come back in order of time.
std::vector<RowRange> ranges_of(const i64* times, i64 count) {
  std::vector<RowRange> ranges;
  for (i64 begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && times[end] == times[begin]) ++end;
    ranges.push_back({times[begin], begin, end});
  }
  std::ranges::sort(ranges, {}, [](const RowRange& range) { return std::pair(range.time, range.begin); });
  return ranges;
}

std::vector<Moment> moments_of(std::span<const RowRange> ranges, const i64* indptr) {
  std::vector<Moment> moments;
  i64 scratch = 0;
  for (size_t first = 0, last = 0; first < ranges.size(); first = last) {
    Moment moment{{}, 0, 0, scratch, 0, 0};
    for (; last < ranges.size() && ranges[last].time == ranges[first].time; ++last) {
      moment.num_rows += ranges[last].end - ranges[last].begin;
      moment.num_entries += indptr[ranges[last].end] - indptr[ranges[last].begin];
    }
    moment.ranges = ranges.subspan(first, last - first);
    scratch += moment.num_entries;
    moments.push_back(moment);
  }
  return moments;
}

// An open-addressed table from the nodes of one time to their places. It is at most half full.
template <class Id>
class PlaceTable {
 public:
  void clear(i64 most_nodes) {
    const u64 capacity = std::bit_ceil(static_cast<u64>(2 * most_nodes + 2));
    mask_ = capacity - 1;
    shift_ = 64 - std::countr_zero(capacity);
    std::memset(slots_.reserve(static_cast<i64>(capacity)), 0xff, capacity * sizeof(Slot));
  }

  void expect(Id node) const { prefetch(slots_.data(), home(node)); }

  // The node's place. If it has none yet, it gets `next`.
  i32 place_of(Id node, i32 next) {
    Slot* slots = slots_.data();
    u64 slot = home(node);
    while ((slots[slot].node != node) & (slots[slot].node >= 0)) slot = (slot + 1) & mask_;
    const i32 place = static_cast<i32>(std::min<u32>(slots[slot].place, next));  // an empty slot's is the highest
    slots[slot] = {node, static_cast<u32>(place)};
    return place;
  }

 private:
  struct Slot {
    Id node;
    u32 place;
  };

  u64 home(Id node) const { return static_cast<u64>(node) * 0x9e3779b97f4a7c15ull >> shift_; }

  Buffer<Slot> slots_;
  u64 mask_ = 0;
  int shift_ = 0;
};

// Numbers a moment's new nodes as if they came straight after the known ones.
template <class Id>
void number_moment(Moment& moment, std::span<const Id> known, Csc<Id> hop, i64 num_nodes, PlaceTable<Id>& table,
                   Id* new_nodes, i32* indices) {
  constexpr i64 kAhead = 12;
  table.clear(std::min(moment.num_rows + moment.num_entries, num_nodes));
  for (const RowRange& range : moment.ranges) {
    for (i64 row = range.begin; row < range.end; ++row) {
      check_range("node id", known[row], num_nodes);
      table.place_of(known[row], static_cast<i32>(row));
    }
  }
  const i32 num_known = static_cast<i32>(known.size());
  i32 num_new = 0;
  for (const RowRange& range : moment.ranges) {
    for (i64 e = hop.indptr[range.begin], end = hop.indptr[range.end]; e < end; ++e) {
      const Id node = hop.indices[e];
      check_range("node id", node, num_nodes);
      table.expect(hop.indices[std::min(e + kAhead, end - 1)]);
      const i32 place = indices[e] = table.place_of(node, num_known + num_new);
      new_nodes[num_new] = node;
      num_new += place == num_known + num_new;
    }
  }
  moment.num_new = num_new;
}

}  // namespace

// Nodes of different times never meet, so each time has a small table of its own, which stays in the cache.
template <class Id>
TimedRelabelled<Id> relabel_timed(TimedNodes<Id> known, Csc<Id> hop, i64 num_nodes, int threads) {
  const i64 num_known = std::ssize(known.nodes);
  check_block_size(num_known + hop.num_edges);
  const std::vector<RowRange> ranges = ranges_of(known.times, num_known);
  for (const RowRange& range : ranges) {
    check_range("the hop's offset", hop.indptr[range.end], hop.num_edges + 1);
    check_range("the hop's offset", hop.indptr[range.begin], hop.indptr[range.end] + 1);
  }
  std::vector<Moment> moments = moments_of(ranges, hop.indptr);
  const i64 grain = std::ssize(moments) / (8 * threads) + 1;

  TimedRelabelled<Id> out;
  out.indices = Buffer<i32>(hop.num_edges);
  i32* indices = out.indices.data();
  Buffer<Id> scratch(hop.num_edges);
  parallel_ranges(threads, std::ssize(moments), grain, [&](i64 begin, i64 end) {
    PlaceTable<Id> table;
    for (i64 m = begin; m < end; ++m) {
      number_moment(moments[m], known.nodes, hop, num_nodes, table, scratch.data() + moments[m].scratch, indices);
    }
  });

  i64 count = num_known;
  for (Moment& moment : moments) moment.first_new = std::exchange(count, count + moment.num_new);
  out.nodes = Buffer<Id>(count);
  out.times = Buffer<i64>(count);
  parallel_ranges(threads, std::ssize(moments), grain, [&](i64 begin, i64 end) {
    for (const Moment& moment : std::span(moments).subspan(begin, end - begin)) {
      const i64 time = moment.ranges[0].time;
      std::copy_n(scratch.data() + moment.scratch, moment.num_new, out.nodes.data() + moment.first_new);
      std::fill_n(out.times.data() + moment.first_new, moment.num_new, time);
      const i32 first = static_cast<i32>(num_known), shift = static_cast<i32>(moment.first_new - num_known);
      for (const RowRange& range : moment.ranges) {
        std::copy_n(known.nodes.data() + range.begin, range.end - range.begin, out.nodes.data() + range.begin);
        std::fill_n(out.times.data() + range.begin, range.end - range.begin, time);
        for (i64 e = hop.indptr[range.begin], last = hop.indptr[range.end]; e < last; ++e) {
          indices[e] += indices[e] >= first ? shift : 0;
        }
      }
    }
  });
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
  template TimedRelabelled<Id> relabel_timed(TimedNodes<Id>, Csc<Id>, i64, int);                                    \
  template Buffer<u32> order_by_source(Csc<Id>, int);                                                               \
  template Buffer<i64> pair_history(const SegmentedGraph<Id>&, const u32*, TimedNodes<Id>, const Id*, const u8*, int);
DISTGNN_INSTANTIATE(i32)
DISTGNN_INSTANTIATE(i64)

}  // namespace distgnn
