// Finds the segments of a group of nodes. Cache misses dominate, so the group goes through stages, each of which
// prefetches for the next, and its binary searches advance together.
#pragma once

#include <climits>
#include <vector>

#include "sampling/segments.h"

namespace distgnn {

constexpr i64 kGroupNodes = 128;

[[noreturn]] __attribute__((noinline, cold)) inline void throw_unsorted() {
  throw BadData("A node's in-edges are not in order of relation and time. Build the graph with Graph.from_edges.");
}

struct Segment {
  i64 begin, end;  // positions
  i64 place;       // of its node, among those asked for
  i32 relation;
  bool has_stale;  // timeless edges come first, so edges too old for the window lie between them and the recent ones
};

template <class Id>
class SegmentFinder {
 public:
  SegmentFinder(const SegmentedGraph<Id>& graph, TimedNodes<Id> asked) : graph_(graph), asked_(asked) {}

  // The segments of the nodes at places [first, last), by place and relation. Some may be empty.
  std::span<const Segment> find(i64 first, i64 last, bool reads_sources) {
    num_segments_ = 0;
    for (i64 place = first; place < last; ++place) {
      prefetch_ahead(place, reads_sources);
      split_by_relation(place);
    }
    if (graph_.times) cut_at_time();
    if (graph_.times && graph_.window > 0) cut_to_window();
    return {segments_.data(), static_cast<size_t>(num_segments_)};
  }

  // Whether the edge at this position of the segment is within the window.
  bool is_recent(const Segment& segment, i64 position) const {
    if (!segment.has_stale) return true;
    const i64 time = graph_.times[position];
    return time == kTimeless || time >= window_start(segment);
  }

 private:
  // Ranges up to this long are counted through rather than halved.
  static constexpr i64 kShortRange = 8;

  // Narrows [low, low + size) down to the first position whose time is at least `bound`, and writes that to `result`.
  struct Search {
    i64 low, size, bound;
    i64* result;
  };

  const Stretch* stretch_of(i64 node) const {
    for (const Stretch& stretch : graph_.stretches) {
      if (node >= stretch.first && node < stretch.last) return &stretch;
    }
    return nullptr;
  }

  // Asks for the offsets of a node far ahead, and for the edges of a nearer one, whose offsets have arrived by now.
  void prefetch_ahead(i64 place, bool reads_sources) const {
    constexpr i64 kAhead = 12;
    const Id* nodes = asked_.nodes.data();
    const i64 count = std::ssize(asked_.nodes);
    if (place + 2 * kAhead < count && !stretch_of(nodes[place + 2 * kAhead])) {
      prefetch(graph_.csc.indptr, nodes[place + 2 * kAhead]);
    }
    if (place + kAhead >= count) return;
    const i64 node = nodes[place + kAhead];
    const Stretch* stretch = stretch_of(node);
    const Row row = stretch ? stretch->row(node) : graph_.csc.row(node);
    const i64 back = row.begin + row.size - 1;
    if (graph_.relations && !stretch) prefetch(graph_.relations, row.begin), prefetch(graph_.relations, back);
    if (row.size > kShortRange) return;
    if (graph_.times) prefetch(graph_.times, row.begin), prefetch(graph_.times, back);
    if (reads_sources) prefetch(graph_.csc.indices, row.begin);
  }

  void split_by_relation(i64 place) {
    const i32* relations = graph_.relations;
    const i64 node = asked_.nodes[place];
    // Any row of a stretch splits like its first, which stays in the cache.
    const Stretch* stretch = stretch_of(node);
    const Row row = stretch ? stretch->first_row : graph_.csc.row(node);
    const i64 shift = stretch ? stretch->row(node).begin - row.begin : 0;
    const i64 row_end = row.begin + row.size;
    i64 count = num_segments_;
    for (i64 begin = row.begin; begin < row_end;) {
      const i32 relation = relations ? relations[begin] : 0;
      check_range("the graph's relation", relation, graph_.num_relations);
      const i64 end = relations ? end_of_relation(begin, row_end) : row_end;
      if (end < row_end && relations[end] < relation) [[unlikely]] throw_unsorted();
      segments_.reserve(count + 1, count)[count] = {begin + shift, end + shift, place, relation, false};
      ++count;
      begin = end;
    }
    num_segments_ = count;
  }

  // Gallops, so a relation costs the logarithm of its own length, however long the row is.
  i64 end_of_relation(i64 begin, i64 row_end) const {
    const i32* relations = graph_.relations;
    const i32 relation = relations[begin];
    if (relations[row_end - 1] == relation) return row_end;
    i64 inside = begin, outside = begin + 1;
    for (i64 step = 1; relations[outside] == relation && outside < row_end - 1; step *= 2) {
      inside = outside;
      outside = std::min(outside + step, row_end - 1);
    }
    while (outside - inside > 1) {
      const i64 middle = inside + (outside - inside) / 2;
      (relations[middle] == relation ? inside : outside) = middle;
    }
    return outside;
  }

  void cut_at_time() {
    for (i64 s = 0; s < num_segments_; ++s) {
      Segment& segment = segments_[s];
      start({segment.begin, segment.end - segment.begin, asked_.times[segment.place], &segment.end});
    }
    finish_searches();
  }

  void cut_to_window() {
    for (i64 s = 0; s < num_segments_; ++s) {
      Segment& segment = segments_[s];
      if (segment.begin == segment.end) continue;
      if (graph_.times[segment.begin] == kTimeless) {
        segment.has_stale = graph_.times[segment.end - 1] != kTimeless;
      } else {
        start({segment.begin, segment.end - segment.begin, window_start(segment), &segment.begin});
      }
    }
    finish_searches();
  }

  i64 window_start(const Segment& segment) const {
    i64 start;
    return __builtin_sub_overflow(asked_.times[segment.place], graph_.window, &start) ? kTimeless : start;
  }

  void start(Search search) {
    if (search.size <= kShortRange) return count_through(search);
    prefetch(graph_.times, search.low + search.size / 2 - 1);
    searches_.push_back(search);
  }

  void count_through(const Search& search) const {
    const i64* times = graph_.times + search.low;
    i64 below = 0;
#pragma GCC unroll 1
    for (i64 i = 0; i < search.size; ++i) below += times[i] < search.bound;
    *search.result = search.low + below;
  }

  // Each round halves every range without a branch on the outcome, and prefetches the next round's probes.
  void finish_searches() {
    const i64* times = graph_.times;
    for (i64 active = std::ssize(searches_); active > 0;) {
      i64 kept = 0;
      for (i64 i = 0; i < active; ++i) {
        Search search = searches_[i];
        const i64 half = search.size / 2;
        if (half == 0) {
          *search.result = search.low + (times[search.low] < search.bound);
          continue;
        }
        search.low += half & -i64{times[search.low + half - 1] < search.bound};
        search.size -= half;
        prefetch(times, search.low + search.size / 2 - 1);
        searches_[kept++] = search;
      }
      active = kept;
    }
    searches_.clear();
  }

  const SegmentedGraph<Id> graph_;
  const TimedNodes<Id> asked_;
  Buffer<Segment> segments_;
  i64 num_segments_ = 0;
  std::vector<Search> searches_;
};

// How many edges in [begin, end) are eligible.
inline i64 count_eligible(Weights weights, i64 begin, i64 end) {
  if (!weights) return end - begin;
  i64 count = 0;
  if (!weights.prob) {
    for (i64 e = begin; e < end; ++e) count += weights.mask[e] != 0;
  } else if (!weights.mask) {
    for (i64 e = begin; e < end; ++e) count += weights.prob[e] > 0;
  } else {
    for (i64 e = begin; e < end; ++e) count += (weights.prob[e] > 0) & (weights.mask[e] != 0);
  }
  return count;
}

inline i32 saturated(i64 count) { return static_cast<i32>(std::min<i64>(count, INT_MAX)); }

// How many of `count` nodes a task takes: enough tasks to even out the threads' work, but no tiny ones.
inline i64 task_size(i64 count, int threads) {
  return std::clamp<i64>(count / (8 * threads), 32, 16 * kGroupNodes);
}

}  // namespace distgnn
