#include "sampling/sampling.h"

#include <nanobind/stl/tuple.h>

#include <climits>

#include "bind/numpy.h"
#include "sampling/exclusion.h"
#include "sampling/rejection.h"

namespace distgnn {
namespace {

using Bytes = nb::ndarray<const u8, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

// indptr, indices, prob, mask
template <class Id>
using GraphArrays = std::tuple<Vector<i64>, Vector<Id>, std::optional<Vector<float>>, std::optional<Vector<u8>>>;

// starts, counts, words as [slots, stride], whether the words hold offsets, and totals
template <class Word, class Total>
using IndexArrays = std::tuple<Vector<i64>, Vector<i32>, nb::ndarray<Word, nb::ndim<2>, nb::c_contig, nb::device::cpu>,
                               bool, nb::ndarray<Total, nb::ndim<1>, nb::c_contig, nb::device::cpu>>;

// Each row's RowBound, as two words.
template <class Word>
using BoundWords = nb::ndarray<Word, nb::shape<-1, 2>, nb::c_contig, nb::device::cpu>;
static_assert(sizeof(RowBound) == 2 * sizeof(i64));

template <class Word>
RowBound* bounds_of(const BoundWords<Word>& words, i64 num_nodes) {
  require(static_cast<i64>(words.shape(0)) == num_nodes, "each row needs its bound");
  return reinterpret_cast<RowBound*>(const_cast<i64*>(words.data()));
}

template <class Id>
HopRequest<Id> request_of(const GraphArrays<Id>& arrays, std::span<const Id> nodes, i64 fanout, bool want_edges,
                          bool want_weights, int threads) {
  const auto& [indptr, indices, prob, mask] = arrays;
  require(fanout == -1 || (fanout > 0 && fanout <= INT_MAX), "the fanout is out of range");
  check_threads(threads);
  require(!want_weights || prob, "edge weights need probabilities");
  const auto graph = csc_of(indptr, indices);
  const Weights weights{per_edge(prob, graph.num_edges), per_edge(mask, graph.num_edges)};
  return {graph, weights, nodes, fanout, want_edges, want_weights, threads};
}

template <class Word, class Total>
EdgeIndex index_of(const IndexArrays<Word, Total>& arrays, i64 num_nodes) {
  const auto& [starts, counts, words, offsets, totals] = arrays;
  const int stride = static_cast<int>(words.shape(1));
  require(static_cast<i64>(std::min(starts.size(), counts.size())) >= num_nodes,
          "the index is too short for the graph");
  require(words.shape(1) >= 1 && words.shape(1) <= 3, "the index needs one to three words per slot");
  require(stride == 1 || static_cast<i64>(totals.size()) == num_nodes, "an alias table needs a total for each node");
  require(stride < 3 || !offsets, "an index of offsets holds no weights");
  return {starts.data(), counts.data(), const_cast<u32*>(words.data()),    static_cast<i64>(words.shape(0)),
          stride,        offsets,       const_cast<double*>(totals.data())};
}

// Whether the weight of each of the index's slots can be found.
bool finds_weights(const EdgeIndex& index, i64 num_edges) {
  return index.stride == 3 || (index.stride == 2 && (index.offsets || index.num_slots == num_edges));
}

template <class Id>
nb::tuple to_tuple(Hop<Id> hop) {
  return nb::make_tuple(to_numpy(std::move(hop.indptr)), to_numpy(std::move(hop.sources)),
                        to_numpy(std::move(hop.edges)), to_numpy(std::move(hop.weights)));
}

template <class Id>
void bind_for_ids(nb::module_& m) {
  using namespace nb::literals;
  m.def("fill_index", [](GraphArrays<Id> arrays, IndexArrays<u32, double> index_arrays, int threads) {
    const auto request = request_of<Id>(arrays, {}, -1, false, false, threads);
    const auto index = index_of(index_arrays, request.graph.num_nodes);
    without_gil([&] { fill_index(request.graph, request.weights, index, threads); });
  });
  m.def(
      "pick_neighbors",
      [](GraphArrays<Id> arrays, Vector<Id> nodes, i64 fanout, bool want_edges, bool want_weights, int threads, u64 key,
         bool replace, std::optional<IndexArrays<const u32, const double>> index_arrays,
         std::optional<Vector<Id>> row_ids) {
        auto request = request_of(arrays, span_of(nodes), fanout, want_edges, want_weights, threads);
        request.graph.row_ids = per_row(row_ids, request.graph.num_nodes);
        const auto index = index_arrays ? index_of(*index_arrays, request.graph.num_nodes) : EdgeIndex{};
        require(!index_arrays || index.offsets || !want_edges, "edge positions need an index of offsets");
        require(!want_weights || !replace || fanout < 0, "draws with replacement have no edge weights");
        require(!want_weights || !index_arrays || finds_weights(index, request.graph.num_edges),
                "this index cannot give edge weights");
        return to_tuple(
            without_gil([&] { return pick_neighbors(request, key, replace, index_arrays ? &index : nullptr); }));
      },
      "graph"_a, "nodes"_a, "fanout"_a, "want_edges"_a, "want_weights"_a, "threads"_a, "key"_a, "replace"_a,
      "index"_a.none(), "row_ids"_a = nb::none());
  m.def("fill_bounds", [](GraphArrays<Id> arrays, Vector<Id> nodes, BoundWords<i64> bounds, int threads) {
    const auto request = request_of(arrays, span_of(nodes), -1, false, false, threads);
    RowBound* rows = bounds_of(bounds, request.graph.num_nodes);
    without_gil([&] { fill_bounds(request, rows); });
  });
  m.def(
      "pick_by_rejection",
      [](GraphArrays<Id> arrays, Vector<Id> nodes, i64 fanout, bool want_edges, bool want_weights, int threads, u64 key,
         bool replace, BoundWords<const i64> bounds, std::optional<Vector<Id>> row_ids) {
        auto request = request_of(arrays, span_of(nodes), fanout, want_edges, want_weights, threads);
        request.graph.row_ids = per_row(row_ids, request.graph.num_nodes);
        require(!want_weights || !replace || fanout < 0, "draws with replacement have no edge weights");
        require(static_cast<bool>(request.weights), "rejection needs probabilities or a mask");
        const RowBound* rows = bounds_of(bounds, request.graph.num_nodes);
        return to_tuple(without_gil([&] { return pick_by_rejection(request, key, replace, rows); }));
      },
      "graph"_a, "nodes"_a, "fanout"_a, "want_edges"_a, "want_weights"_a, "threads"_a, "key"_a, "replace"_a,
      "bounds"_a, "row_ids"_a.none());
  m.def(
      "pick_labor",
      [](GraphArrays<Id> arrays, Vector<Id> nodes, i64 fanout, bool want_edges, bool want_weights, int threads,
         std::tuple<u64, u64, float, float, bool> key, int iterations, bool fixed_fanout) {
        const auto request = request_of(arrays, span_of(nodes), fanout, want_edges, want_weights, threads);
        const auto [now, next, cosine, sine, drift] = key;
        const LaborKey labor_key{now, next, cosine, sine, drift};
        return to_tuple(without_gil([&] { return pick_labor(request, labor_key, iterations, fixed_fanout); }));
      },
      "graph"_a, "nodes"_a, "fanout"_a, "want_edges"_a, "want_weights"_a, "threads"_a, "key"_a, "iterations"_a,
      "fixed_fanout"_a);
  m.def("relabel", [](Vector<Id> known, Vector<Id> ids, i64 num_nodes, int threads) {
    require(num_nodes >= 0, "the node count is out of range");
    check_threads(threads);
    auto out = without_gil([&] { return relabel(span_of(known), span_of(ids), num_nodes, threads); });
    return nb::make_tuple(to_numpy(std::move(out.nodes)), to_numpy(std::move(out.indices)));
  });
  m.def("locate", [](Vector<Id> wanted, Vector<Id> nodes) {
    return to_numpy(without_gil([&] { return locate(span_of(wanted), span_of(nodes)); }));
  });
  m.def("find_banned", [](Vector<i64> indptr, Vector<Id> sources, Vector<i64> rows, Vector<i64> banned_indptr,
                          Vector<Id> banned_sources) {
    const auto hop = csc_of(indptr, sources), banned = csc_of(banned_indptr, banned_sources);
    auto out = without_gil([&] { return find_banned(hop, span_of(rows), banned); });
    return nb::make_tuple(to_numpy(std::move(out.indptr)), to_numpy(std::move(out.entries)));
  });
}

}  // namespace

void bind_sampling(nb::module_& m) {
  bind_for_ids<i32>(m);
  bind_for_ids<i64>(m);
  m.def("without_rows", [](Bytes table, Vector<i64> rows) {
    return to_numpy(
        without_gil([&] { return without_rows(table.data(), table.shape(0), table.shape(1), span_of(rows)); }));
  });
  m.def("with_rows", [](Bytes table, Vector<i64> rows, Bytes values) {
    require(values.shape(0) == rows.size() && values.shape(1) == table.shape(1), "the values do not fit the rows");
    return to_numpy(without_gil(
        [&] { return with_rows(table.data(), table.shape(0), table.shape(1), span_of(rows), values.data()); }));
  });
}

}  // namespace distgnn
