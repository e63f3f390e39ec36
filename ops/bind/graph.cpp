#include <nanobind/stl/pair.h>

#include "bind/numpy.h"
#include "graph/arrays.h"
#include "graph/id_map.h"

namespace distgnn {
namespace {

using namespace nb::literals;

template <class Id, class Value>
void bind_tally(nb::module_& m) {
  m.def(
      "tally",
      [](Vector<i64> indptr, Vector<Id> indices, std::optional<Vector<float>> prob, std::optional<Vector<u8>> mask,
         std::optional<Vector<Value>> values, Vector<Id> nodes, int threads, std::optional<Vector<Id>> row_ids,
         std::optional<std::pair<Vector<i64>, Vector<Id>>> banned_arrays) {
        auto graph = csc_of(indptr, indices);
        graph.row_ids = per_row(row_ids, graph.num_nodes);
        const Weights weights{per_edge(prob, graph.num_edges), per_edge(mask, graph.num_edges)};
        const Value* value_data = per_edge(values, graph.num_edges);
        const auto banned = banned_arrays ? csc_of(banned_arrays->first, banned_arrays->second) : Csc<Id>{};
        auto out = without_gil([&] {
          return tally(graph, weights, value_data, span_of(nodes), banned_arrays ? &banned : nullptr, threads);
        });
        return nb::make_tuple(to_numpy(std::move(out.degrees)), to_numpy(std::move(out.weighted_degrees)),
                              to_numpy(std::move(out.loop_values)), to_numpy(std::move(out.lost)),
                              to_numpy(std::move(out.kept_shares)));
      },
      "indptr"_a, "indices"_a.noconvert(), "prob"_a.none(), "mask"_a.none(), "values"_a.none(), "nodes"_a, "threads"_a,
      "row_ids"_a = nb::none(), "banned"_a = nb::none());
}

template <class Id>
void bind_for_ids(nb::module_& m) {
  bind_tally<Id, float>(m);
  bind_tally<Id, double>(m);
  m.def("group_by", [](Vector<Id> keys, i64 num_groups) {
    require(num_groups >= 0 && num_groups >> 40 == 0, "the number of groups is out of range");
    auto [indptr, order] = without_gil([&] { return group_by(span_of(keys), num_groups); });
    return nb::make_tuple(to_numpy(std::move(indptr)), to_numpy(std::move(order)));
  });
  m.def("keep_new_edges", [](Vector<i64> indptr, Vector<Id> indices, Vector<u8> added, i64 num_sources) {
    const auto rows = csc_of(indptr, indices);
    const u8* marks = per_edge<u8>(added, rows.num_edges);
    return to_numpy(without_gil([&] { return keep_new_edges(rows, marks, num_sources); }));
  });
  m.def("take",
        [](nb::ndarray<const u8, nb::ndim<2>, nb::c_contig, nb::device::cpu> table, Vector<Id> index, int threads) {
          return to_numpy(
              without_gil([&] { return take(table.data(), table.shape(0), table.shape(1), span_of(index), threads); }));
        });
}

}  // namespace

void bind_graph(nb::module_& m) {
  nb::register_exception_translator([](const std::exception_ptr& error, void*) {
    try {
      std::rethrow_exception(error);
    } catch (const BadData& bad) {
      PyErr_SetString(nb::module_::import_("distgnn.errors").attr("DataError").ptr(), bad.what());
    }
  });
  bind_for_ids<i32>(m);
  bind_for_ids<i64>(m);

  nb::class_<IdMap>(m, "IdMap")
      .def(nb::init<>())
      .def("number",
           [](IdMap& map, Vector<i64> offsets, Vector<u8> text, bool add) {
             return to_numpy(without_gil([&] { return map.number({span_of(offsets), span_of(text)}, add); }));
           })
      .def("__len__", [](const IdMap& map) { return map.known().offsets.size() - 1; })
      .def("known", [](const IdMap& map) {
        const auto [offsets, text] = map.known();
        return nb::make_tuple(to_numpy(Buffer<i64>(offsets.data(), std::ssize(offsets))),
                              to_numpy(Buffer<u8>(text.data(), std::ssize(text))));
      });

  nb::enum_<Stream>(m, "Stream")
      .value("shuffle", Stream::shuffle)
      .value("neighbor", Stream::neighbor)
      .value("labor", Stream::labor)
      .value("dropout", Stream::dropout)
      .value("edge_data", Stream::edge_data)
      .value("evaluation", Stream::evaluation);
  m.def("stream_key", [](u64 seed, Stream stream) { return stream_key(seed, stream); });
  m.def("draw", [](u64 key, u64 counter) { return draw64(key, counter); });
  m.def("draw_each", [](u64 key, Vector<i64> counters) {
    Buffer<u64> out(counters.size());
    for (i64 i = 0; i < out.size(); ++i) out[i] = draw64(key, counters.data()[i]);
    return to_numpy(std::move(out));
  });
}

}  // namespace distgnn
