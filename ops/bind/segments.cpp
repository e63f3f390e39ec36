#include "sampling/segments.h"

#include <nanobind/stl/tuple.h>

#include <climits>

#include "bind/numpy.h"

namespace distgnn {
namespace {

// indptr, indices, prob, mask, relations, num_relations, times, window, row_ids, what find_stretches gave
template <class Id>
using GraphArrays = std::tuple<Vector<i64>, Vector<Id>, Maybe<float>, Maybe<u8>, Maybe<i32>, i64, Maybe<i64>, i64,
                               Maybe<Id>, Vector<i64>>;

// each node's row of the bans or -1, and the bans' indptr and sources
template <class Id>
using BanArrays = std::tuple<Vector<i64>, Vector<i64>, Vector<Id>>;

// a LaborKey's fields, iterations, fixed_fanout
using LaborArguments = std::tuple<u64, u64, float, float, bool, int, bool>;

// NumPy may give an empty array no address, which would read as no array.
template <class T>
const T* address_of(const Maybe<T>& array, i64 size, const char* complaint) {
  static const T nothing{};
  if (!array) return nullptr;
  require(static_cast<i64>(array->size()) == size, complaint);
  return size > 0 ? array->data() : &nothing;
}

template <class Id>
std::vector<Stretch> stretches_of(Csc<Id> graph, std::span<const i64> bounds) {
  std::vector<Stretch> stretches;
  for (size_t i = 0; i + 1 < bounds.size(); i += 2) {
    const Stretch stretch{bounds[i], bounds[i + 1], graph.row(bounds[i])};
    check_range("the end of a stretch of rows", stretch.last, graph.num_nodes + 1);
    const Row row = stretch.first_row;
    if (row.size > 0) {
      check_range("the length of a stretch of rows", stretch.last - stretch.first,
                  (graph.num_edges - row.begin) / row.size + 1);
    }
    stretches.push_back(stretch);
  }
  return stretches;
}

template <class Id>
SegmentedGraph<Id> graph_of(const GraphArrays<Id>& arrays, int threads) {
  const auto& [indptr, indices, prob, mask, relations, num_relations, times, window, row_ids, stretches] = arrays;
  check_threads(threads);
  require(num_relations > 0 && window >= 0, "the relation count or the window is out of range");
  auto csc = csc_of(indptr, indices);
  csc.row_ids = per_row(row_ids, csc.num_nodes);
  return {csc,
          {per_edge(prob, csc.num_edges), per_edge(mask, csc.num_edges)},
          address_of(relations, csc.num_edges, "a graph needs one relation per edge"),
          num_relations,
          address_of(times, csc.num_edges, "a graph needs one time per edge"),
          window,
          stretches_of(csc, span_of(stretches))};
}

template <class Id>
TimedNodes<Id> nodes_of(const Vector<Id>& nodes, const Maybe<i64>& times, bool timed) {
  require(times.has_value() == timed, "nodes have times if and only if the graph has");
  return {span_of(nodes), address_of(times, nodes.size(), "each node needs one time")};
}

template <class Id>
nb::tuple pick(GraphArrays<Id> arrays, Vector<Id> nodes, Maybe<i64> times, std::optional<BanArrays<Id>> ban_arrays,
               i64 fanout, bool latest, u64 key, bool replace, std::optional<LaborArguments> labor, bool want_edges,
               bool want_weights, int threads) {
  const auto graph = graph_of(arrays, threads);
  const auto asked = nodes_of(nodes, times, graph.times != nullptr);
  require(fanout == -1 || (fanout > 0 && fanout <= INT_MAX), "the fanout is out of range");
  require(!want_weights || std::get<2>(arrays), "edge weights need probabilities");
  require(!want_weights || !replace || fanout < 0, "draws with replacement have no edge weights");
  SegmentRule rule{fanout, latest, std::nullopt, key, replace, want_edges, want_weights};
  if (labor) {
    const auto [now, next, cosine, sine, drift, iterations, fixed_fanout] = *labor;
    rule.labor = LaborRule{{now, next, cosine, sine, drift}, iterations, fixed_fanout};
  }
  Bans<Id> bans;
  if (ban_arrays) {
    const auto& [rows, indptr, sources] = *ban_arrays;
    require(rows.size() == nodes.size(), "each node needs one row of bans");
    bans = {rows.data(), csc_of(indptr, sources)};
  }
  auto hop = without_gil([&] { return pick_segments(graph, asked, bans, rule, threads); });
  return nb::make_tuple(to_numpy(std::move(hop.indptr)), to_numpy(std::move(hop.sources)),
                        to_numpy(std::move(hop.edges)), to_numpy(std::move(hop.weights)),
                        to_numpy(std::move(hop.relations)), to_numpy(std::move(hop.ages)),
                        to_numpy(std::move(hop.counts)));
}

template <class Id>
nb::tuple tally(GraphArrays<Id> arrays, Vector<Id> nodes, Vector<i64> times, Maybe<float> values32,
                Maybe<double> values64, Maybe<u8> has_loop, int threads) {
  const auto graph = graph_of(arrays, threads);
  const auto asked = nodes_of(nodes, times, graph.times != nullptr);
  const char* complaint = "values need one item per edge";
  const TallyInputs inputs{address_of(values32, graph.csc.num_edges, complaint),
                           address_of(values64, graph.csc.num_edges, complaint),
                           address_of(has_loop, graph.csc.num_nodes, "has_loop needs one item per row")};
  auto out = without_gil([&] { return tally_at(graph, asked, inputs, threads); });
  return nb::make_tuple(to_numpy(std::move(out.degrees)), to_numpy(std::move(out.weighted_degrees)),
                        to_numpy(std::move(out.loop_values)));
}

template <class Id>
nb::tuple number(Vector<Id> nodes, Vector<i64> times, Vector<i64> indptr, Vector<Id> sources, i64 num_nodes,
                 int threads) {
  const auto known = nodes_of(nodes, times, true);
  const auto hop = csc_of(indptr, sources);
  require(num_nodes >= 0, "the node count is out of range");
  check_threads(threads);
  require(indptr.size() == nodes.size() + 1, "each node needs one row");
  require(indptr(0) == 0 && indptr(nodes.size()) == hop.num_edges, "the rows must hold all sources");
  auto out = without_gil([&] { return relabel_timed(known, hop, num_nodes, threads); });
  return nb::make_tuple(to_numpy(std::move(out.nodes)), to_numpy(std::move(out.times)),
                        to_numpy(std::move(out.indices)));
}

template <class Id>
nb::object stretch_bounds(Vector<i64> indptr, Vector<Id> indices, Maybe<i32> relations) {
  const auto graph = csc_of(indptr, indices);
  const i32* by_position = per_edge(relations, graph.num_edges);
  return to_numpy(without_gil([&] { return find_stretches(graph, by_position); }));
}

template <class Id>
nb::object sort_rows(Vector<i64> indptr, Vector<Id> indices, int threads) {
  const auto graph = csc_of(indptr, indices);
  return to_numpy(without_gil([&] { return order_by_source(graph, threads); }));
}

template <class Id>
nb::object history(GraphArrays<Id> arrays, Vector<u32> by_source, Vector<Id> dst, Vector<i64> times,
                   Vector<Id> sources, Vector<u8> counted, int threads) {
  const auto graph = graph_of(arrays, threads);
  const auto asked = nodes_of(dst, times, graph.times != nullptr);
  require(static_cast<i64>(by_source.size()) == graph.csc.num_edges, "the pair index needs one item per edge");
  require(sources.size() == dst.size(), "each pair needs two ends");
  require(static_cast<i64>(counted.size()) == graph.num_relations, "each relation needs one flag");
  return to_numpy(without_gil(
      [&] { return pair_history(graph, by_source.data(), asked, sources.data(), counted.data(), threads); }));
}

template <class Id>
void bind_for_ids(nb::module_& m) {
  using namespace nb::literals;
  m.def("pick_segments", &pick<Id>, "graph"_a, "nodes"_a, "times"_a.none(), "bans"_a.none(), "fanout"_a, "latest"_a,
        "key"_a, "replace"_a, "labor"_a.none(), "want_edges"_a, "want_weights"_a, "threads"_a);
  m.def("tally_at", &tally<Id>, "graph"_a, "nodes"_a, "times"_a, "values32"_a.none(), "values64"_a.none(),
        "has_loop"_a.none(), "threads"_a);
  m.def("find_stretches", &stretch_bounds<Id>, "indptr"_a, "indices"_a, "relations"_a.none());
  m.def("relabel_timed", &number<Id>);
  m.def("order_by_source", &sort_rows<Id>);
  m.def("pair_history", &history<Id>);
}

}  // namespace

void bind_segments(nb::module_& m) {
  bind_for_ids<i32>(m);
  bind_for_ids<i64>(m);
}

}  // namespace distgnn
