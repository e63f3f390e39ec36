// Sampling with relations and times. A row is sorted by relation and then by time, so what a node sees of one relation
// at one time is a range of its row: a segment. Nothing here reads an edge that lies after a segment, but to find
// where that ends, so no result depends on later edges.
#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "sampling/sampling.h"

namespace distgnn {

// An edge of this time has always been there: it lies in every window.
constexpr i64 kTimeless = std::numeric_limits<i64>::min();
constexpr i64 kOldest = std::numeric_limits<i64>::max();

// `earlier` is below `now`. An age too large for 64 bits is kOldest.
inline i64 age_of(i64 earlier, i64 now) {
  i64 age;
  return earlier == kTimeless || __builtin_sub_overflow(now, earlier, &age) ? kOldest : age;
}

// Nodes [first, last), whose rows all have the same relations in the same places, as a table's rows have one edge for
// each foreign key. Finding their segments reads neither offsets nor relations, which halves the cache misses.
struct Stretch {
  i64 first, last;
  Row first_row;

  Row row(i64 node) const { return {first_row.begin + (node - first) * first_row.size, first_row.size}; }
};

// The first and last of each of the graph's few longest stretches. `relations` may be null.
template <class Id>
Buffer<i64> find_stretches(Csc<Id> graph, const i32* relations);

template <class Id>
struct SegmentedGraph {
  Csc<Id> csc;
  Weights weights;
  const i32* relations;  // null if there is one
  i64 num_relations;
  const i64* times;  // null in an untimed graph
  i64 window;        // the greatest age of an edge that is seen, or 0 for any
  std::vector<Stretch> stretches;
};

// Rows of a graph, and if that has times, the time at which each is seen.
template <class Id>
struct TimedNodes {
  std::span<const Id> nodes;
  const i64* times;
};

// Node i must not pick the sources in row rows[i] of `sources`, which is sorted. A row of -1 bans none.
template <class Id>
struct Bans {
  const i64* rows = nullptr;
  Csc<Id> sources{};
};

struct LaborRule {
  LaborKey key;
  int iterations;  // above 0, the nodes share their importances, so they must all have one time
  bool fixed_fanout;
};

// How each segment's edges are picked: the latest, or else by LABOR, or else by neighbor sampling.
struct SegmentRule {
  i64 fanout;  // -1 for all
  bool latest;
  std::optional<LaborRule> labor;
  u64 key;
  bool replace;
  bool want_edges, want_weights;  // as in HopRequest
};

// A hop with Block's further per-entry arrays, of which those that the graph lacks are null.
template <class Id>
struct SegmentHop : Hop<Id> {
  Buffer<i32> relations;
  Buffer<i64> ages;
  Buffer<i32> counts;
};

template <class Id>
SegmentHop<Id> pick_segments(const SegmentedGraph<Id>& graph, TimedNodes<Id> asked, Bans<Id> bans,
                             const SegmentRule& rule, int threads);

// What Block's per-node arrays need besides the graph. With neither, there are only degrees.
struct TallyInputs {
  const float* values32 = nullptr;
  const double* values64 = nullptr;
  const u8* has_loop = nullptr;  // per row, whether it has a self-loop at any time
};

struct TimedTally {
  Buffer<i32> degrees;
  Buffer<double> weighted_degrees, loop_values;
};

template <class Id>
TimedTally tally_at(const SegmentedGraph<Id>& graph, TimedNodes<Id> asked, TallyInputs inputs, int threads);

template <class Id>
struct TimedRelabelled : Relabelled<Id> {
  Buffer<i64> times;
};

// `relabel` by (node, time). `hop` has a row for each known node, whose sources take its time. New nodes are numbered
// by time, and then as they are first seen.
template <class Id>
TimedRelabelled<Id> relabel_timed(TimedNodes<Id> known, Csc<Id> hop, i64 num_nodes, int threads);

// Per position, an offset in its row, such that each row is listed by source.
template <class Id>
Buffer<u32> order_by_source(Csc<Id> graph, int threads);

// For each i, two numbers: how many eligible edges sources[i] -> dst.nodes[i] are before dst.times[i], and the age of
// the latest, or 0. `counted` has a flag for each relation.
template <class Id>
Buffer<i64> pair_history(const SegmentedGraph<Id>& graph, const u32* by_source, TimedNodes<Id> dst, const Id* sources,
                         const u8* counted, int threads);

}  // namespace distgnn
