// Picks from each segment apart. Uniform and latest picks are made here. For weighted ones and LABOR's, the segments
// are handed to the plain picks as the rows of a graph, which makes their estimates hold for each relation.
#include "sampling/hop.h"
#include "sampling/segment_finder.h"
#include "sampling/slot_set.h"

namespace distgnn {
namespace {

// An entry as picked. Its source and age are read afterwards, in a loop that can prefetch them.
struct Entry {
  i64 position, time;
  i32 relation, count;
};

// One task's part of the hop. Its `indptr` is unused.
template <class Id>
struct Part : SegmentHop<Id> {
  i64 size = 0;
};

template <class Id>
class SegmentPick {
 public:
  SegmentPick(const SegmentedGraph<Id>& graph, TimedNodes<Id> asked, Bans<Id> bans, const SegmentRule& rule)
      : graph_(graph), asked_(asked), bans_(bans), rule_(rule), finder_(graph, asked) {}

  // Appends the picks of the nodes at places [first, last) to `part`, and adds each node's count to sizes[place].
  void pick_group(i64 first, i64 last, int threads, i64* sizes, Part<Id>& part) {
    const auto segments = finder_.find(first, last, true);
    sizes_ = sizes;
    num_entries_ = 0;
    if (!rule_.latest && (rule_.labor || graph_.weights.prob)) {
      pick_as_rows(segments, threads);
    } else {
      pick_slots(segments);
    }
    append_entries(part);
  }

  static bool gives_weights(const SegmentRule& rule) {
    return rule.want_weights || (rule.labor && !rule.latest && !rule.labor->fixed_fanout);
  }

 private:
  // Later edges move no part of this.
  u64 key_of(const Segment& segment) const {
    const u64 node_key = draw64(rule_.key, graph_.csc.id_of(asked_.nodes[segment.place]));
    return draw64(draw64(node_key, asked_.times ? asked_.times[segment.place] : 0), segment.relation);
  }

  // Whether some of its edges are out for another reason than their weight.
  bool has_gaps(const Segment& segment) const {
    return segment.has_stale || (bans_.rows && bans_.rows[segment.place] >= 0);
  }

  // Writes the positions of the segment's eligible edges, and returns their count.
  i64 list_eligible(const Segment& segment, i64* out) const {
    std::span<const Id> banned;
    if (bans_.rows && bans_.rows[segment.place] >= 0) {
      const Row row = bans_.sources.row(bans_.rows[segment.place]);
      banned = {bans_.sources.indices + row.begin, static_cast<size_t>(row.size)};
    }
    const Weights weights = graph_.weights;
    i64 count = 0;
    for (i64 e = segment.begin; e < segment.end; ++e) {
      out[count] = e;
      const bool is_banned = !banned.empty() && std::binary_search(banned.begin(), banned.end(), graph_.csc.indices[e]);
      count += (weights[e] > 0) & finder_.is_recent(segment, e) & !is_banned;
    }
    return count;
  }

  // Adds `count` entries of a segment that has `eligible` edges, at position_of(0), position_of(1) and so on.
  template <class Position>
  void add_entries(const Segment& segment, i64 eligible, i64 count, const Position& position_of) {
    const i64 before = num_entries_;
    Entry* entries = entries_.reserve(before + count, before) + before;
    Entry entry{0, asked_.times ? asked_.times[segment.place] : 0, segment.relation, saturated(eligible)};
    for (i64 i = 0; i < count; ++i) {
      entry.position = position_of(i);
      entries[i] = entry;
    }
    num_entries_ = before + count;
    sizes_[segment.place] += count;
  }

  void pick_slots(std::span<const Segment> segments) {
    const bool has_weights = static_cast<bool>(graph_.weights);
    for (const Segment& segment : segments) {
      if (!has_weights && !has_gaps(segment)) [[likely]] {
        pick_among(segment, segment.end - segment.begin, [begin = segment.begin](i64 slot) { return begin + slot; });
        continue;
      }
      i64* listed = listed_.reserve(segment.end - segment.begin);
      const i64 before = num_entries_;
      pick_among(segment, list_eligible(segment, listed), [=](i64 slot) { return listed[slot]; });
      if (rule_.want_weights) share_weights(before);
    }
  }

  // Picks the latest of `eligible` edges, or uniform ones. They are at position_of(slot), in order of time.
  template <class Position>
  void pick_among(const Segment& segment, i64 eligible, const Position& position_of) {
    const i64 fanout = rule_.fanout;
    if (keeps_every_edge(eligible, fanout, rule_.replace && !rule_.latest)) {
      return add_entries(segment, eligible, eligible, position_of);
    }
    if (rule_.latest) {
      return add_entries(segment, eligible, fanout, [&](i64 i) { return position_of(eligible - fanout + i); });
    }
    check_block_size(num_entries_ + fanout);
    const u64 key = key_of(segment);
    if (rule_.replace) {
      return add_entries(segment, eligible, fanout, [&](i64 i) { return position_of(draw_below(key, i, eligible)); });
    }
    i64* slots = slots_.reserve(fanout);
    SlotSet picked(eligible, slots);
    pick_distinct(key, eligible, fanout, picked);
    add_entries(segment, eligible, fanout, [&](i64 i) { return position_of(slots[i]); });
  }

  // The latest edges are all the neighbourhood that there is, so each counts by its share of their weight.
  void share_weights(i64 first) {
    float* shares = weights_.reserve(num_entries_, first);
    double total = 0;
    for (i64 e = first; e < num_entries_; ++e) total += graph_.weights[entries_[e].position];
    for (i64 e = first; e < num_entries_; ++e) shares[e] = share_of(graph_.weights[entries_[e].position], total);
  }

  // The segments' edges end to end, without the gaps.
  struct Copy {
    std::vector<i64> positions;
    std::vector<Id> sources;
    std::vector<float> prob;
    std::vector<u8> mask;
  };

  Copy copy_without_gaps(std::span<const Segment> segments, std::vector<i64>& bounds) {
    Copy copy;
    for (i64 s = 0; s < std::ssize(segments); ++s) {
      const Segment& segment = segments[s];
      bounds[2 * s] = std::ssize(copy.positions);
      if (has_gaps(segment)) {
        i64* listed = listed_.reserve(segment.end - segment.begin);
        copy.positions.insert(copy.positions.end(), listed, listed + list_eligible(segment, listed));
      } else {  // its ineligible edges stay, since draws go by offset and must not depend on the other segments
        for (i64 e = segment.begin; e < segment.end; ++e) copy.positions.push_back(e);
      }
      bounds[2 * s + 1] = std::ssize(copy.positions);
    }
    for (const i64 e : copy.positions) {
      copy.sources.push_back(graph_.csc.indices[e]);
      if (graph_.weights.prob) copy.prob.push_back(graph_.weights.prob[e]);
      if (graph_.weights.mask) copy.mask.push_back(graph_.weights.mask[e]);
    }
    return copy;
  }

  // Segment s is row 2s of the graph that the plain pick sees, with its key as its id. Odd rows are never read.
  void pick_as_rows(std::span<const Segment> segments, int threads) {
    const i64 count = std::ssize(segments);
    check_block_size(2 * count);
    std::vector<i64> bounds(2 * count + 1);
    std::vector<Id> rows(count), ids(2 * count);
    bool any_gaps = false;
    for (i64 s = 0; s < count; ++s) {
      bounds[2 * s] = segments[s].begin;
      bounds[2 * s + 1] = segments[s].end;
      rows[s] = static_cast<Id>(2 * s);
      ids[2 * s] = static_cast<Id>(key_of(segments[s]) >> 33);
      any_gaps |= has_gaps(segments[s]);
    }
    Csc<Id> csc{bounds.data(), graph_.csc.indices, 2 * count, graph_.csc.num_edges, ids.data()};
    Weights weights = graph_.weights;
    Copy copy;
    if (any_gaps) {
      copy = copy_without_gaps(segments, bounds);
      csc.indices = copy.sources.data();
      csc.num_edges = std::ssize(copy.sources);
      weights = {weights.prob ? copy.prob.data() : nullptr, weights.mask ? copy.mask.data() : nullptr};
    }
    if (count == 0 || csc.num_edges == 0) return;

    const HopRequest<Id> request{csc, weights, rows, rule_.fanout, true, rule_.want_weights, threads};
    const auto& labor = rule_.labor;
    Hop<Id> hop = labor ? pick_labor(request, labor->key, labor->iterations, labor->fixed_fanout)
                        : pick_neighbors(request, rule_.key, rule_.replace, nullptr);
    for (i64 s = 0; s < count; ++s) {
      const i64* picks = hop.edges.data() + hop.indptr[s];
      const i64 eligible = count_eligible(weights, bounds[2 * s], bounds[2 * s + 1]);
      add_entries(segments[s], eligible, hop.indptr[s + 1] - hop.indptr[s],
                  [&](i64 i) { return any_gaps ? copy.positions[picks[i]] : picks[i]; });
    }
    weights_ = std::move(hop.weights);
  }

  void append_entries(Part<Id>& part) const {
    const i64 before = part.size, count = num_entries_;
    check_block_size(before + count);
    const auto room = [=](auto& buffer) { return buffer.reserve(before + count, before) + before; };
    Id* sources = room(part.sources);
    i32* relations = room(part.relations);
    i32* counts = room(part.counts);
    i64* ages = room(part.ages);
    const Entry* entries = entries_.data();
    const Id* indices = graph_.csc.indices;
    const i64* times = graph_.times;
    constexpr i64 kAhead = 24;
    bool saw_future = false;
    for (i64 e = 0; e < count; ++e) {
      const i64 ahead = entries[std::min(e + kAhead, count - 1)].position;
      const Entry entry = entries[e];
      prefetch(indices, ahead);
      sources[e] = indices[entry.position];
      relations[e] = entry.relation;
      counts[e] = entry.count;
      if (!times) continue;
      prefetch(times, ahead);
      saw_future |= times[entry.position] >= entry.time;
      ages[e] = age_of(times[entry.position], entry.time);
    }
    if (saw_future) throw_unsorted();
    if (rule_.want_edges) {
      i64* edges = room(part.edges);
      for (i64 e = 0; e < count; ++e) edges[e] = entries[e].position;
    }
    if (gives_weights(rule_)) std::copy_n(weights_.data(), count, room(part.weights));
    part.size += count;
  }

  const SegmentedGraph<Id> graph_;
  const TimedNodes<Id> asked_;
  const Bans<Id> bans_;
  const SegmentRule rule_;
  SegmentFinder<Id> finder_;
  i64* sizes_ = nullptr;
  Buffer<Entry> entries_;  // of the current group, as are `weights_`
  i64 num_entries_ = 0;
  Buffer<float> weights_;
  Buffer<i64> listed_, slots_;
};

template <class T>
void copy_if_wanted(const Buffer<T>& from, i64 count, const Buffer<T>& to, i64 start) {
  if (to) std::copy_n(from.data(), count, to.data() + start);
}

}  // namespace

template <class Id>
SegmentHop<Id> pick_segments(const SegmentedGraph<Id>& graph, TimedNodes<Id> asked, Bans<Id> bans,
                             const SegmentRule& rule, int threads) {
  const i64 count = std::ssize(asked.nodes);
  const bool together = rule.labor && rule.labor->iterations > 0;
  const i64 grain = together ? count + 1 : task_size(count, threads), group = together ? grain : kGroupNodes;
  SegmentHop<Id> hop;
  hop.indptr = Buffer<i64>(count + 1);
  std::fill_n(hop.indptr.data(), count + 1, 0);
  std::vector<Part<Id>> parts((count + grain - 1) / grain);
  parallel_ranges(threads, count, grain, [&](i64 begin, i64 end) {
    SegmentPick<Id> pick(graph, asked, bans, rule);
    Part<Id> part;
    for (i64 first = begin; first < end; first += group) {
      pick.pick_group(first, std::min(first + group, end), together ? threads : 1, hop.indptr.data() + 1, part);
    }
    parts[begin / grain] = std::move(part);
  });

  for (i64 i = 0; i < count; ++i) hop.indptr[i + 1] += hop.indptr[i];
  const i64 size = hop.indptr[count];
  check_block_size(size);
  hop.sources = Buffer<Id>(size);
  hop.counts = Buffer<i32>(size);
  if (graph.relations) hop.relations = Buffer<i32>(size);
  if (graph.times) hop.ages = Buffer<i64>(size);
  if (rule.want_edges) hop.edges = Buffer<i64>(size);
  if (SegmentPick<Id>::gives_weights(rule)) hop.weights = Buffer<float>(size);
  parallel_ranges(threads, std::ssize(parts), 4, [&](i64 begin, i64 end) {
    for (i64 p = begin; p < end; ++p) {
      const Part<Id> part = std::move(parts[p]);
      const i64 start = hop.indptr[p * grain];
      copy_if_wanted(part.sources, part.size, hop.sources, start);
      copy_if_wanted(part.counts, part.size, hop.counts, start);
      copy_if_wanted(part.relations, part.size, hop.relations, start);
      copy_if_wanted(part.ages, part.size, hop.ages, start);
      copy_if_wanted(part.edges, part.size, hop.edges, start);
      copy_if_wanted(part.weights, part.size, hop.weights, start);
    }
  });
  return hop;
}

template <class Id>
Buffer<i64> find_stretches(Csc<Id> graph, const i32* relations) {
  constexpr i64 kFewestNodes = 64;
  constexpr size_t kMost = 4;  // every node that is sampled is compared with each
  const auto are_alike = [=](Row a, Row b) {
    if (a.size != b.size) return false;
    return !relations || std::equal(relations + a.begin, relations + a.begin + a.size, relations + b.begin);
  };
  std::vector<Stretch> longest;
  for (i64 first = 0, last = 0; first < graph.num_nodes; first = last) {
    const Row first_row = graph.row(first);
    for (last = first + 1; last < graph.num_nodes && are_alike(first_row, graph.row(last));) ++last;
    if (last - first < kFewestNodes) continue;
    longest.push_back({first, last, first_row});
    std::ranges::sort(longest, {}, [](const Stretch& stretch) { return stretch.first - stretch.last; });
    if (longest.size() > kMost) longest.pop_back();
  }
  Buffer<i64> bounds(2 * std::ssize(longest));
  for (i64 i = 0; i < std::ssize(longest); ++i) {
    bounds[2 * i] = longest[i].first;
    bounds[2 * i + 1] = longest[i].last;
  }
  return bounds;
}

template Buffer<i64> find_stretches(Csc<i32>, const i32*);
template Buffer<i64> find_stretches(Csc<i64>, const i32*);
template SegmentHop<i32> pick_segments(const SegmentedGraph<i32>&, TimedNodes<i32>, Bans<i32>, const SegmentRule&, int);
template SegmentHop<i64> pick_segments(const SegmentedGraph<i64>&, TimedNodes<i64>, Bans<i64>, const SegmentRule&, int);

}  // namespace distgnn
