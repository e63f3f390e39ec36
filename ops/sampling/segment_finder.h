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
    load_rows(first, last, reads_sources);
    split_by_relation(first);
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

  void load_rows(i64 first, i64 last, bool reads_sources) {
    const Csc<Id> csc = graph_.csc;
    const Id* nodes = asked_.nodes.data();
    const i32* relations = graph_.relations;
    const i64* times = graph_.times;
    const i64 count = std::ssize(asked_.nodes);
    constexpr i64 kAhead = 16;
    rows_.resize(last - first);
    for (i64 place = first; place < last; ++place) {
      if (place + kAhead < count) prefetch(csc.indptr, nodes[place + kAhead]);
      const Row row = rows_[place - first] = csc.row(nodes[place]);
      const i64 back = row.begin + row.size - 1;
      if (relations) prefetch(relations, row.begin), prefetch(relations, back);
      if (row.size > kShortRange) continue;
      if (times) prefetch(times, row.begin), prefetch(times, back);
      if (reads_sources) prefetch(csc.indices, row.begin);
    }
  }

  void split_by_relation(i64 first) {
    const i32* relations = graph_.relations;
    i64 count = 0;
    for (i64 i = 0; i < std::ssize(rows_); ++i) {
      const i64 row_end = rows_[i].begin + rows_[i].size;
      for (i64 begin = rows_[i].begin; begin < row_end;) {
        const i32 relation = relations ? relations[begin] : 0;
        check_range("the graph's relation", relation, graph_.num_relations);
        const i64 end = relations ? end_of_relation(begin, row_end) : row_end;
        if (end < row_end && relations[end] < relation) [[unlikely]] throw_unsorted();
        segments_.reserve(count + 1, count)[count] = {begin, end, first + i, relation, false};
        ++count;
        begin = end;
      }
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
  std::vector<Row> rows_;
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
