// Runs a pick over chunks of nodes in parallel and joins the results. Cache misses dominate, so a chunk goes
// through stages, each of which prefetches for the next: rows, then edge positions, then sources.
#pragma once

#include <climits>
#include <vector>

#include "common/isa.h"
#include "common/pool.h"
#include "common/prefetch.h"
#include "sampling/sampling.h"

namespace distgnn {

constexpr i64 kChunkNodes = 256;

// Compiles `work`, with all that it calls, once per instruction set.
#if defined(__x86_64__)
template <class Work>
__attribute__((target("avx2,bmi,bmi2,popcnt"), flatten)) void run_avx2(const Work& work) {
  work();
}
#endif

template <class Work>
void vectorised(const Work& work) {
#if defined(__x86_64__)
  if (active_isa() != Isa::portable) return run_avx2(work);
#endif
  work();
}

inline void check_block_size(i64 size) {
  if (size > INT_MAX) [[unlikely]] throw BadData("A block cannot hold 2^31 edges. Use fewer seeds or smaller fanouts.");
}

// Smaller chunks give each thread several where the nodes are few.
template <class Id>
i64 chunk_nodes(const HopRequest<Id>& request) {
  return std::clamp<i64>(std::ssize(request.nodes) / (16 * request.threads), 4, kChunkNodes);
}

template <class Id>
void find_rows(const Csc<Id>& graph, std::span<const Id> nodes, Row* rows) {
  for (const Id node : nodes) prefetch_far(graph.indptr, node), prefetch_far(graph.indptr + 1, node);
  for (i64 i = 0; i < std::ssize(nodes); ++i) rows[i] = graph.row(nodes[i]);
}

// One chunk's nodes, and the edges picked for them so far.
template <class Id>
struct Chunk {
  i64 first;  // its first node's place in the request
  std::span<const Id> nodes;
  i64* ends;  // per node, `size` after its picks
  i64 size = 0;
  Buffer<i64> edges;
  Buffer<float> weights;
  Buffer<Id> sources;

  // Where to write up to `count` further edges.
  i64* room(i64 count) {
    check_block_size(size + count);
    return edges.reserve(size + count, size) + size;
  }

  // Where to write the weights of up to `count` further edges.
  float* room_for_weights(i64 count) { return weights.reserve(size + count, size) + size; }

  void load_rows(const Csc<Id>& graph, Row* rows) const { find_rows(graph, nodes, rows); }

  void load_sources(const Csc<Id>& graph) {
    Id* out = sources.reserve(size);
    const i64* from = edges.data();
    for (i64 i = 0, count = size; i < count; ++i) out[i] = graph.indices[from[i]];
  }
};

// pick(chunk) sets the chunk's ends, size, edges and sources, and its weights if `weighted`.
template <class Id, class Pick>
Hop<Id> collect_hop(const HopRequest<Id>& request, bool weighted, const Pick& pick) {
  const i64 count = std::ssize(request.nodes), grain = chunk_nodes(request);
  Hop<Id> hop;
  hop.indptr = Buffer<i64>(count + 1);
  hop.indptr[0] = 0;
  std::vector<Chunk<Id>> chunks((count + grain - 1) / grain);
  parallel_ranges(request.threads, count, grain, [&](i64 begin, i64 end) {
    Chunk<Id> chunk{begin, request.nodes.subspan(begin, end - begin), &hop.indptr[begin + 1], 0, {}, {}, {}};
    vectorised([&] { pick(chunk); });
    if (!request.want_edges) chunk.edges = {};
    chunks[begin / grain] = std::move(chunk);
  });

  std::vector<i64> starts{0};
  for (const auto& chunk : chunks) starts.push_back(starts.back() + chunk.size);
  check_block_size(starts.back());
  hop.sources = Buffer<Id>(starts.back());
  if (request.want_edges) hop.edges = Buffer<i64>(starts.back());
  if (weighted) hop.weights = Buffer<float>(starts.back());
  parallel_ranges(request.threads, std::ssize(chunks), 16, [&](i64 begin, i64 end) {
    for (i64 c = begin; c < end; ++c) {
      const Chunk<Id> chunk = std::move(chunks[c]);
      const i64 start = starts[c];
      for (i64 i = 0; i < std::ssize(chunk.nodes); ++i) chunk.ends[i] += start;
      std::copy_n(chunk.sources.data(), chunk.size, hop.sources.data() + start);
      if (request.want_edges) std::copy_n(chunk.edges.data(), chunk.size, hop.edges.data() + start);
      if (weighted) std::copy_n(chunk.weights.data(), chunk.size, hop.weights.data() + start);
    }
  });
  return hop;
}

}  // namespace distgnn
