// Sampling is a pick, one hop in global ids, and then a relabel. Results do not depend on `threads`.
#pragma once

#include "common/buffer.h"
#include "graph/csc.h"
#include "sampling/rules.h"

namespace distgnn {

template <class Id>
struct HopRequest {
  Csc<Id> graph;
  Weights weights;
  std::span<const Id> nodes;
  i64 fanout;  // -1 for all
  bool want_edges;
  bool want_weights;  // Hop's weights for a pick of fixed fanout; LABOR's other picks always have them
  int threads;
};

// The picked in-edges of each node asked for, as a CSR.
template <class Id>
struct Hop {
  Buffer<i64> indptr;
  Buffer<Id> sources;
  Buffer<i64> edges;      // positions in the graph's edge arrays, if wanted
  Buffer<float> weights;  // Block's edge_weights
};

// A node's eligible edges have the slots starts[node] ... + counts[node], in row order. A slot is `stride` words:
// its edge's source (or, with `offsets`, its offset in the row), from a stride of 2 an alias word, and with a stride
// of 3 its edge's weight. Without that, weights are read from the graph: by offset, or else by slot, which then must be
// the edge's position.
struct EdgeIndex {
  const i64* starts;
  const i32* counts;
  u32* words;
  i64 num_slots;
  int stride;
  bool offsets;
  double* totals;  // per node, the sum of its weights; null with a stride of 1

  Row row(i64 node) const {
    const Row slots{starts[node], counts[node]};
    check_range("the sampling index's offset", slots.begin, num_slots + 1);
    check_range("the sampling index's count", slots.size, num_slots - slots.begin + 1);
    return slots;
  }
};

// Writes index.words and index.totals.
template <class Id>
void fill_index(Csc<Id> graph, Weights weights, const EdgeIndex& index, int threads);

// With weights, this uses `index`, or the quickselect pick if that is null.
template <class Id>
Hop<Id> pick_neighbors(const HopRequest<Id>& request, u64 key, bool replace, const EdgeIndex* index);

template <class Id>
Hop<Id> pick_labor(const HopRequest<Id>& request, LaborKey key, int iterations, bool fixed_fanout);

template <class Id>
struct Relabelled {
  Buffer<Id> nodes;     // `known`, then the other ids in first-seen order
  Buffer<i32> indices;  // each of `ids` as a position in `nodes`
};

// `known` has no repeats. Ids are below num_nodes.
template <class Id>
Relabelled<Id> relabel(std::span<const Id> known, std::span<const Id> ids, i64 num_nodes, int threads);

}  // namespace distgnn
