// Runs a pick whose counts follow from the sizes of its rows. A first pass finds the rows, and so each chunk's place
// in the hop. The second then writes there, which saves the copies that collect_hop() makes.
#pragma once

#include "sampling/hop.h"

namespace distgnn {

// Room for one chunk's positions. The usual sizes are on the stack, which stays in its core's cache.
class Positions {
 public:
  explicit Positions(i64 size) {
    if (size > std::ssize(few_)) many_ = Buffer<i64>(size);
  }
  i64* data() { return many_ ? many_.data() : few_; }

 private:
  i64 few_[16 * kChunkNodes];
  Buffer<i64> many_;
};

template <class Id>
struct SizedChunk {
  std::span<const Id> nodes;
  const Row* rows;
  const i64* ends;  // per node, the number of picks up to and with its own
  i64 size;
  i64* edges;  // has room for kSparePicks more
  Id* sources;
  float* weights;  // null unless wanted
};

constexpr i64 kSparePicks = 32;

// load_rows(nodes, rows) finds some nodes' rows, and count(row) is the number of picks in one.
// pick(chunk) sets the chunk's edges, sources and weights.
template <class Id, class LoadRows, class Count, class Pick>
Hop<Id> collect_sized_hop(const HopRequest<Id>& request, bool weighted, const LoadRows& load_rows, const Count& count,
                          const Pick& pick) {
  const i64 num_nodes = std::ssize(request.nodes), grain = chunk_nodes(request);
  const int threads = num_nodes > kChunkNodes ? request.threads : 1;
  Buffer<Row> rows(num_nodes);
  std::vector<i64> starts((num_nodes + grain - 1) / grain + 1);
  parallel_ranges(threads, num_nodes, grain, [&](i64 begin, i64 end) {
    load_rows(request.nodes.subspan(begin, end - begin), &rows[begin]);
    i64 size = 0;
    for (i64 i = begin; i < end; ++i) size += count(rows[i]);
    starts[begin / grain + 1] = size;
  });
  for (i64 c = 1; c < std::ssize(starts); ++c) check_block_size(starts[c] += starts[c - 1]);

  Hop<Id> hop;
  hop.indptr = Buffer<i64>(num_nodes + 1);
  hop.indptr[0] = 0;
  hop.sources = Buffer<Id>(starts.back());
  if (request.want_edges) hop.edges = Buffer<i64>(starts.back());
  if (weighted) hop.weights = Buffer<float>(starts.back());
  parallel_ranges(request.threads, num_nodes, grain, [&](i64 begin, i64 end) {
    const i64 start = starts[begin / grain];
    i64 ends[kChunkNodes], size = 0;
    for (i64 i = begin; i < end; ++i) {
      ends[i - begin] = size += count(rows[i]);
      hop.indptr[i + 1] = start + size;
    }
    Positions edges(size + kSparePicks);
    const SizedChunk<Id> chunk{.nodes = request.nodes.subspan(begin, end - begin),
                               .rows = &rows[begin],
                               .ends = ends,
                               .size = size,
                               .edges = edges.data(),
                               .sources = hop.sources.data() + start,
                               .weights = weighted ? hop.weights.data() + start : nullptr};
    pick(chunk);
    if (request.want_edges) std::copy_n(chunk.edges, size, hop.edges.data() + start);
  });
  return hop;
}

}  // namespace distgnn
