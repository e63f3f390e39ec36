// Binds what a relational layer needs as distgnn._native.slots: a block's groups, and the matrices that they fill.
#include "sparse/slots.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <climits>

#include "bind/numpy.h"
#include "graph/groups.h"
#include "sparse/bins.h"

namespace distgnn {
namespace {

using namespace sparse;

using Table = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;
using Result = nb::ndarray<nb::ndim<2>, nb::device::cpu>;

// The first `size` items. Unlike a sampler's arrays they are not shared, and so may be written to.
template <class T>
nb::object to_writable(Buffer<T>&& buffer, i64 size) {
  if (!buffer) return nb::none();
  auto* held = new Buffer<T>(std::move(buffer));
  nb::capsule owner(held, [](void* p) noexcept { delete static_cast<Buffer<T>*>(p); });
  return nb::ndarray<nb::numpy, T, nb::ndim<1>>(held->data(), {static_cast<size_t>(size)}, owner).cast();
}

template <class Id>
nb::tuple by_type(Vector<Id> nodes, Vector<i64> starts, Vector<i64> types, i64 num_types) {
  require(starts.size() == types.size() && std::ranges::is_sorted(span_of(starts)), "each range needs a rising start");
  require(num_types > 0 && num_types <= std::ssize(span_of(types)) + (1 << 20), "the number of types is out of range");
  auto out = without_gil([&] { return order_by_type(span_of(nodes), {span_of(starts), span_of(types), num_types}); });
  const i64 size = nodes.size();
  return nb::make_tuple(to_writable(std::move(out.node_types), size), out.types, out.sizes,
                        to_writable(std::move(out.order), size), to_writable(std::move(out.places), size));
}

nb::tuple groups_of(Vector<i64> indptr, i64 num_entries, Maybe<i32> relations, Maybe<i32> counts, Maybe<i64> ages,
                    Maybe<i32> degrees, Vector<i32> row_types, Vector<i64> dst_types) {
  const i64 num_rows = row_types.size();
  require(indptr.size() == row_types.size() + 1 && num_rows <= INT_MAX, "each dst node needs one row");
  require(num_entries >= 0 && num_entries <= INT_MAX, "the number of entries is out of range");
  require(counts || degrees, "the block needs counts or degrees");
  const EntryFields fields{per_edge(relations, num_entries), per_edge(counts, num_entries), per_edge(ages, num_entries),
                           per_row(degrees, num_rows)};
  Groups out = without_gil(
      [&] { return find_groups(span_of(indptr), num_entries, fields, row_types.data(), span_of(dst_types)); });
  nb::list spans;
  for (const RelationSpan& s : out.spans) spans.append(nb::make_tuple(s.relation, s.largest, s.youngest, s.oldest));
  return nb::make_tuple(to_writable(std::move(out.row_groups), num_rows + 1),
                        to_writable(std::move(out.indptr), out.count + 1), to_writable(std::move(out.dst), out.count),
                        to_writable(std::move(out.relations), out.count), to_writable(std::move(out.counts), out.count),
                        spans);
}

// row_groups, group_entries, relations, counts, sources, ages, index, places
using BlockArrays =
    std::tuple<Vector<i64>, Vector<i64>, Vector<i32>, Vector<i32>, Vector<i32>, Maybe<i64>, Vector<i64>, Maybe<i64>>;

// the fields of each Slot, own_widths, reductions, estimates, and the ages' start, step and scale
using Layout =
    std::tuple<std::vector<std::array<i64, 6>>, std::vector<i64>, std::vector<int>, bool, std::array<double, 3>>;

template <class A, class Array>
Matrix<A> matrix_of(const Array& array) {
  require(array.dtype() == nb::dtype<std::remove_const_t<A>>(), "all matrices need one dtype, float32 or float64");
  require(array.size() == 0 || array.shape(1) == 1 || array.stride(1) == 1, "a matrix needs contiguous rows");
  const i64 rows = array.shape(0), width = array.shape(1);
  require(width <= INT_MAX, "a matrix is too wide");
  return {static_cast<A*>(array.data()), rows, width, array.size() ? array.stride(0) : 0};
}

template <class A, class Array>
std::vector<Matrix<A>> matrices_of(const std::vector<Array>& arrays) {
  std::vector<Matrix<A>> matrices;
  for (const Array& array : arrays) matrices.push_back(matrix_of<A>(array));
  return matrices;
}

template <class A>
SlotInputs<A> inputs_of(const BlockArrays& block, const Layout& layout, const Table& table,
                        const std::optional<Table>& edges) {
  const auto& [row_groups, group_entries, relations, counts, sources, ages, index, places] = block;
  const auto& [slots, own_widths, reductions, estimates, age_rule] = layout;
  require(relations.size() + 1 == group_entries.size() && counts.size() == relations.size(),
          "each group needs one item");
  require(!edges || edges->shape(0) == sources.size(), "the edges' inputs need one row per entry");
  SlotInputs<A> in{};
  in.row_groups = span_of(row_groups);
  in.group_entries = span_of(group_entries);
  in.relations = relations.data();
  in.counts = counts.data();
  in.sources = span_of(sources);
  in.ages = per_edge(ages, sources.size());
  in.index = span_of(index);
  in.places = per_row(places, std::ssize(in.row_groups) - 1);
  in.table = matrix_of<const A>(table);
  if (edges) in.edges = matrix_of<const A>(*edges);
  for (const auto& s : slots) in.slots.push_back({s[0], s[1], s[2], s[3], s[4], s[5]});
  in.own_widths = own_widths;
  require(!reductions.empty() && reductions.size() <= 4, "there must be one to four reductions");
  for (const int how : reductions) {
    require(how >= kSum && how <= kMin, "a reduction must be sum, mean, max or min");
    in.reductions.push_back(Reduce(how));
  }
  in.estimates = estimates;
  in.age_start = age_rule[0];
  in.age_step = age_rule[1];
  in.age_scale = age_rule[2];
  return in;
}

void with_dtype(const Table& table, int threads, const auto& run) {
  check_threads(threads);
  if (table.dtype() == nb::dtype<double>()) run(0.0);
  else run(0.0f);
}

void fill(BlockArrays block, Layout layout, Table table, std::optional<Table> edges,
          std::vector<Result> matrices, int threads) {
  with_dtype(table, threads, [&]<class A>(A) {
    const auto inputs = inputs_of<A>(block, layout, table, edges);
    const auto results = matrices_of<A>(matrices);
    without_gil([&] { fill_slots(inputs, results, threads); });
  });
}

template <class A, class Array, class Like>
Matrix<A> shaped_like(const Array& array, Like like) {
  const Matrix<A> matrix = matrix_of<A>(array);
  require(matrix.rows == like.rows && matrix.width == like.width, "a gradient needs the shape of what it is of");
  return matrix;
}

void add_gradients(BlockArrays block, Layout layout, Table table, std::optional<Table> edges,
                   std::vector<Table> matrices, std::vector<Table> gradients,
                   std::optional<Result> of_table, std::optional<Result> of_edges, int threads) {
  require(gradients.size() == matrices.size(), "each matrix needs one gradient");
  with_dtype(table, threads, [&]<class A>(A) {
    const auto inputs = inputs_of<A>(block, layout, table, edges);
    const auto filled = matrices_of<const A>(matrices);
    std::vector<Matrix<const A>> given;
    for (size_t m = 0; m < filled.size(); ++m) given.push_back(shaped_like<const A>(gradients[m], filled[m]));
    const auto if_wanted = [](const std::optional<Result>& array, Matrix<const A> like) {
      return array ? shaped_like<A>(*array, like) : Matrix<A>{};
    };
    const Matrix<A> table_result = if_wanted(of_table, inputs.table), edge_result = if_wanted(of_edges, inputs.edges);
    without_gil([&] { add_slot_gradients(inputs, filled, given, table_result, edge_result, threads); });
  });
}

// columns; lows, slopes and means as three rows; the first column without bins, and how many there are
using CodeArrays = std::tuple<Vector<i64>, Table, i64, i64>;

void encode(Table table, Vector<i64> index, Vector<i32> types, std::vector<CodeArrays> code_arrays, double span,
            Result out, int threads) {
  require(index.size() == out.shape(0) && types.size() == out.shape(0), "each row needs one place and one type");
  with_dtype(table, threads, [&]<class A>(A) {
    std::vector<Code<A>> codes;
    for (const auto& [columns, numbers, first_other, num_others] : code_arrays) {
      const auto bins = matrix_of<const A>(numbers);
      require(bins.rows == 3 && bins.width == static_cast<i64>(columns.size()), "each bin needs three numbers");
      codes.push_back({span_of(columns), bins.row(0), bins.row(1), bins.row(2), first_other, num_others});
    }
    const auto rows = matrix_of<const A>(table);
    const auto result = matrix_of<A>(out);
    without_gil([&] { encode_bins(rows, index.data(), types.data(), codes, A(span), result, threads); });
  });
}

}  // namespace

void bind_slots(nb::module_& parent) {
  using namespace nb::literals;
  nb::module_ m = parent.def_submodule("slots");
  m.def("order_by_type", &by_type<i32>, "nodes"_a.noconvert(), "starts"_a, "types"_a, "num_types"_a);
  m.def("order_by_type", &by_type<i64>, "nodes"_a, "starts"_a, "types"_a, "num_types"_a);
  m.def("find_groups", &groups_of, "indptr"_a, "num_entries"_a, "relations"_a.none(), "counts"_a.none(),
        "ages"_a.none(), "degrees"_a.none(), "row_types"_a, "dst_types"_a);
  m.def("encode_bins", &encode);
  m.def("fill", &fill, "block"_a, "layout"_a, "table"_a, "edges"_a.none(), "matrices"_a, "threads"_a);
  m.def("add_gradients", &add_gradients, "block"_a, "layout"_a, "table"_a, "edges"_a.none(), "matrices"_a,
        "gradients"_a, "of_table"_a.none(), "of_edges"_a.none(), "threads"_a);
}

}  // namespace distgnn
